"""Several files of attention in one call: the name and the answers of each."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from air_eval.errors import AirError
from air_eval.formats import files


def source_names(paths: list[Path], name: str | None) -> Sequence[str | None]:
    """The files' stems behind `name`, with their folders where stems are alike."""
    stems = [files.stem(path) for path in paths]
    if len(set(stems)) < len(stems):
        stems = [f"{path.resolve().parent.name}-{stem}" for path, stem in zip(paths, stems)]
    elif len(paths) == 1 or name is None:
        return [name] * len(paths)
    return [f"{name}-{stem}" for stem in stems] if name else stems


def answers_of_each(paths: list[Path], answers: Any) -> list[Any]:
    """One file takes `answers` as they are. Each of several takes the file of its stem in that folder."""
    if len(paths) == 1 or answers is None:
        return [answers] * len(paths)
    stems = [files.stem(path) for path in paths]
    if (
        not isinstance(answers, str | os.PathLike)
        or not Path(answers).is_dir()
        or len(set(stems)) < len(stems)
    ):
        raise AirError("For several files, `answers=` must be a folder with a file of each one's own stem.")
    listed = [Path(answers, name) for name in files.list_folder(Path(answers))]
    chosen = []
    for path, stem in zip(paths, stems):
        own = [file for file in listed if files.stem(file) == stem and not file.samefile(path)]
        if len(own) != 1:
            raise AirError(f"{answers}: has {len(own)} files of answers named {stem!r}, and needs one.")
        chosen += own
    return chosen
