"""`numpy.savez` with one array per id."""

from functools import partial
from pathlib import Path

import numpy as np

from air_eval.formats.arrays.base import Indexed, Loaded
from air_eval.formats.arrays.raw import decode, split_npy
from air_eval.formats.arrays.zips import list_members, map_file, read_member


def read(path: Path) -> Indexed:
    return from_members(path, *list_members(path))


def from_members(path: Path, names: list[str], members: np.ndarray) -> Indexed:
    ids = [name.removesuffix(".npy") for name in names]
    return Indexed(ids, members, partial(_load, path), members[:, 2])


def _load(path: Path, members: np.ndarray) -> Loaded:
    archive = map_file(path)
    return decode([split_npy(read_member(archive, member)) for member in members.tolist()])
