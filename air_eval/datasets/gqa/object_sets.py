"""Ordered sets of objects, each known by a number, so that one call serves thousands of steps."""

from collections.abc import Callable

import numpy as np

from air_eval.datasets.gqa.lookup import Index, paired
from air_eval.ragged import owners_of, ranges

EMPTY = 0


class ObjectSets:
    """Methods take and give arrays of sets' numbers. Every set with no object is `EMPTY`.

    >>> sets = ObjectSets()
    >>> a, b = sets.add(np.array([0, 0, 1, 1]), np.array([5, 3, 4, 3]), 2)[:, None]
    >>> [sets.members(own)[1].tolist() for own in (sets.union(a, b), sets.within(a, b))]
    [[5, 3, 4], [3]]
    """

    def __init__(self) -> None:
        self._offsets = np.zeros(2, np.int64)
        self._objects = np.zeros(0, np.int32)

    def add(self, owners: np.ndarray, objects: np.ndarray, count: int) -> np.ndarray:
        """So many new sets. `owners` rises, and says which of them each object is in."""
        sizes = np.bincount(owners, minlength=count)
        numbers = np.where(sizes, len(self._offsets) - 1 + np.arange(count), EMPTY)
        self._offsets = np.concatenate([self._offsets, len(self._objects) + sizes.cumsum()])
        self._objects = np.concatenate([self._objects, objects])
        return numbers

    def sizes(self, sets: np.ndarray) -> np.ndarray:
        return self._offsets[sets + 1] - self._offsets[sets]

    def members(self, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sets' objects, joined, behind the position of each one's set."""
        sizes = self.sizes(sets)
        return owners_of(sizes), self._objects[ranges(self._offsets[sets], sizes)]

    def those(self, sets: np.ndarray, are_kept: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """The part of each set that passes a test of `members`."""
        owners, objects = self.members(sets)
        kept = are_kept(owners, objects)
        return self.add(owners[kept], objects[kept], len(sets))

    def within(self, sets: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The objects of each set that are also in the other."""
        result = sets.copy()
        if len(rows := np.flatnonzero(sets != others)):
            allowed = Index(paired(*self.members(others[rows])))
            result[rows] = self.those(sets[rows], lambda *members: allowed.has(paired(*members)))
        return result

    def union(self, sets: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The objects of each set, and then those that only the other has."""
        result = either(sets, others)
        if len(rows := np.flatnonzero((result != others) & (others != EMPTY))):
            halves, objects = self.members(np.stack([sets[rows], others[rows]], axis=1).ravel())
            owners, kept = halves >> 1, halves & 1 == 0
            keys = paired(owners, objects)
            kept[~kept] = ~Index(keys[kept]).has(keys[~kept])
            result[rows] = self.add(owners[kept], objects[kept], len(rows))
        return result


def either(sets: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each set or, if it is empty, the other."""
    return np.where(sets != EMPTY, sets, others)
