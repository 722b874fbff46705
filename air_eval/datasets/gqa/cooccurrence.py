"""Which categories appear together in training scenes: the stand-ins for an absent object."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from air_eval.columns import numbered
from air_eval.datasets.gqa.lookup import renumbered
from air_eval.ragged import offsets_of, owners_of, ranges
from air_eval.steps.plan import lengths

TOP = 20


class NameCounts(NamedTuple):
    """For some scenes, an entry for each name in each scene, in the order in which they first show."""

    names: dict[str, int]
    codes: np.ndarray
    amounts: np.ndarray
    entries_per_scene: np.ndarray

    @classmethod
    def of(cls, scenes: Sequence[Sequence[str]]) -> "NameCounts":
        (names, codes), owners = numbered(chain.from_iterable(scenes)), owners_of(lengths(scenes))
        _, first, amounts = np.unique(owners * len(names) + codes, return_index=True, return_counts=True)
        order = np.argsort(first, kind="stable")
        entries = np.bincount(owners[first], minlength=len(scenes))
        return cls(names, codes[first[order]], amounts[order].astype(np.int32), entries)


class Cooccurrence:
    """count(a, b) sums, over the scenes that hold a `b ≠ a`, the number of `a`s in the scene."""

    def __init__(self, parts: Iterable[NameCounts]) -> None:
        """Take the scenes in the file's order."""
        names, codes, amounts, entries_per_scene = zip(*parts)
        self._code_of, entry_name = renumbered(list(zip(names, codes)))
        self._names = list(self._code_of)
        self._alphabetical = np.argsort(np.argsort(np.array(self._names, object)))
        self._entry_name = entry_name.astype(np.min_scalar_type(len(self._names)))
        self._entry_amount = np.concatenate(amounts)
        self._scene_starts = offsets_of(np.concatenate(entries_per_scene))
        self.scene_count = len(self._scene_starts) - 1

    def __contains__(self, name: str) -> bool:
        return name in self._code_of

    def top(self, name: str, *, latest_first: bool = False) -> list[str]:
        """The `TOP` names seen most with `name`. Ties rank by name, or by how late they were first met."""
        code = self._code_of[name]
        entries = np.flatnonzero(self._entry_name == code)
        scenes = self._scene_starts.searchsorted(entries, "right") - 1
        sizes = self._scene_starts[scenes + 1] - self._scene_starts[scenes]
        partners = self._entry_name[ranges(self._scene_starts[scenes], sizes)]
        counts = np.bincount(partners, np.repeat(self._entry_amount[entries], sizes), len(self._names))
        counts[code] = 0
        met = np.flatnonzero(counts)
        if latest_first:
            seen, first = np.unique(partners, return_index=True)
            ties = -first[seen != code]
        else:
            ties = self._alphabetical[met]
        return [self._names[b] for b in met[np.lexsort((ties, -counts[met]))[:TOP]].tolist()]
