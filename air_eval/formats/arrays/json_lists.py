"""Nested lists in JSON: GQA's `[{questionId, attention}]`, the same as JSON Lines, or `{id: lists}`."""

import codecs
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.arrays.base import Indexed, Loaded, as_array
from air_eval.formats.json_stream import Key, decode_with_repeats
from air_eval.limits import MAX_CELLS


class AttentionRecord(msgspec.Struct, gc=False):
    attention: msgspec.Raw
    questionId: str | int | None = None
    question_id: str | int | None = None


def read(path: Path) -> Indexed:
    text = files.read_bytes(path).removeprefix(codecs.BOM_UTF8)
    try:
        if files.suffix(path) == ".jsonl":
            content: Any = msgspec.json.Decoder(AttentionRecord).decode_lines(text)
        else:
            content = decode_with_repeats(text, list[AttentionRecord] | dict[Key, msgspec.Raw])
    except msgspec.DecodeError as error:
        if b"NaN" in text or b"Infinity" in text:
            raise AirError("holds NaN or infinity. Mend those maps, or leave their questions out.") from error
        raise
    if isinstance(content, list):
        ids = [r.question_id if r.questionId is None else r.questionId for r in content]
        items = [record.attention for record in content]
    else:
        ids, items = [key.text for key in content], list(content.values())
    sizes = np.fromiter(map(len, items), np.int64)
    for position in np.flatnonzero(sizes > MAX_CELLS).tolist():
        if bytes(items[position]).count(b",") >= MAX_CELLS:
            raise AirError(f"the array of {ids[position]!r} is over the limit of {MAX_CELLS:,} values")
    return Indexed(ids, items, _load, sizes)


def _load(items: list[msgspec.Raw]) -> Loaded:
    return [as_array(msgspec.json.decode(item)) for item in items]
