"""A folder with a file for each id. The array of the id `a/001` is in the subfolder `a`."""

import os
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.arrays import READERS, npz, pickled
from air_eval.formats.arrays.arrangement import (
    AnswerColumns,
    answer_columns,
    find_fields,
    has_array_field,
    has_question_id,
)
from air_eval.formats.arrays.base import Indexed, Loaded, check_stored_size
from air_eval.formats.arrays.raw import decode, split_npy
from air_eval.formats.arrays.zips import list_members

_JPEG = (".jpg", ".jpeg")
_PICTURES = (".png", *_JPEG)
KINDS = ((".png", ".npy"), (".pt", ".pth", ".npz", ".pkl", ".pickle"), _JPEG)
"""Only the first kind that a folder has is read: JPEGs beside tensors are photos or overlays."""
_LARGEST_PEEK = 64 << 20


def _of_one_kind(names: list[str]) -> tuple[tuple[str, ...], list[str]]:
    for kind in KINDS:
        if found := [name for name in names if name.lower().endswith(kind)]:
            return kind, found
    return (), []


def is_one_source(folder: Path, names: list[str]) -> bool:
    """Whether these files of a folder hold an array each, where those of a sweep hold one for every id."""
    kind, own = _of_one_kind(names)
    if kind == _JPEG:
        return len(own) > sum(files.suffix(Path(name)) in READERS for name in names)
    if not own or own[0].lower().endswith(".png"):
        return bool(own)
    with files.reading(path := folder / own[0], "attention"):
        if path.stat().st_size > _LARGEST_PEEK:
            return path.suffix.lower() == ".npy" and b"'descr': '|O'" not in _content(folder, own[0], 64)
        return _is_one_array(path)


def _is_one_array(path: Path) -> bool:
    if path.suffix.lower() == ".npz":
        names = [name.removesuffix(".npy") for name in list_members(path)[0]]
        if names != ["arr_0"] and not has_array_field(names):
            return False
    content, zipped = _open(path)
    if isinstance(content, list | tuple):
        return not any(isinstance(part, Mapping) for part in content[:1])
    if not isinstance(content, Mapping):
        return True
    if not has_array_field(content):
        return False
    return not has_question_id(content, or_id=True) or len(pickled.from_content(content, zipped).ids) == 1


def read(folder: Path) -> Indexed:
    listed = _files_below(folder)
    kind, names = _of_one_kind(listed)
    if not names:
        raise AirError("holds no <id>.png, <id>.jpg, <id>.npy or <id>.pt file.")
    others = (
        {f"files that are neither {' nor '.join(kind)}": len(listed) - len(names)} if names != listed else {}
    )
    ids, answers = _ids_and_answers(folder, names)
    return Indexed(ids, names, partial(_load, folder), partial(_sizes, folder), others, answers)


def _files_below(folder: Path) -> list[str]:
    with os.scandir(folder) as listing:
        entries = {e.name: e.is_dir(follow_symlinks=False) for e in listing if not files.is_stray(e.name)}
    names = []
    for name in sorted(entries):
        names += [f"{name}/{file}" for file in _files_below(folder / name)] if entries[name] else [name]
    return names


def _open(path: Path) -> tuple[Any, Path | None]:
    return (npz.load_whole(path), None) if path.suffix.lower() == ".npz" else pickled.load(path)


def _ids_and_answers(folder: Path, names: list[str]) -> tuple[list[Any], AnswerColumns | None]:
    """A file's name is its id, unless it is a record with a `question_id`. Only records are opened now."""
    ids: list[Any] = [name.rpartition(".")[0] for name in names]
    answers: AnswerColumns = defaultdict(lambda: [None] * len(names))
    for row, name in enumerate(names):
        with files.reading(path := folder / name, "a map"):
            is_bare = name.lower().endswith(_PICTURES) or (not row and path.stat().st_size > _LARGEST_PEEK)
            content, zipped = (None, None) if is_bare else _open(path)
            if not isinstance(content, Mapping):
                if not row:
                    break
                continue
            has_id = has_question_id(content, or_id=False)
            record = pickled.from_content([content] if has_id else {ids[row]: content}, zipped)
        ids[row] = record.ids[0]
        for field, (cell,) in (record.answers or {}).items():
            answers[field][row] = cell
    return ids, answer_columns(ids, answers)


def _sizes(folder: Path, names: list[str]) -> list[int]:
    sizes, top = [0] * len(names), str(folder)
    for position, name in enumerate(names):
        try:
            if name.lower().endswith(_PICTURES):
                sizes[position] = _pictures().decoded_size(f"{top}/{name}")
            else:
                sizes[position] = os.stat(f"{top}/{name}").st_size  # noqa: PTH116 (Paths are slow)
                check_stored_size(sizes[position])
        except OSError:
            pass  # Loading it says what is wrong.
        except AirError as error:
            raise AirError(f"{folder}/{name}: {error}") from error
    return sizes


def _load(folder: Path, names: list[str]) -> Loaded:
    if all(name.endswith(".npy") for name in names):
        try:
            return decode([split_npy(_content(folder, name)) for name in names])
        except ValueError:
            pass  # Go through them one by one, to name the file.
    return [_load_one(folder, name) for name in names]


def _load_one(folder: Path, name: str) -> np.ndarray:
    ending = name[name.rindex(".") :].lower()
    with files.reading(f"{folder}/{name}", f"a {ending} file"):
        if ending in _PICTURES:
            read = _pictures().decode_jpeg if ending in _JPEG else _pictures().decode_png
            return read(_content(folder, name))
        content, zipped = _open(folder / name)
        if isinstance(content, Mapping):
            content = content[find_fields(content, needs_id=False).array]
        return pickled.one_array(content, zipped)


@cache
def _pictures() -> ModuleType:
    """Its libraries are slow to load, and an import statement is slow to repeat."""
    return import_module("air_eval.formats.arrays.pictures")


def _content(folder: Path, name: str, size: int = -1) -> bytes:
    with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
        return file.read(size)
