"""Paired tests among many sources. They need only per-image sums, and so no resampling."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from air_eval.analysis.bootstrap import MIN_IMAGES, effective_images
from air_eval.analysis.statistics import clustered_p, holm
from air_eval.attention.field import ratio

SIGNIFICANCE = 0.05
_ROUNDING = 1e-9
"""Scores of equal maps may differ by so much."""


class PairedTests:
    """Each source has a value or NaN for each item. Results have an entry for each group of items.

    `total` adds one for all items. p is that of `statistics.paired_differences`.
    """

    def __init__(
        self,
        values: Sequence[np.ndarray],
        images: np.ndarray,
        groups: pd.Categorical | None = None,
        *,
        total: bool = False,
    ) -> None:
        image, distinct = pd.factorize(images)
        self._values, self._total = values, total
        self._shape = 1 if groups is None else len(groups.categories), len(distinct)
        self._cell = image if groups is None else groups.codes.astype(np.intp) * len(distinct) + image
        self._known = [np.packbits(np.isfinite(own)).tobytes() for own in values]
        self._own = [self._sums(own) for own in values]

    def _sums(self, values: np.ndarray) -> np.ndarray:
        """(2, groups, images) counts and sums."""
        known, size = np.isfinite(values), self._shape[0] * self._shape[1]
        cells = self._cell[known]
        both = [np.bincount(cells, weights, size) for weights in (None, values[known])]
        sums = np.array(both, float).reshape(2, *self._shape)
        return np.concatenate([sums, sums.sum(axis=1, keepdims=True)], axis=1) if self._total else sums

    def test(self, first: int, second: int, *, by_sign: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The mean difference of two sources on the items that both have, and its p; NaN for no test.

        A difference that is the same on all images has no t-test. `by_sign` gives it the sign test's p.
        """
        if self._known[first] == self._known[second]:
            counts, sums = self._own[first][0], self._own[first][1] - self._own[second][1]
        else:
            counts, sums = self._sums(self._values[first] - self._values[second])
        mean = ratio(sums.sum(axis=1), counts.sum(axis=1))
        enough = (images := np.count_nonzero(counts, axis=1)) >= MIN_IMAGES
        tested = enough & (np.abs(sums - counts * mean[:, None]) > _ROUNDING).any(axis=1)
        unanimous = np.where(enough & by_sign, 2.0 ** (1 - images), np.nan)
        p = np.where(enough & (np.abs(mean) <= _ROUNDING), 1, unanimous)
        p[tested] = clustered_p(counts[tested], sums[tested], effective_images(counts[tested]))
        return mean, p

    def unbeaten(self) -> np.ndarray:
        """(sources, groups): the highest mean, and every source that it does not beat significantly.

        The best is picked after looking, so Holm's correction is over all pairs of a group.
        Where the best can be tested against nobody, nobody is marked.
        """
        means = np.array([ratio(sums.sum(axis=1), counts.sum(axis=1)) for counts, sums in self._own])
        marked = np.zeros(means.shape, bool)
        if not (pairs := list(combinations(range(len(means)), 2))):
            return marked
        gaps, p = np.array([self.test(*pair, by_sign=True) for pair in pairs]).transpose(1, 2, 0)
        first, second = np.array(pairs).T
        for group in np.flatnonzero(np.isfinite(p).any(axis=1)):
            best = np.nanargmax(means[:, group])
            involved = (first == best) | (second == best)
            if np.isfinite(p[group, involved]).any():
                lead = np.where(first == best, gaps[group], -gaps[group])
                wins = involved & (lead > 0) & (holm(p[group]) < SIGNIFICANCE)
                marked[:, group] = np.isfinite(means[:, group])
                marked[(first + second - best)[wins], group] = False
        return marked
