"""Looking up many values at once."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat

import numpy as np

from air_eval.columns import numbered

MISSING = -1


def renumbered(parts: Sequence[tuple[dict[str, int], np.ndarray]]) -> tuple[dict[str, int], np.ndarray]:
    """The same for texts that were `numbered` a part at a time."""
    number_of, _ = numbered(text for own, _ in parts for text in own)
    return number_of, np.concatenate([numbers_in(number_of, own)[numbers] for own, numbers in parts])


def numbers_in(number_of: Mapping[str, int], texts: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(number_of.get, texts, repeat(MISSING)), np.int32)


def paired(owners: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """One number for each pair. It is `MISSING` if the second of the two is."""
    return owners.astype(np.int64) << 32 | numbers


def hashes(texts: Iterable[str]) -> np.ndarray:
    """64 bits that stand for each text, where a dictionary would be too large for the processor's cache."""
    return np.fromiter(map(hash, texts), np.int64)


class Index:
    """Finds numbers in an array.

    >>> Index(np.array([40, 27])).find(np.array([27, 20, MISSING])).tolist()
    [1, -1, -1]
    """

    def __init__(self, keys: np.ndarray) -> None:
        order = np.argsort(keys)
        # The last entry stops a search for a key beyond all.
        self._keys, self._rows = np.append(keys[order], np.iinfo(np.int64).max), np.append(order, MISSING)

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The position of each, or `MISSING`."""
        places = self._keys.searchsorted(keys)
        return np.where(self._keys[places] == keys, self._rows[places], MISSING)

    def has(self, keys: np.ndarray) -> np.ndarray:
        return self._keys[self._keys.searchsorted(keys)] == keys
