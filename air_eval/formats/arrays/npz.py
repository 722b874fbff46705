"""`numpy.savez`, with one array per id, or with the ids and a stacked array."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from air_eval import limits
from air_eval.formats.arrays import pickled
from air_eval.formats.arrays.arrangement import AnswerColumns, arrange, find_fields, has_named_ids
from air_eval.formats.arrays.base import Arrays, Indexed, Loaded, Loader, batch_rows, check_size
from air_eval.formats.arrays.raw import Layout, decode, item_size, numbers, read_layout, split_npy
from air_eval.formats.arrays.zips import list_members, map_file, read_member
from air_eval.formats.files import check_bytes, reading


def read(path: Path) -> Arrays:
    return from_members(path, *list_members(path))


def from_members(path: Path, names: list[str], members: np.ndarray) -> Arrays:
    ids = [name.removesuffix(".npy") for name in names]
    with reading(path, "an .npz file"):
        if has_named_ids(ids):
            return _of_columns(path, dict(zip(ids, names)))
        if ids and _holds_objects(path, members[0].tolist()):
            return pickled.from_content(load_whole(path))
    return Indexed(ids, members, partial(_load, path), members[:, 2])


def _load(path: Path, members: np.ndarray) -> Loaded:
    archive = map_file(path)
    return decode([split_npy(read_member(archive, member)) for member in members.tolist()])


def _holds_objects(path: Path, member: list[int]) -> bool:
    """As when each id was given a dictionary, which NumPy pickles."""
    return b"'descr': '|O'" in bytes(read_member(map_file(path), member, verify=False, most=64)[:64])


def load_whole(path: Path) -> Any:
    """Every member by its name, or the one that was saved without a name."""
    with zipfile.ZipFile(path) as archive:
        content = _load_members(archive, archive.namelist())
    return content["arr_0"] if list(content) == ["arr_0"] else content


def _load_members(archive: zipfile.ZipFile, names: list[str]) -> dict[str, Any]:
    check_bytes(sum(archive.getinfo(name).file_size for name in names), limits.MAX_FILE_BYTES, "its content")
    return {name.removesuffix(".npy"): pickled.from_bytes(archive.read(name)) for name in names}


def _of_columns(path: Path, names: dict[str, str]) -> Arrays:
    fields = find_fields(names)
    with zipfile.ZipFile(path) as archive:
        columns = _load_members(archive, [names[key] for key in (fields.id, *fields.answers.values())])
        with archive.open(names[fields.array]) as file:
            code, shape, fortran = layout = read_layout(file)
        # In these, a row's bytes do not lie together.
        if (
            "O" in code
            or fortran
            or not shape
            or not isinstance(pickled.plain(None, columns[fields.id]), list)
        ):
            return pickled.from_content(columns | _load_members(archive, [names[fields.array]]))
    check_size(shape[1:])
    ids, _, answers = arrange(columns | {fields.array: shape[0]}, partial(pickled.plain, None), range)
    return _Stack(path, names[fields.array], layout, ids, answers)


@dataclass(frozen=True)
class _Stack:
    """Read from start to end, since it may be compressed and larger than memory."""

    path: Path
    member: str
    layout: Layout
    ids: list[Any]
    answers: AnswerColumns | None
    left_out: dict[str, int] = field(default_factory=dict)

    def batches(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Loader]]:
        code, (total, *shape), _ = self.layout
        wanted, row_bytes = np.sort(wanted), prod(shape) * item_size(code)
        with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
            read_layout(file)
            # To the very end, where the checksum is tested.
            for start in range(0, total, step := batch_rows(row_bytes)):
                count = min(step, total - start)
                rows = numbers(code, file.read(count * row_bytes)).reshape(count, *shape)
                positions = wanted[slice(*np.searchsorted(wanted, [start, start + count]))]
                if len(positions):
                    yield positions, partial(np.asarray, rows[positions - start])
