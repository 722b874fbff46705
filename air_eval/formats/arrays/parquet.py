"""A Parquet table with a row per question: `question_id`, and `attention` as a flat or nested list."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from air_eval.columns import to_arrow, to_numpy
from air_eval.errors import AirError
from air_eval.formats.arrays.arrangement import AnswerColumns, answer_columns, find_fields
from air_eval.formats.arrays.base import Loaded, Loader, batch_rows, check_size
from air_eval.formats.files import check_rows


@dataclass(frozen=True)
class Rows:
    """Read from start to end, since one row group may be larger than memory."""

    path: Path
    column: str
    ids: list[Any]
    answers: AnswerColumns | None
    left_out: dict[str, int] = field(default_factory=dict)

    def batches(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Loader]]:
        if not len(wanted):
            return
        wanted = np.sort(wanted)
        file = pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False)
        batch_size = batch_rows(4 * _row_values(file, self.column))
        start = 0
        for batch in file.iter_batches(batch_size, columns=[self.column]):
            positions = wanted[slice(*np.searchsorted(wanted, [start, start + len(batch)]))]
            column = batch.column(0)
            if len(positions) < len(batch):
                column = column.take(to_arrow(positions - start))
            if len(positions):
                yield positions, partial(_load, column)
            start += len(batch)


def _row_values(file: pq.ParquetFile, column: str) -> int:
    """The mean number of values in a row, in the row group where that is highest. Parquet records no more."""
    leaves = [n for n, leaf in enumerate(file.schema) if leaf.path.partition(".")[0] == column]
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    values = max(sum(g.column(n).num_values for n in leaves) // max(g.num_rows, 1) for g in groups)
    check_size((values,))
    return max(values, 1)


def read(path: Path) -> Rows:
    file = pq.ParquetFile(path)
    check_rows(file.metadata.num_rows)
    schema = file.schema_arrow
    fields = find_fields(schema.names)
    flat = {
        name: key for name, key in fields.answers.items() if not pa.types.is_nested(schema.field(key).type)
    }
    table = file.read([fields.id, *flat.values()])
    ids = table[fields.id].to_pylist()
    answers = answer_columns(ids, {name: table[key].to_pylist() for name, key in flat.items()})
    return Rows(path, fields.array, ids, answers)


def _load(column: pa.Array) -> Loaded:
    if isinstance(column, pa.FixedShapeTensorArray) and not column.null_count:
        return column.to_numpy_ndarray()
    values = getattr(column, "storage", column)
    lengths = []
    while hasattr(values, "value_lengths") and not values.null_count:
        sides = to_numpy(values.value_lengths())
        if not len(sides) or sides.min() < sides.max():
            if len(column) == 1:
                raise AirError("a map is empty or has rows of different lengths")
            return [_load(column.slice(row, 1))[0] for row in range(len(column))]
        lengths.append(sides[0])
        values = values.flatten()
    if not (
        pa.types.is_floating(values.type) or (pa.types.is_integer(values.type) and not values.null_count)
    ):
        raise AirError("the column of arrays holds a null, or something other than lists of numbers")
    check_size(lengths)
    return (_with_nan(values) if values.null_count else to_numpy(values)).reshape(len(column), *lengths)


def _with_nan(floats: pa.Array) -> np.ndarray:
    """pandas writes NaN as null."""
    bare = pa.Array.from_buffers(floats.type, len(floats), [None, floats.buffers()[1]], offset=floats.offset)
    return np.where(to_numpy(floats.is_null().cast(pa.uint8())), np.nan, to_numpy(bare))
