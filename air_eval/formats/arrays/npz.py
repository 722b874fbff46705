"""`numpy.savez` with one array per id."""

from functools import partial
from pathlib import Path

import numpy as np

from air_eval.formats.arrays.base import Indexed, Loaded
from air_eval.formats.arrays.raw import decode, split_npy
from air_eval.formats.arrays.zips import Member, list_members, map_file, read_member


def read(path: Path) -> Indexed:
    return from_members(path, list_members(path))


def from_members(path: Path, listed: list[tuple[str, Member]]) -> Indexed:
    members = [member for _, member in listed]
    ids = [name.removesuffix(".npy") for name, _ in listed]
    return Indexed(
        ids, members, partial(_load, path), np.array([member.size for member in members], np.int64)
    )


def _load(path: Path, members: list[Member]) -> Loaded:
    archive = map_file(path)
    return decode([split_npy(read_member(archive, member)) for member in members])
