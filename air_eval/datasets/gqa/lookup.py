"""Looking up many values at once."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import count, repeat
from typing import TypeVar

import numpy as np

T = TypeVar("T", bound=Hashable)

MISSING = -1


def numbered(values: Iterable[T]) -> tuple[dict[T, int], np.ndarray]:
    """A number for each distinct value, in the order in which they first show, and the values' numbers."""
    number_of: defaultdict[T, int] = defaultdict(count().__next__)
    numbers = np.fromiter(map(number_of.__getitem__, values), np.int32)
    number_of.default_factory = None
    return number_of, numbers


def renumbered(parts: Sequence[tuple[dict[str, int], np.ndarray]]) -> tuple[dict[str, int], np.ndarray]:
    """The same for texts that were `numbered` a part at a time."""
    number_of, _ = numbered(text for own, _ in parts for text in own)
    return number_of, np.concatenate([numbers_in(number_of, own)[numbers] for own, numbers in parts])


def numbers_in(number_of: Mapping[str, int], texts: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(number_of.get, texts, repeat(MISSING)), np.int32)


def paired(owners: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """One number for each pair. It is `MISSING` if the second of the two is."""
    return owners.astype(np.int64) << 32 | numbers


class Pairs:
    """Pairs of numbers, such as a scene's and a name's.

    >>> pairs = Pairs(np.array([4, 2]), np.array([0, 7]))
    >>> pairs.find(np.array([2, 2, 4]), np.array([7, 0, MISSING])).tolist()
    [1, -1, -1]
    """

    def __init__(self, owners: np.ndarray, numbers: np.ndarray) -> None:
        keys = paired(owners, numbers)
        order = np.argsort(keys)
        # The last entry stops a search for a pair beyond all.
        self._keys, self._rows = np.append(keys[order], np.iinfo(np.int64).max), np.append(order, MISSING)

    def find(self, owners: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """The position of each pair, or `MISSING`."""
        keys = paired(owners, numbers)
        places = self._keys.searchsorted(keys)
        return np.where(self._keys[places] == keys, self._rows[places], MISSING)
