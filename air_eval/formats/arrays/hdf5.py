"""An HDF5 file with one dataset per id."""

from functools import partial
from pathlib import Path

import h5py
import numpy as np

from air_eval.errors import AirError
from air_eval.formats.arrays.base import Indexed, Loaded, check_size


def read(path: Path) -> Indexed:
    names: list[bytes] = []
    with h5py.File(path, "r") as file:
        file.id.links.iterate(names.append)
        sample = _read(file, names[:: max(1, len(names) // 8)])
    ids = [name.decode() for name in names]
    return Indexed(ids, names, partial(_load, path), max((array.nbytes for array in sample), default=0))


def _load(path: Path, names: list[bytes]) -> Loaded:
    with h5py.File(path, "r") as file:
        return _read(file, names)


def _read(file: h5py.File, names: list[bytes]) -> list[np.ndarray]:
    """Through h5py's low-level calls, which cost a third of `file[name][()]`."""
    arrays = []
    root = file.id
    for name in names:
        try:
            dataset = h5py.h5d.open(root, name)
        except KeyError as error:
            raise AirError(
                f"{name.decode()!r} is not a dataset. Save one dataset per id, at the top."
            ) from error
        shape = dataset.shape
        check_size(shape)
        arrays.append(np.empty(shape, dataset.dtype))
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, arrays[-1])
    return arrays
