"""The maps that a study keeps of its replies' words: a table with a row for each reply."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import pyarrow as pa

from air_eval.columns import as_table, to_arrow, to_numpy
from air_eval.ragged import offsets_of
from air_eval.study.kept_maps import PackedArray


def word_maps_table(questions: np.ndarray, maps: Sequence[np.ndarray]) -> pa.Table:
    """`maps` holds the (words, H, W) grids of each question's reply."""
    records = [msgspec.msgpack.encode(PackedArray.of(own)) for own in maps]
    offsets = offsets_of(np.fromiter(map(len, records), np.int64, len(records)))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(records))]
    packed = pa.Array.from_buffers(pa.large_binary(), len(records), buffers)
    return as_table({"question": to_arrow(questions), "maps": packed})


def read_word_maps(table: pa.Table, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each of the wanted questions that the table has, with its grids."""
    questions = to_numpy(table["question"])
    for row in np.flatnonzero(np.isin(questions, wanted)).tolist():
        yield (
            int(questions[row]),
            msgspec.msgpack.decode(table["maps"][row].as_py(), type=PackedArray).unpack(),
        )
