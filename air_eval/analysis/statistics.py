"""Means, paired differences and correlations, with intervals that resample whole images.

Each function takes one value per item, the item's image, and optionally its group: anything that
`pandas.Categorical` takes. It returns a row per category, empty ones included. NaN values are left out.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from air_eval.analysis.bootstrap import MIN_IMAGES, effective_images, expanded_percentiles, resample_totals
from air_eval.attention.field import ratio

ALL = "all"
"""The name of the group that holds every item."""

ROUNDING = 1e-12
"""A spread below this share of the values' size is rounding error."""


def as_groups(groups: Any, n_items: int) -> pd.Categorical:
    """With no groups, every item is in `all`."""
    if groups is None:
        return pd.Categorical.from_codes(np.zeros(n_items, np.int8), [ALL])
    return pd.Categorical(groups)


class _Cells:
    """The items that have a value, each placed in a cell of a (groups, images) table."""

    def __init__(self, images: Any, groups: Any, has_value: np.ndarray) -> None:
        image, distinct = pd.factorize(np.asarray(images), sort=True)
        groups = as_groups(groups, len(image))
        self.labels = list(groups.categories)
        self.kept = has_value & (groups.codes >= 0)
        self.group = groups.codes[self.kept].astype(np.intp)
        self._shape = (len(self.labels), len(distinct))
        self._cell = self.group * len(distinct) + image[self.kept]

    def sums(self, values: np.ndarray | None = None) -> np.ndarray:
        """Per-cell sums of the kept items' values, or their counts."""
        totals = np.bincount(self._cell, values, minlength=self._shape[0] * self._shape[1])
        return totals.reshape(self._shape).astype(np.float64, copy=False)


def sizes(labels: list[Any], counts: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {"n": counts.sum(axis=1).astype(np.int64), "images": np.count_nonzero(counts, axis=1)},
        index=pd.Index(labels, dtype=object, name="group"),
    )


def image_sums(values: ArrayLike, images: Any, groups: Any, total: bool) -> tuple[list[Any], np.ndarray]:
    """The groups' labels, and the (2, groups, images) counts and sums of their values."""
    numbers = np.asarray(values, np.float64)
    cells = _Cells(images, groups, np.isfinite(numbers))
    sums = np.stack([cells.sums(), cells.sums(numbers[cells.kept])])
    if total:
        return [*cells.labels, ALL], np.concatenate([sums, sums.sum(axis=1, keepdims=True)], axis=1)
    return cells.labels, sums


def _means(
    values: ArrayLike, images: Any, groups: Any, total: bool, seed: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """The table of means, and the (2, groups, images) counts and sums behind it."""
    labels, sums = image_sums(values, images, groups, total)
    counts, totals = resample_totals(sums, seed)
    low, high = expanded_percentiles(ratio(totals, counts), sums[0])
    mean = ratio(sums[1].sum(axis=1), sums[0].sum(axis=1))
    unanimous = high - low <= ROUNDING * np.abs(mean)
    low[unanimous] = high[unanimous] = np.nan
    return sizes(labels, sums[0]).assign(mean=mean, low=low, high=high), sums


def mean_intervals(
    values: ArrayLike, images: Any, groups: Any = None, *, total: bool = False, seed: int = 0
) -> pd.DataFrame:
    """Each group's `n`, `images`, `mean` and 95% interval `low`, `high`; `total` adds the row `all`.

    There is no interval for under five images, nor where all images agree: resampling six right
    answers would claim an accuracy of exactly 1.
    """
    return _means(values, images, groups, total, seed)[0]


def paired_differences(
    first: ArrayLike,
    second: ArrayLike,
    images: Any,
    groups: Any = None,
    *,
    total: bool = False,
    seed: int = 0,
) -> pd.DataFrame:
    """Each group's `n`, `images`, mean `difference` (first − second), its `low`, `high` and two-sided `p`.

    p is from a t-test whose standard error is clustered by image. With one item an image it is
    the ordinary paired t-test. Where there is no interval there is no p, unless nothing differs at all.
    """
    gaps = np.asarray(first, np.float64) - np.asarray(second, np.float64)
    table, (counts, sums) = _means(gaps, images, groups, total, seed)
    tested = table["low"].notna().to_numpy()
    p = np.where((table["images"] >= MIN_IMAGES) & ~sums.any(axis=1), 1, np.nan)
    p[tested] = clustered_p(counts[tested], sums[tested], effective_images(counts[tested]))
    return table.rename(columns={"mean": "difference"}).assign(p=p)


def clustered_errors(counts: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Each image's part in the error of each group's mean. Their squares sum to its variance."""
    n = counts.sum(axis=1, keepdims=True)
    mean = sums.sum(axis=1, keepdims=True) / n
    # Dividing by 1 − leverage undoes the shrinking of each image's residual towards the mean.
    return (sums - counts * mean) / np.sqrt(1 - counts / n) / n


def clustered_p(counts: np.ndarray, sums: np.ndarray, images: np.ndarray) -> np.ndarray:
    """The t-test that each group's mean is 0, from (groups, images) sums, as on so many `images`."""
    mean, error = (
        sums.sum(axis=1) / counts.sum(axis=1),
        np.linalg.norm(clustered_errors(counts, sums), axis=1),
    )
    return 2 * special.stdtr(images - 1, -ratio(np.abs(mean), error))


def _standardise(values: np.ndarray) -> np.ndarray:
    """Values with mean 0 and variance 1; all NaN where no correlation is defined."""
    if len(values) < 3 or np.ptp(values) <= ROUNDING * np.abs(values).max():
        return np.full(len(values), np.nan)
    centred = values - values.mean()
    return centred / np.sqrt(np.mean(centred**2))


def pearson(x: ArrayLike, y: ArrayLike) -> tuple[float, float]:
    """Pearson's r and its two-sided p. Both are NaN for under three points or no variance."""
    products = _standardise(np.asarray(x, np.float64)) * _standardise(np.asarray(y, np.float64))
    if len(products) < 3:
        return np.nan, np.nan
    r, shape = np.clip(products.mean(), -1, 1), len(products) / 2 - 1
    return float(r), float(np.minimum(2 * special.betainc(shape, shape, (1 - abs(r)) / 2), 1))


def _ranks(values: ArrayLike) -> np.ndarray:
    _, position, ties = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(ties) - (ties - 1) / 2)[position]


def holm(p_values: ArrayLike) -> np.ndarray:
    """Holm's step-down adjustment. NaN stays NaN and counts as no test."""
    p = np.asarray(p_values, np.float64)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def correlations(
    x: ArrayLike, y: ArrayLike, images: Any, groups: Any = None, *, seed: int = 0
) -> pd.DataFrame:
    """Each group's `n`, `images`, Pearson's `r`, `p`, `low`, `high`, `p_holm`, and Spearman's `rho`, `rho_p`.

    r is the mean product of the standardised values, so p is a t-test of that mean, clustered by image.
    Where there is no interval there is no p. `p_holm` is adjusted over the groups. `p_independent` is
    Pearson's usual p, which holds only if the items on an image are independent.
    """
    first, second = np.asarray(x, np.float64), np.asarray(y, np.float64)
    cells = _Cells(images, groups, np.isfinite(first) & np.isfinite(second))
    u, v = first[cells.kept], second[cells.kept]
    usual, of_ranks = np.empty((len(cells.labels), 2)), np.empty(len(u))
    for group in range(len(usual)):
        members = np.flatnonzero(cells.group == group)
        a, b = u[members], v[members]
        usual[group] = pearson(a, b)
        of_ranks[members] = _standardise(_ranks(a)) * _standardise(_ranks(b))
        # Standardised, the sums of squares below keep their digits whatever the values' offset.
        u[members], v[members] = _standardise(a), _standardise(b)
    sums = np.stack([cells.sums(term) for term in (None, u, v, u * u, v * v, u * v)])
    counts, rank_sums, (r, p_independent) = sums[0], cells.sums(of_ranks), usual.T
    low, high = expanded_percentiles(_r_from_totals(*resample_totals(sums, seed)), counts)
    rho = np.where(np.isnan(r), np.nan, ratio(rank_sums.sum(axis=1), counts.sum(axis=1)).clip(-1, 1))

    tested = np.isfinite(low)
    effective = effective_images(counts[tested])
    # For r on few, uneven images, their number rejects too often and their effective number too seldom.
    between = (np.count_nonzero(counts[tested], axis=1) + effective) / 2
    p, rho_p = np.full((2, len(r)), np.nan)
    p[tested] = clustered_p(counts[tested], sums[-1][tested], between)
    rho_p[tested] = clustered_p(counts[tested], rank_sums[tested], effective)
    return sizes(cells.labels, counts).assign(
        r=r, p=p, low=low, high=high, p_holm=holm(p), rho=rho, rho_p=rho_p, p_independent=p_independent
    )


def _r_from_totals(
    n: np.ndarray, u: np.ndarray, v: np.ndarray, uu: np.ndarray, vv: np.ndarray, uv: np.ndarray
) -> np.ndarray:
    spread_u, spread_v = n * uu - u * u, n * vv - v * v
    varies = (spread_u > ROUNDING * n * uu) & (spread_v > ROUNDING * n * vv)
    return np.clip(ratio(n * uv - u * v, np.sqrt(np.where(varies, spread_u * spread_v, 0))), -1, 1)
