"""COCO's compressed run-length encoding, the form that every mask takes on its way in and out of a study."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from air_eval.attention.masks import Masks, from_run_lengths, run_lengths
from air_eval.ragged import offsets_of, owners_of, ranges, reduce_rows


def from_polygons(polygons: Sequence[Sequence[float]], width: int, height: int) -> bytes:
    """The union of flat `[x, y, x, y, …]` polygons."""
    from pycocotools import mask

    # With four numbers, pycocotools would see a box.
    if not (drawn := [list(polygon) for polygon in polygons if len(polygon) > 4]):
        return from_lengths([width * height], width, height)
    return _counts(mask.merge(mask.frPyObjects(drawn, height, width)))


def from_lengths(lengths: Sequence[int], width: int, height: int) -> bytes:
    from pycocotools import mask

    return _counts(mask.frPyObjects({"size": [height, width], "counts": list(lengths)}, height, width))


def from_pixels(inside: np.ndarray) -> bytes:
    from pycocotools import mask

    return _counts(mask.encode(np.asfortranarray(inside, np.uint8)))


def from_runs(runs: np.ndarray, width: int, height: int) -> bytes:
    return from_lengths(run_lengths(runs, width, height), width, height)


def _counts(rle: Any) -> bytes:
    return rle["counts"]


class BrokenRle(ValueError):
    """The argument is its position."""


def decode(encoded: Sequence[bytes], sizes: np.ndarray) -> Masks:
    """Many masks at once. pycocotools could only paint each one, on an array of the image's size.

    A number has five bits a character, lowest first, with a sixth that says that more follow. From the
    fourth on, it is the difference from the length two before.
    """
    letters = np.fromiter(map(len, encoded), np.int64, len(encoded))
    digits = np.frombuffer(b"".join(encoded), np.uint8).astype(np.int64) - ord("0")
    is_last = digits & 0x20 == 0
    is_whole = reduce_rows(np.maximum, (digits < 0) | (digits > 0x3F), letters, 1) == 0
    is_whole[is_whole] = is_last[offsets_of(letters)[1:][is_whole] - 1]
    _require(is_whole)
    lasts = np.flatnonzero(is_last)
    widths = np.diff(lasts, prepend=-1)
    numbers = np.add.reduceat((digits & 0x1F) << 5 * ranges(0, widths), lasts + 1 - widths)
    numbers -= (digits[lasts] >> 4 & 1) << 5 * widths
    counts = np.bincount(owners_of(letters)[lasts], minlength=len(encoded))
    places, lengths = ranges(0, counts), numbers.copy()
    for parity in (0, 1):
        own = (places % 2 == parity) & (places > 0)
        sums = offsets_of(numbers * own)
        lengths[own] = (sums[1:] - np.repeat(sums[offsets_of(counts)[:-1]], counts))[own]
    totals, least = (reduce_rows(function, lengths, counts, 0) for function in (np.add, np.minimum))
    _require(
        (totals == sizes.prod(axis=1)) & (least >= 0) & (reduce_rows(np.maximum, widths, counts, 0) <= 7)
    )
    return from_run_lengths(lengths, counts, sizes[:, 1].astype(np.int64))


def _require(is_sound: np.ndarray) -> None:
    if not is_sound.all():
        raise BrokenRle(int(is_sound.argmin()))
