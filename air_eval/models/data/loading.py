"""Loading a dataset of any registered format."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from air_eval.formats.files import PathLike
from air_eval.models.data.dataset import DataFiles, Dataset
from air_eval.models.registry import find_format

Files = PathLike | Sequence[PathLike]


def load_dataset(
    questions: Files | Mapping[str, Any],
    features: PathLike | None = None,
    *,
    dataset: str = "gqa",
    annotations: Files = (),
    scene_graphs: PathLike | Mapping[str, Any] | None = None,
    cooccurrence: PathLike | Mapping[str, Any] | None = None,
) -> Dataset:
    """The `questions` of one file or several, with their images from the store `features`.

    `dataset` names the files' format, and `annotations` are VQA's files of answers. With `scene_graphs`,
    GQA's questions also get their steps and regions. `cooccurrence` gives the scene graphs from which
    absent objects get their stand-ins.
    """
    return find_format(dataset)(
        DataFiles(
            (questions,) if isinstance(questions, Mapping) else as_paths(questions),
            None if features is None else Path(features),
            as_paths(annotations),
            scene_graphs,
            cooccurrence,
        )
    )


def as_paths(files: Files) -> tuple[Path, ...]:
    return (Path(files),) if isinstance(files, str | os.PathLike) else tuple(map(Path, files))
