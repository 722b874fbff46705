"""The union of overlapping boxes, as boxes that do not overlap."""

import numpy as np

from air_eval.ragged import offsets_of


def disjoint(counts: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut each group of boxes into pieces that cover its pixels once. Returns counts and boxes again.

    The x edges of a group make upright strips. Going down a strip, each box adds what lies below
    all the boxes before it.
    """
    offsets = offsets_of(counts)
    owners, pieces = [np.zeros(0, np.int64)], [boxes[:0]]
    for count in np.unique(counts[counts > 0]).tolist():
        alike = np.flatnonzero(counts == count)
        for groups in np.array_split(alike, 1 + len(alike) * count**2 // (1 << 18)):
            members = boxes[offsets[groups, None] + np.arange(count)]
            members = np.take_along_axis(members, members[:, :, 1:2].argsort(axis=1), axis=1)
            x0, y0, x1, y1 = members.transpose(2, 0, 1)[:, :, None, :]
            edges = np.sort(np.concatenate([x0, x1], axis=2)).transpose(0, 2, 1)
            left, right = edges[:, :-1], edges[:, 1:]
            bottom = np.where((x0 <= left) & (right <= x1) & (left < right), y1, 0)
            top = np.broadcast_to(y0, bottom.shape).copy()
            np.maximum(top[:, :, 1:], np.maximum.accumulate(bottom, axis=2)[:, :, :-1], out=top[:, :, 1:])
            at = group, strip, _ = np.nonzero(top < bottom)
            owners.append(groups[group])
            pieces.append(np.column_stack([left[group, strip], top[at], right[group, strip], bottom[at]]))
    owner = np.concatenate(owners)
    return np.bincount(owner, minlength=len(counts)), np.concatenate(pieces)[owner.argsort(kind="stable")]
