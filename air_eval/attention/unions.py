"""The union of overlapping boxes, as boxes that do not overlap."""

import numpy as np

from air_eval.attention.masks import BITS, merged
from air_eval.ragged import owners_of

_LOW = (1 << BITS) - 1


def disjoint(counts: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut each group of boxes into pieces that cover its pixels once. Returns counts and boxes again.

    >>> disjoint(np.array([3]), np.array([[0, 0, 4, 2], [2, 0, 6, 2], [1, 1, 2, 5]]))[1].tolist()
    [[0, 0, 1, 2], [1, 0, 2, 5], [2, 0, 6, 2]]
    """
    has_pixels = (boxes[:, 0] < boxes[:, 2]) & (boxes[:, 1] < boxes[:, 3])
    owners, boxes = owners_of(counts)[has_pixels], boxes[has_pixels]
    is_alone = counts[owners] == 1
    x0, y0, x1, y1 = boxes[~is_alone].astype(np.int64).T
    # The x edges of a group make upright strips.
    edges, places = np.unique(owners[~is_alone] << BITS | np.stack([x0, x1]), return_inverse=True)
    starts, stops = _covered_in_strips(places[0], places[1], y0, y1)
    # Neighbouring strips that are covered over the same rows make one piece.
    along = ((starts & _LOW) << BITS | stops & _LOW) << 32 | starts >> BITS
    first, stop = merged(along, along + 1)
    left, right = edges[first & 0xFFFFFFFF], edges[stop & 0xFFFFFFFF]
    pieces = np.column_stack([left & _LOW, first >> 32 + BITS, right & _LOW, first >> 32 & _LOW])
    pieces = np.concatenate([boxes[is_alone], pieces.astype(boxes.dtype)])
    owners = np.concatenate([owners[is_alone], left >> BITS])
    order = np.argsort(owners << BITS | pieces[:, 0], kind="stable")
    return np.bincount(owners, minlength=len(counts)), pieces[order]


def _covered_in_strips(
    first: np.ndarray, stop: np.ndarray, y0: np.ndarray, y1: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The stretches that boxes cover from strip `first` to before `stop`, on a line of all the strips.

    As in a segment tree, a box is laid on a few blocks of 2ⁿ strips, and each block hands its union on to
    its halves. So a box costs the logarithm of its width, and one that others hide costs no more.
    """
    starts = stops = np.zeros(0, np.int64)
    for level in reversed(range(int((stop - first).max(initial=0)).bit_length())):
        low, high = -(-first >> level), stop >> level
        # The blocks between these two are halves of wider ones.
        at_left, at_right = (np.flatnonzero((low < high) & (end & 1 == 1)) for end in (low, high))
        boxes = np.concatenate([at_left, at_right])
        blocks = np.concatenate([low[at_left], high[at_right] - 1]) << BITS
        # A block's number doubles on the way down.
        doubled = starts >> BITS << BITS
        starts, stops = (
            np.concatenate([ends + doubled, ends + doubled + (1 << BITS), blocks | y[boxes]])
            for ends, y in ((starts, y0), (stops, y1))
        )
        starts, stops = merged(starts, stops)
    return starts, stops
