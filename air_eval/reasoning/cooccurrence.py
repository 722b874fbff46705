"""Which categories appear together in training scenes: the stand-ins for an absent object."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count

import numpy as np

from air_eval.ragged import offsets_of, owners_of, ranges

TOP = 20


class Cooccurrence:
    """count(a, b) sums, over the scenes that hold a `b ≠ a`, the number of `a`s in the scene."""

    def __init__(self, scenes: Iterable[Sequence[str]]) -> None:
        """Take the object names of each scene, in the file's order."""
        code_of: defaultdict[str, int] = defaultdict(count().__next__)
        coded = [[code_of[name] for name in names] for names in scenes]
        self.scene_count = len(coded)
        self._code_of = dict(code_of)
        self._names = list(code_of)
        self._alphabetical = np.argsort(np.argsort(np.array(self._names, dtype=object)))

        # One entry for each name in each scene, in the order in which the file first shows them.
        codes = np.fromiter(chain.from_iterable(coded), np.int32)
        scenes_of = owners_of(np.fromiter(map(len, coded), np.int64))
        keys = scenes_of * len(self._names) + codes
        _, first, amounts = np.unique(keys, return_index=True, return_counts=True)
        order = np.argsort(first)
        self._entry_name = codes[first[order]]
        self._entry_scene = scenes_of[first[order]].astype(np.int32)
        self._entry_amount = amounts[order].astype(np.int32)
        self._scene_starts = offsets_of(np.bincount(self._entry_scene, minlength=len(coded)))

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
        ties = self._alphabetical
        if latest_first:
            ties = np.zeros(len(self._names), np.int64)
            met, first = np.unique(partners, return_index=True)
            ties[met] = -first
        return [self._names[b] for b in np.lexsort((ties, -counts))[:TOP] if counts[b]]
