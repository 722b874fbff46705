"""Writing results without overwriting earlier ones unasked."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from air_eval.errors import AirError
from air_eval.formats.files import require_free, write_files
from air_eval.reporting.notes import counted


def refuse_existing(paths: Iterable[Path], replace: bool) -> None:
    """Called before the model runs, so that a refusal costs no work."""
    for path in paths:
        require_free(path, replace)
        if path.parent.is_file():
            raise AirError(f"{path.parent} is a file, where a folder is needed. Give another --out.")


def write_into(folder: Path, files: Mapping[str, bytes]) -> None:
    write_files({folder / name: content for name, content in files.items()}, replace=True)


def count_steps(steps: pd.DataFrame) -> str:
    """What a table is based on, for its caption."""
    counts = len(steps), steps["question_id"].nunique(), steps["image_id"].nunique()
    return "{} of {} on {}".format(*map(counted, counts, ("step", "question", "photo")))


def describe(settings: Mapping[str, str]) -> str:
    """The settings in a sentence, for a table's notes."""
    return "; ".join(f"{name}: {value}" for name, value in settings.items()).rstrip(".") + "."
