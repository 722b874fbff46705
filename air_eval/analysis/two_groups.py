"""How two groups of items differ, with intervals that resample whole images.

Each function takes one value per item, the item's image, and whether it is of the first group. An image may
hold items of both. NaN values are left out.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from air_eval.analysis.bootstrap import MIN_IMAGES, effective_images, expanded_percentiles, resample_totals
from air_eval.attention.field import ratio


class Difference(NamedTuple):
    n_first: int
    n_second: int
    images: int
    first: float
    second: float
    difference: float
    low: float
    high: float
    p: float


class Auroc(NamedTuple):
    n_first: int
    n_second: int
    images: int
    auroc: float
    low: float
    high: float


class _Items:
    def __init__(self, values: ArrayLike, is_first: ArrayLike, images: Any) -> None:
        numbers = np.asarray(values, np.float64)
        self.kept = np.isfinite(numbers)
        self.values, self.is_first = numbers[self.kept], np.asarray(is_first, bool)[self.kept]
        self._image, distinct = pd.factorize(np.asarray(images)[self.kept], sort=True)
        self._images = len(distinct)

    def sums(self, values: np.ndarray | None = None) -> np.ndarray:
        """(2, images): each group's sums of some values, or its counts."""
        cells = ~self.is_first * self._images + self._image
        return np.bincount(cells, values, 2 * self._images).reshape(2, self._images).astype(np.float64)

    @property
    def sizes(self) -> tuple[int, int, int]:
        return int(self.is_first.sum()), int((~self.is_first).sum()), self._images


def _are_enough(counts: np.ndarray) -> bool:
    return bool(np.count_nonzero(counts, axis=1).min() >= MIN_IMAGES)


def _interval(estimates: np.ndarray, counts: np.ndarray) -> tuple[float, float]:
    """It is widened for the group that has fewer images."""
    low, high = expanded_percentiles(estimates[None], counts[[effective_images(counts).argmin()]])
    return low.item(), high.item()


def mean_difference(values: ArrayLike, is_first: ArrayLike, images: Any, *, seed: int = 0) -> Difference:
    """The first group's mean minus the second's, with its 95% interval and two-sided p.

    p is from a t-test whose standard error is clustered by image. With one item an image it is Welch's test.
    There is neither unless each group is on five images, and the images of one differ.
    """
    items = _Items(values, is_first, images)
    counts, sums = items.sums(), items.sums(items.values)
    n = counts.sum(axis=1, keepdims=True)
    means = ratio(sums.sum(axis=1, keepdims=True), n)
    (first, second), low, high, p = means[:, 0].tolist(), np.nan, np.nan, np.nan
    if _are_enough(counts):
        # Dividing by 1 − leverage undoes the shrinking of each image's residual towards the mean.
        residuals = (sums - counts * means) / n / np.sqrt(1 - counts / n)
        error, variances = np.linalg.norm(residuals[0] - residuals[1]), (residuals**2).sum(axis=1)
        if error > 1e-12 * np.abs(means).max():
            resampled = ratio(*resample_totals(np.stack([sums, counts]), seed))
            low, high = _interval(resampled[0] - resampled[1], counts)
            freedom = variances.sum() ** 2 / (variances**2 / (effective_images(counts) - 1)).sum()
            p = float(2 * special.stdtr(freedom, -abs(first - second) / error))
    return Difference(*items.sizes, first, second, first - second, low, high, p)


def auroc(
    values: ArrayLike, is_first: ArrayLike, images: Any, strata: ArrayLike | None = None, *, seed: int = 0
) -> Auroc:
    """The share of pairs in which the first group's item has the higher value, a tie counting as half.

    With `strata`, only items of one stratum are paired. There is no 95% interval unless each group has paired
    items on five images, nor where all pairs agree.
    """
    items = _Items(values, is_first, images)
    stratum = np.zeros(len(items.values)) if strata is None else np.asarray(strata)[items.kept]
    wins, pairs = np.zeros((2, len(items.values)))
    for label in np.unique(stratum):
        first, second = (
            np.flatnonzero((stratum == label) & own) for own in (items.is_first, ~items.is_first)
        )
        wins[first] = _count_below(items.values[first], items.values[second])
        wins[second] = len(first) - _count_below(items.values[second], items.values[first])
        pairs[first], pairs[second] = len(second), len(first)
    area = float(wins.sum() / pairs.sum()) if pairs.any() else np.nan
    counts, low, high = items.sums(pairs > 0), np.nan, np.nan
    if _are_enough(counts):
        # What each image adds to the area, as by DeLong et al. (1988), so that no resample is ranked again.
        shifts = items.sums(wins - area * pairs).sum(axis=0) / (pairs.sum() / 2)
        if np.abs(shifts).max() > 1e-12:
            odds = special.logit(area) + resample_totals(shifts, seed) / (area * (1 - area))
            low, high = _interval(special.expit(odds), counts)
    return Auroc(*items.sizes, area, low, high)


def _count_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = np.sort(others)
    return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / 2
