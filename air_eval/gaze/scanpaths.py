"""The scanpath projects' JSON: a list with one record for each person and question."""

import codecs
import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from air_eval.formats.cells import as_key, is_null
from air_eval.formats.files import open_binary, read_bytes, reading, suffix
from air_eval.gaze.recording import Recording, from_scanpaths, match_trials
from air_eval.gaze.responses import judge_people
from air_eval.steps.ids import Catalog

Side = Annotated[float, msgspec.Meta(gt=0)]

_HEAD_BYTES = 1 << 20
# Python writes NaN, which is not JSON.
_NAN = re.compile(rb"NaN(?=\s*[,\]}])")


class Scanpath(msgspec.Struct, gc=False):
    """One trial. X and Y are in pixels of `width` × `height`, by default the scene's; times are in ms."""

    question_id: str | int
    subject: str | int
    X: list[float | None]
    Y: list[float | None]
    T_start: list[float | None] | None = None
    T_end: list[float | None] | None = None
    width: Side | None = None
    height: Side | None = None
    answer: str | None = None
    subject_answer: str | float | None = None


def recognises(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return bool(source) and isinstance(source[0], dict) and np.ndim(source[0].get("X", 0)) == 1
    if not isinstance(source, Path) or suffix(source) != ".json":
        return False
    with reading(source, "JSON"), open_binary(source) as file:
        head = file.read(_HEAD_BYTES)
    return b'"X"' in head and re.search(rb'"X"\s*:\s*\[', head) is not None


def read(source: Any, catalog: Catalog) -> Recording:
    origin = source if isinstance(source, Path) else "scanpaths"
    with reading(origin, "a list of scanpaths"):
        if isinstance(source, Path):
            content = _NAN.sub(b"null", read_bytes(source).removeprefix(codecs.BOM_UTF8))
        else:
            content = msgspec.json.encode(source, enc_hook=lambda x: None if is_null(x) else x.tolist())
        records = msgspec.json.decode(content, type=list[Scanpath], strict=False)
    question_ids = [record.question_id for record in records]
    questions = match_trials(question_ids, catalog, origin)
    said = [None if is_null(r.subject_answer) else str(r.subject_answer) for r in records]
    stated = np.array([(record.width, record.height) for record in records], float).reshape(-1, 2)
    return from_scanpaths(
        question_ids,
        questions,
        [as_key(record.subject) for record in records],
        judge_people(said, questions, catalog, [record.answer for record in records]),
        [_rows(record) for record in records],
        np.where(np.isnan(stated), catalog.sizes[questions], stated),
    )


def _rows(record: Scanpath) -> np.ndarray | None:
    untimed = [None] * len(record.X)
    times = [untimed if column is None else column for column in (record.T_start, record.T_end)]
    columns = [record.X, record.Y, *times]
    return np.array(columns, float).T if len(set(map(len, columns))) == 1 else None
