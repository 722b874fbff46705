"""NumPy arrays and lists as Arrow columns, and back.

`pyarrow.array` and `to_numpy` import pandas, which would add a third to the time of `air score`.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from air_eval.ragged import offsets_of


def to_arrow(values: np.ndarray) -> pa.Array:
    """A column of numbers or flags. NaN becomes null."""
    present = _bits(~np.isnan(values)) if values.dtype.kind == "f" else None
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [present, data])


def to_numpy(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column of numbers with no nulls."""
    return np.from_dlpack(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)


def texts(values: Sequence[str | None]) -> pa.Array:
    encoded = [value.encode() if value else b"" for value in values]
    present = _bits(np.array([value is not None for value in values])) if None in values else None
    offsets = offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded))).astype(np.int32)
    buffers = [present, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def labels(values: Sequence[str | None]) -> pa.Array:
    """The same for values that repeat a lot, each encoded once."""
    code_of = {value: code for code, value in enumerate(dict.fromkeys(values))}
    codes = np.fromiter(map(code_of.__getitem__, values), np.int32, len(values))
    return texts(list(code_of)).take(to_arrow(codes))


def lists(counts: np.ndarray, values: pa.Array) -> pa.Array:
    offsets = pa.py_buffer(offsets_of(counts).astype(np.int32))
    return pa.Array.from_buffers(pa.list_(values.type), len(counts), [None, offsets], children=[values])


def as_table(columns: Mapping[str, pa.Array]) -> pa.Table:
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _bits(flags: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
