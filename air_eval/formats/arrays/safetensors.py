"""A safetensors file with one tensor per id. Its own library cannot give bfloat16 without torch."""

from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from air_eval.formats.arrays.base import Indexed, Loaded
from air_eval.formats.arrays.raw import decode
from air_eval.formats.arrays.zips import map_file

_CODES = {"BF16": "bfloat16", "BOOL": "?"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "FIU" for bits in (8, 16, 32, 64)
}


class _Tensor(msgspec.Struct, gc=False):
    # The defaults let the header's `__metadata__` entry through.
    dtype: str = ""
    shape: tuple[int, ...] | str = ()
    data_offsets: tuple[int, int] = (0, 0)


def read(path: Path) -> Indexed:
    content = map_file(path)
    start = 8 + int.from_bytes(content[:8], "little")
    tensors = msgspec.json.decode(content[8:start], type=dict[str, _Tensor])
    tensors.pop("__metadata__", None)
    if unknown := {tensor.dtype for tensor in tensors.values()} - _CODES.keys():
        raise ValueError(f"tensors of type {unknown.pop()!r}")
    sizes = np.array([t.data_offsets[1] - t.data_offsets[0] for t in tensors.values()], np.int64)
    return Indexed(list(tensors), list(tensors.values()), partial(_load, path, start), sizes)


def _load(path: Path, start: int, tensors: list[_Tensor]) -> Loaded:
    data = map_file(path)[start:]
    return decode(
        [((_CODES[t.dtype], tuple(map(int, t.shape)), False), data[slice(*t.data_offsets)]) for t in tensors]
    )
