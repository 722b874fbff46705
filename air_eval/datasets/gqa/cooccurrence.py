"""Which categories appear together in training scenes: the stand-ins for an absent object."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from air_eval.ragged import offsets_of, owners_of, ranges

TOP = 20


class NameCounts(NamedTuple):
    """For some scenes, an entry for each name in each scene, in the order in which they first show."""

    names: list[str]
    codes: np.ndarray
    amounts: np.ndarray
    entries_per_scene: np.ndarray

    @classmethod
    def of(cls, scenes: Sequence[Sequence[str]]) -> "NameCounts":
        code_of: defaultdict[str, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(code_of.__getitem__, chain.from_iterable(scenes)), np.int32)
        owners = owners_of(np.fromiter(map(len, scenes), np.int64))
        _, first, amounts = np.unique(owners * len(code_of) + codes, return_index=True, return_counts=True)
        order = np.argsort(first)
        entries = np.bincount(owners[first], minlength=len(scenes))
        return cls(list(code_of), codes[first[order]], amounts[order].astype(np.int32), entries)


class Cooccurrence:
    """count(a, b) sums, over the scenes that hold a `b ≠ a`, the number of `a`s in the scene."""

    def __init__(self, parts: Iterable[NameCounts]) -> None:
        """Take the scenes in the file's order."""
        parts = list(parts)
        self._names = sorted({name for part in parts for name in part.names})
        self._code_of = {name: code for code, name in enumerate(self._names)}
        self._entry_name = np.concatenate(
            [np.array([self._code_of[name] for name in part.names], np.int32)[part.codes] for part in parts]
        )
        self._entry_amount = np.concatenate([part.amounts for part in parts])
        entries_per_scene = np.concatenate([part.entries_per_scene for part in parts])
        self._entry_scene = owners_of(entries_per_scene).astype(np.int32)
        self._scene_starts = offsets_of(entries_per_scene)
        self.scene_count = len(entries_per_scene)

    def __contains__(self, name: str) -> bool:
        return name in self._code_of

    def top(self, name: str, *, latest_first: bool = False) -> list[str]:
        """The `TOP` names seen most with `name`. Ties rank by name, or by how late they were first met."""
        code = self._code_of[name]
        entries = np.flatnonzero(self._entry_name == code)
        scenes = self._entry_scene[entries]
        lengths = self._scene_starts[scenes + 1] - self._scene_starts[scenes]
        partners = self._entry_name[ranges(self._scene_starts[scenes], lengths)]
        counts = np.bincount(partners, np.repeat(self._entry_amount[entries], lengths), len(self._names))
        counts[code] = 0
        ties = np.arange(len(self._names))
        if latest_first:
            met, first = np.unique(partners, return_index=True)
            ties[met] = -first
        return [self._names[b] for b in np.lexsort((ties, -counts))[:TOP] if counts[b]]
