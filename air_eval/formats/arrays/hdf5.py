"""An HDF5 file with one dataset per id."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from math import prod
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from air_eval.errors import AirError
from air_eval.formats.arrays.base import BATCH_ITEMS, Indexed, Loaded, check_size
from air_eval.parallel import in_parallel


def read(path: Path) -> Indexed:
    names: list[bytes] = []
    with h5py.File(path, "r") as file:
        file.id.links.iterate(names.append)
    return Indexed([name.decode() for name in names], names, partial(_load, path), partial(_sizes, path))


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
                raise AirError(
                    f"{name.decode()!r} is not a dataset. Save one dataset per id, at the top."
                ) from error
