"""An HDF5 file with a dataset or a group for each id, or with the ids and a stacked dataset."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from air_eval.errors import AirError
from air_eval.formats.arrays.arrangement import arrange, has_array_field, has_named_ids
from air_eval.formats.arrays.base import BATCH_ITEMS, Indexed, Loaded, check_size
from air_eval.parallel import in_parallel


def read(path: Path) -> Indexed:
    links: list[bytes] = []
    with h5py.File(path, "r") as file:
        if has_named_ids(file):
            return _of_columns(path, file)
        # A `/` in an id makes groups.
        file.id.links.visit(links.append)
        groups = {link.rpartition(b"/")[0] for link in links if b"/" in link}
        names = [link for link in links if link not in groups]
        ids, answers = [name.decode() for name in names], None
        if groups and (records := _records(file, ids)):
            ids, members, answers = arrange(records, _plain, list)
            names = [member.name.encode() for member in members]
    return Indexed(ids, names, partial(_load, path), partial(_sizes, path), answers=answers)


class _Member(NamedTuple):
    """A dataset that is not opened until it is needed."""

    file: h5py.File
    name: str

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.file[self.name], "shape", None) or ()


def _records(file: h5py.File, names: list[str]) -> dict[str, dict[str, Any]]:
    """The groups that name one of their datasets as the map, with their other datasets and attributes."""
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for name in names:
        group, _, field = name.rpartition("/")
        if group:
            groups[group][field] = _Member(file, name)
    on_top = len(names) - sum(map(len, groups.values()))
    if not groups or len(groups) < on_top or not any(map(has_array_field, groups.values())):
        return {}
    return {group: dict(file[group].attrs) | members for group, members in groups.items()}


def _plain(value: Any) -> Any:
    value = value.file[value.name] if isinstance(value, _Member) else value
    return np.asarray(value[()] if isinstance(value, h5py.Dataset) else value).tolist()


def _of_columns(path: Path, file: h5py.File) -> Indexed:
    columns = {name: member for name, member in file.items() if isinstance(member, h5py.Dataset)}
    ids, stacked, answers = arrange(columns, _plain, lambda dataset: dataset if dataset.shape else [])
    if not isinstance(stacked, h5py.Dataset):
        raise AirError("its ids are not a list. Save an id for each row of the stacked array.")
    check_size(stacked.shape[1:])
    load = partial(_load_rows, path, stacked.name)
    return Indexed(ids, np.arange(len(ids)), load, 4 * prod(stacked.shape[1:]), answers=answers)


def _load_rows(path: Path, name: str, rows: np.ndarray) -> Loaded:
    # h5py reads a run of rows far faster than a list of them.
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    with h5py.File(path, "r") as file:
        dataset = file[name]
        stacked = np.concatenate([dataset[run[0] : run[-1] + 1] for run in runs])
    return list(map(np.asarray, stacked)) if stacked.dtype == object else stacked


def _sizes(path: Path, names: list[bytes]) -> list[int]:
    """Opening a dataset is a third of the work of reading it, and so is shared out too."""

    def measure(start: int) -> list[int]:
        datasets = _datasets(path, names[start : start + BATCH_ITEMS])
        return [4 * prod(dataset.shape or ()) for dataset in datasets]

    return list(chain.from_iterable(in_parallel(measure, range(0, len(names), BATCH_ITEMS))))


def _load(path: Path, names: list[bytes]) -> Loaded:
    arrays, latest = [], None
    for dataset in _datasets(path, names):
        if (shape := dataset.shape) is None:
            raise AirError("a dataset holds no array")
        check_size(shape)
        # Translating a type takes longer than reading a small array, so it is done only at a change.
        if (stored := dataset.get_type()) != latest:
            latest, dtype = stored, dataset.dtype
            in_memory = h5py.h5t.py_create(dtype)
        arrays.append(np.empty(shape, dtype))
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, arrays[-1], in_memory)
    return arrays


def _datasets(path: Path, names: list[bytes]) -> Iterator[Any]:
    """Through h5py's low-level calls, which cost a third of `file[name][()]`."""
    with h5py.File(path, "r") as file:
        root = file.id
        for name in names:
            try:
                yield h5py.h5d.open(root, name)
            except KeyError as error:
                raise AirError(f"{name.decode()!r} is not a dataset. Save one for each id.") from error
