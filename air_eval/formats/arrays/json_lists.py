"""Nested lists in JSON: GQA's `[{questionId, attention}]`, JSON Lines, or any other arrangement."""

import codecs
import json
import re
from pathlib import Path
from types import NoneType
from typing import Any

import msgspec
import numpy as np

from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.arrays.arrangement import Arranged, arrange, has_named_ids, of_records
from air_eval.formats.arrays.base import Indexed, Loaded, as_array
from air_eval.formats.json_stream import decode_with_repeats
from air_eval.limits import MAX_CELLS
from air_eval.memory import without_garbage_collection

_Record = dict[str, msgspec.Raw]
_NOT_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*")|NaN|-?Infinity')
_QUOTED = re.compile(rb'"(NaN|-?Infinity)"')


class AttentionRecord(msgspec.Struct, gc=False):
    attention: msgspec.Raw
    questionId: str | int | None = None
    question_id: str | int | None = None


class _BareRecord(AttentionRecord, forbid_unknown_fields=True):
    """GQA's own, which take less time and memory than dictionaries."""


@without_garbage_collection()
def read(path: Path) -> Indexed:
    text, is_lines = files.read_bytes(path).removeprefix(codecs.BOM_UTF8), files.suffix(path) == ".jsonl"
    try:
        ids, items, answers = _arranged(text, is_lines)
    except msgspec.DecodeError:
        # Python writes NaN, which is not JSON. In quotes, it passes until its array is loaded.
        if b"NaN" not in text and b"Infinity" not in text:
            raise
        ids, items, answers = _arranged(_NOT_FINITE.sub(lambda m: m[1] or b'"%s"' % m[0], text), is_lines)
    sizes = np.fromiter(map(len, items), np.int64)
    for position in np.flatnonzero(sizes > MAX_CELLS).tolist():
        if bytes(items[position]).count(b",") >= MAX_CELLS:
            raise AirError(f"the array of {ids[position]!r} is over the limit of {MAX_CELLS:,} values")
    return Indexed(ids, items, _load, sizes, answers=answers)


def _arranged(text: bytes, is_lines: bool) -> Arranged:
    def decode(record: Any) -> Any:
        if is_lines:
            return msgspec.json.Decoder(record).decode_lines(text)
        return msgspec.json.decode(text, type=list[record])

    if is_lines or not re.match(rb"\s*\{", text):
        try:
            records = decode(_BareRecord)
        except msgspec.ValidationError:
            return arrange(decode(_Record), _plain, _rows)
        ids = [r.question_id if r.questionId is None else r.questionId for r in records]
        return Arranged(ids, [record.attention for record in records])
    content = decode_with_repeats(text)
    ids, values = [key.text for key in content], list(content.values())
    if has_named_ids(ids):
        return arrange(dict(zip(ids, values)), _plain, _rows)
    if not values or memoryview(values[0])[:1] != b"{":
        return Arranged(ids, values)
    return of_records(ids, [msgspec.json.decode(value, type=_Record | None) for value in values], _plain)


def _plain(value: msgspec.Raw | None) -> Any:
    return None if value is None else msgspec.json.decode(value)


def _rows(stacked: msgspec.Raw) -> list[msgspec.Raw]:
    return msgspec.json.decode(stacked, type=list[msgspec.Raw])


def _load(items: list[msgspec.Raw]) -> Loaded:
    arrays = [as_array(msgspec.json.decode(item)) for item in items]
    return [_with_nan(item) if array.dtype.kind in "UO" else array for array, item in zip(arrays, items)]


def _with_nan(item: msgspec.Raw) -> np.ndarray:
    """Python writes NaN, and pandas null. A flat list of nothing but null may be steps that have no map."""
    array = as_array(json.loads(_QUOTED.sub(rb"\1", bytes(item))))
    kinds = set(map(type, array.flat))
    is_numbers = kinds <= {int, float, NoneType} and (array.ndim > 1 or kinds != {NoneType})
    return array.astype(float) if is_numbers else array
