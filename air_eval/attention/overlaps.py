"""How many pixels boxes share with other boxes, and with masks."""

import numpy as np

from air_eval.attention.masks import Masks
from air_eval.attention.shapes import Shapes
from air_eval.ragged import in_parts, offsets_of, ranges

PAIRS_AT_ONCE = 1 << 18
_BAND = 16
"""So many runs of a mask meet a box in one step."""


def overlaps_of(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Areas of intersection, for boxes whose first axis is x0, y0, x1, y1."""
    sides = np.minimum(first[2:], second[2:])
    starts = np.maximum(first[:2], second[:2])
    np.maximum(sides, starts, out=sides)
    sides -= starts
    return np.multiply(sides[0], sides[1], dtype=np.int32).astype(np.float64)


def region_overlaps(corners: np.ndarray, sets: np.ndarray, shapes: Shapes) -> np.ndarray:
    """(k, P): the pixels of each region in each box of its own set, among (4, u, P) sets of boxes."""
    shared = overlaps_of(corners.take(sets, axis=1), shapes.bounds.T.astype(np.int16)[:, :, None])
    if len(rows := np.flatnonzero(shapes.is_mask)):
        # Maps on one photo often have the same boxes and the same masks.
        keys = sets[rows].astype(np.int64) << 32 | shapes.mask_numbers[rows]
        pairs, pair_of = np.unique(keys, return_inverse=True)
        own, numbers = corners.take(pairs >> 32, axis=1), pairs & 0xFFFFFFFF
        parts = in_parts(shapes.masks.counts[numbers] * corners.shape[2], 4 * PAIRS_AT_ONCE)
        found = [_mask_overlaps(own[:, some], shapes.masks.take(numbers[some])) for some in parts]
        shared[rows] = np.concatenate(found)[pair_of]
    return shared


def _mask_overlaps(corners: np.ndarray, masks: Masks) -> np.ndarray:
    """(k, P), from (4, k, P) boxes. In 16 bits, the processor meets many runs with a box at a time."""
    bands = -(-masks.counts // _BAND)
    runs = np.zeros((3, bands.sum() * _BAND), np.int16)
    places = ranges(offsets_of(bands)[:-1] * _BAND, masks.counts)
    for padded, own in zip(runs, masks.runs):
        padded[places] = own
    x, y0, y1 = np.ascontiguousarray(runs.reshape(3, -1, _BAND).mT)[:, :, None]
    left, top, right, bottom = np.repeat(corners.mT, bands, axis=2)
    # Left of the box, the difference wraps round to a large number.
    is_within = (x - left).view(np.uint16) < (right - left).view(np.uint16)
    starts, lengths = np.maximum(y0, top), np.minimum(y1, bottom)
    np.maximum(lengths, starts, out=lengths)
    lengths -= starts
    lengths *= is_within
    sums = lengths.sum(axis=0, dtype=np.int16 if int(y1.max()) * _BAND < 1 << 15 else np.int32)
    return np.add.reduceat(sums, offsets_of(bands)[:-1], axis=1, dtype=np.int32).T
