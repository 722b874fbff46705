"""Arrays as bytes. Joining the bytes of many small ones is far cheaper than making each an array."""

import io
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import IO, Any

import numpy as np

from air_eval.errors import AirError
from air_eval.formats.arrays.base import Loaded, check_size

Layout = tuple[str, tuple[int, ...], bool]
"""A NumPy type code or `bfloat16`, a shape, and whether the order is Fortran's."""
Raw = tuple[Layout, Any]


def item_size(code: str) -> int:
    return 2 if code == "bfloat16" else np.dtype(code).itemsize


def numbers(code: str, data: Any) -> np.ndarray:
    """A flat array over some bytes."""
    if code == "bfloat16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    if np.dtype(code).kind not in "fiub":
        raise AirError(f"an array holds {np.dtype(code).name} values where numbers belong")
    return np.frombuffer(data, code)


def any_array(raw: Raw) -> np.ndarray:
    """One array, which may be of text."""
    (code, shape, fortran), data = raw
    return np.frombuffer(data, code).reshape(shape, order="F" if fortran else "C")


def decode(raws: Sequence[Raw]) -> Loaded:
    layouts, chunks = zip(*raws)
    if layouts.count(layouts[0]) < len(layouts):
        alike = defaultdict(list)
        for raw in raws:
            alike[raw[0]].append(raw)
        arrays = {layout: iter(decode(group)) for layout, group in alike.items()}
        return [next(arrays[layout]) for layout in layouts]
    return decode_alike(layouts[0], chunks)


def decode_alike(layout: Layout, chunks: Sequence[Any]) -> np.ndarray:
    """Arrays of one layout, stacked."""
    code, shape, fortran = layout
    check_size(shape)
    flat = numbers(code, b"".join(chunks))
    if set(map(len, chunks)) != {prod(shape) * item_size(code)}:
        raise ValueError(f"an array's bytes do not fill its shape {shape}")
    if fortran:
        return flat.reshape(len(chunks), *shape[::-1]).transpose(0, *range(len(shape), 0, -1))
    return flat.reshape(len(chunks), *shape)


def split_npy(content: bytes | memoryview) -> Raw:
    """The layout and the data of an .npy file."""
    if content[:6] != b"\x93NUMPY":
        raise ValueError("no .npy header")
    start = 10 if content[6:7] == b"\x01" else 12
    end = start + int.from_bytes(content[8:start], "little")
    return _npy_layout(bytes(content[:end])), memoryview(content)[end:]


@lru_cache(maxsize=1024)
def _npy_layout(header: bytes) -> Layout:
    return read_layout(io.BytesIO(header))


def read_layout(file: IO[bytes]) -> Layout:
    """Read the header of an .npy file, and no more."""
    major, _ = np.lib.format.read_magic(file)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(file)
    return dtype.str, shape, fortran
