"""A safetensors file with one tensor per id. Its own library cannot give bfloat16 without torch."""

from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from air_eval.formats.arrays.base import Indexed, Loaded
from air_eval.formats.arrays.raw import decode
from air_eval.formats.arrays.zips import map_file

LENGTH_BYTES = 8
CODES = {"BF16": "bfloat16", "BOOL": "?"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "FIU" for bits in (8, 16, 32, 64)
}


class Tensor(msgspec.Struct, gc=False):
    # The defaults let the header's `__metadata__` entry through.
    dtype: str = ""
    shape: tuple[int, ...] | str = ()
    data_offsets: tuple[int, int] = (0, 0)


class _Metadata(msgspec.Struct):
    entries: dict[str, str] = msgspec.field(default_factory=dict, name="__metadata__")


def read(path: Path) -> Indexed:
    tensors, start = list_tensors(map_file(path))
    sizes = np.array([t.data_offsets[1] - t.data_offsets[0] for t in tensors.values()], np.int64)
    return Indexed(list(tensors), list(tensors.values()), partial(_load, path, start), sizes)


def list_tensors(content: memoryview) -> tuple[dict[str, Tensor], int]:
    """The tensors by name, and where their data starts."""
    header = _header(content)
    tensors = msgspec.json.decode(header, type=dict[str, Tensor])
    tensors.pop("__metadata__", None)
    if unknown := {tensor.dtype for tensor in tensors.values()} - CODES.keys():
        raise ValueError(f"tensors of type {unknown.pop()!r}")
    return tensors, LENGTH_BYTES + len(header)


def read_metadata(content: memoryview) -> dict[str, str]:
    return msgspec.json.decode(_header(content), type=_Metadata).entries


def _header(content: memoryview) -> memoryview:
    return content[LENGTH_BYTES : LENGTH_BYTES + int.from_bytes(content[:LENGTH_BYTES], "little")]


def _load(path: Path, start: int, tensors: list[Tensor]) -> Loaded:
    data = map_file(path)[start:]
    return decode(
        [((CODES[t.dtype], tuple(map(int, t.shape)), False), data[slice(*t.data_offsets)]) for t in tensors]
    )
