"""What the tables of the sweep and of the causal check share."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from air_eval.formats.files import write_files
from air_eval.reporting.notes import counted


def write_into(folder: Path, files: Mapping[str, bytes]) -> None:
    write_files({folder / name: content for name, content in files.items()}, replace=True)


def count_steps(steps: pd.DataFrame) -> str:
    """What a table is based on, for its caption."""
    counts = len(steps), steps["question_id"].nunique(), steps["image_id"].nunique()
    return "{} of {} on {}".format(*map(counted, counts, ("step", "question", "photo")))


def describe(settings: Mapping[str, str]) -> str:
    """The settings in a sentence, for a table's notes."""
    return "; ".join(f"{name}: {value}" for name, value in settings.items()).rstrip(".") + "."
