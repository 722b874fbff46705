"""NumPy arrays and lists as Arrow columns, and back.

`pyarrow.array` and `to_numpy` import pandas, which would add a third to the time of `air score`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import count
from typing import TypeVar

import numpy as np
import pyarrow as pa

from air_eval.ragged import offsets_of

T = TypeVar("T", bound=Hashable)


def to_arrow(values: np.ndarray) -> pa.Array:
    """A column of numbers or flags. NaN becomes null."""
    present = _bits(~np.isnan(values)) if values.dtype.kind == "f" else None
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [present, data])


def to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column of numbers with no nulls."""
    return np.from_dlpack(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)


def texts(values: Sequence[str | None]) -> pa.Array:
    present = _bits(np.array([value is not None for value in values])) if None in values else None
    filled = [value or "" for value in values]
    joined = "".join(filled)
    sizes = map(len, filled if joined.isascii() else [value.encode() for value in filled])
    offsets = offsets_of(np.fromiter(sizes, np.int64, len(filled))).astype(np.int32)
    buffers = [present, pa.py_buffer(offsets), pa.py_buffer(joined.encode())]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def labels(values: Sequence[str | None]) -> pa.Array:
    """The same for values that repeat a lot, each encoded once."""
    distinct, codes = numbered(values)
    return texts(list(distinct)).take(to_arrow(codes))


def numbered(values: Iterable[T]) -> tuple[dict[T, int], np.ndarray]:
    """A number for each distinct value, in the order in which they first show, and the values' numbers."""
    number_of: defaultdict[T, int] = defaultdict(count().__next__)
    numbers = np.fromiter(map(number_of.__getitem__, values), np.int32)
    number_of.default_factory = None
    return number_of, numbers


def lists(counts: np.ndarray, values: pa.Array) -> pa.Array:
    offsets = pa.py_buffer(offsets_of(counts).astype(np.int32))
    return pa.Array.from_buffers(pa.list_(values.type), len(counts), [None, offsets], children=[values])


def as_table(columns: Mapping[str, pa.Array]) -> pa.Table:
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
