"""Nested lists in JSON: GQA's `[{questionId, attention}]`, the same as JSON Lines, or `{id: lists}`."""

import codecs
import json
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.arrays.base import Indexed, Loaded, as_array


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
            content = msgspec.json.decode(text, type=list[AttentionRecord] | dict[str, msgspec.Raw])
    except msgspec.DecodeError as error:
        if b"NaN" in text or b"Infinity" in text:
            raise AirError("holds NaN or infinity. Mend those maps, or leave their questions out.") from error
        raise
    if isinstance(content, list):
        ids = [r.question_id if r.questionId is None else r.questionId for r in content]
        items = [record.attention for record in content]
    elif text.count(b":") > len(content):
        # A key may be repeated, which only the standard library's decoder lets us see.
        pairs = json.loads(text, object_pairs_hook=list)
        ids, items = [key for key, _ in pairs], [msgspec.Raw(json.dumps(value)) for _, value in pairs]
    else:
        ids, items = list(content), list(content.values())
    return Indexed(ids, items, _load, np.fromiter(map(len, items), np.int64))


def _load(items: list[msgspec.Raw]) -> Loaded:
    return [as_array(msgspec.json.decode(item)) for item in items]
