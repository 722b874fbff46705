"""A dictionary written by `torch.save`, read without torch and without running the pickle in it."""

import io
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from air_eval import limits
from air_eval.errors import AirError
from air_eval.formats.arrays.base import Indexed, Loaded, as_array, check_size, first_given
from air_eval.formats.arrays.pickled import restore, stored_shape, stored_sizes
from air_eval.formats.arrays.raw import item_size, numbers
from air_eval.formats.arrays.unpickling import require_dictionary, unpickle
from air_eval.formats.arrays.zips import Member, list_members, map_file, read_member
from air_eval.formats.files import check_bytes

_STORAGES = {"Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": "bfloat16", "Bool": "?"}
_STORAGES |= {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1"}


class _Tensor(msgspec.Struct, gc=False):
    """Stands for torch's `_rebuild_tensor_v2`."""

    storage: tuple[str, Member]
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool
    hooks: Any


_STAND_INS = {f"torch.{name}Storage": code for name, code in _STORAGES.items()} | {
    "torch._utils._rebuild_tensor_v2": _Tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
}


def read(path: Path) -> Indexed:
    if path.stat().st_size and not zipfile.is_zipfile(path):
        raise AirError("is cut short, or not in the zip form that torch.save has written since PyTorch 1.6.")
    names, rows = list_members(path)
    members = {name.partition("/")[2]: member for name, member in zip(names, rows.tolist())}
    check_bytes(members["data.pkl"][2], limits.MAX_FILE_BYTES, "its pickle")
    pickled = io.BytesIO(read_member(map_file(path), members["data.pkl"], verify=False))
    saved = require_dictionary(unpickle(pickled, _STAND_INS, lambda key: (key[1], members[f"data/{key[2]}"])))
    return Indexed(list(saved), list(saved.values()), partial(_load, path), stored_sizes)


def _load(path: Path, values: list[Any]) -> Loaded:
    archive = map_file(path)
    return [_restore(archive, value) for value in values]


def _restore(archive: memoryview, value: Any) -> np.ndarray:
    check_size(stored_shape(value))
    if isinstance(value, list | tuple) and isinstance(first_given(value), _Tensor):
        return as_array([None if part is None else _restore(archive, part) for part in value])
    if not isinstance(value, _Tensor):
        return restore(value)
    code, member = value.storage
    span = 1 + sum([(side - 1) * stride for side, stride in zip(value.shape, value.strides)])
    start, size = value.offset, item_size(code)
    flat = numbers(code, read_member(archive, member, verify=False)[start * size : (start + span) * size])
    return np.ndarray(value.shape, flat.dtype, flat, strides=[s * flat.itemsize for s in value.strides])
