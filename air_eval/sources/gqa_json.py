"""GQA's evaluation format: an attention is a square grid, or rows of `[x0, y0, x1, y1, weight]` in 0–1.

A grid is a list of rows, as models write it. GQA's own eval.py takes the first index for x.
"""

import codecs
from dataclasses import replace
from functools import partial
from math import isqrt
from pathlib import Path

import numpy as np

from air_eval.attention.maps import Maps
from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.arrays import read_arrays
from air_eval.sources import plain
from air_eval.sources.boxes import place_stacked
from air_eval.sources.declared import Blocks, Declared
from air_eval.sources.keyed import Request, keyed_shards
from air_eval.sources.layouts import as_grids, averaged, distinct_sets
from air_eval.sources.source import Source

_HEAD_BYTES = 1 << 20
_MOST_OBJECTS = 100
"""GQA's object features have up to this many boxes, so a shorter list may be weights on them."""


def read(path: Path, request: Request) -> list[Source] | None:
    if files.suffix(path) not in (".json", ".jsonl") or request.proposals or request.declared != Declared():
        return None
    arrays, name = read_arrays(path), request.name or files.stem(path)
    with files.reading(path, "attention"):
        sample = [
            array for _, load in arrays.batches(np.arange(min(len(arrays.ids), 64))) for array in load()
        ]
        are_boxes = _are_box_rows(sample)
        if not are_boxes and not _has_gqa_records(path):
            return [plain.from_arrays(arrays, name, str(path), request)]
    sizes = request.catalog.sizes
    shards, left_out, ids = keyed_shards(
        arrays, path, request, lambda codes: partial(_box_rows, sizes[codes]) if are_boxes else _square_grids
    )
    source = Source(
        name, str(path), shards, left_out=left_out, left_out_ids=ids, answer_columns=arrays.answers
    )
    return [replace(source, fit_is_default=not are_boxes)]


def _has_gqa_records(path: Path) -> bool:
    """Whether the JSON is GQA's own, whose grids are square, and not some other form that we also read."""
    with files.open_binary(path) as file:
        head = file.read(_HEAD_BYTES)
    return head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[") and b'"questionId"' in head


def _square_grids(values: np.ndarray, ids: list[str], rows: np.ndarray) -> Blocks:
    side = isqrt(values.shape[-1])
    is_square = values.shape[1:] == (side**2,) and side**2 > _MOST_OBJECTS
    yield (
        np.arange(len(ids)),
        averaged(ids, as_grids(values, (side, side) if is_square else None, ids), None, None),
    )


def _are_box_rows(sample: list[np.ndarray]) -> bool:
    if not sample or any(array.shape[1:] != (5,) or array.dtype.kind not in "fiu" for array in sample):
        return False
    if any(len(array) != 5 for array in sample):
        return True
    # Five rows of five. A grid's rows are all proper boxes by chance once in a thousand maps.
    rows = np.concatenate(sample)
    if not (rows[:, 2:4] > rows[:, :2]).all():
        return False
    if len(sample) < 3:
        raise AirError("its 5×5 arrays may be grids or rows of boxes. For grids, give `grid=(5, 5)`.")
    return True


def _box_rows(sizes: np.ndarray, values: np.ndarray, ids: list[str], rows: np.ndarray) -> Blocks:
    if values.shape[2:] != (5,) or values.dtype.kind not in "fiu":
        raise AirError(f"question {ids[0]!r} does not have rows of [x0, y0, x1, y1, weight], as others do.")
    if values[:, :, :4].max() > 1.5:
        raise AirError(
            f"question {ids[0]!r} has rows of five whose boxes are not in 0–1. Divide by the image's size."
        )
    boxes = place_stacked(values[:, :, :4], sizes[rows], ids, (1, 1))
    yield np.arange(len(ids)), [Maps(ids, values[:, :, 4], *distinct_sets(boxes))]
