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


def image_codes(images: Any) -> tuple[np.ndarray, int]:
    """Each item's place among the distinct images in their order, and how many those are."""
    images = np.asarray(images)
    # A study's images are numbered already, and need no hashing.
    if images.dtype.kind == "i" and len(images) and 0 <= images.min() <= images.max() < len(images):
        is_used = np.zeros(images.max() + 1, bool)
        is_used[images] = True
        places = np.cumsum(is_used, dtype=np.int32) - 1
        return images if is_used.all() else places.take(images), int(places[-1]) + 1
    codes, distinct = pd.factorize(images, sort=True)
    return codes, len(distinct)


def sizes(labels: list[Any], counts: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {"n": counts.sum(axis=1).astype(np.int64), "images": np.count_nonzero(counts, axis=1)},
        index=pd.Index(labels, dtype=object, name="group"),
    )


def image_sums(values: ArrayLike, images: Any, groups: Any, total: bool) -> tuple[list[Any], np.ndarray]:
    """The groups' labels, and the (2, groups, images) counts and sums of their values."""
    numbers = np.asarray(values, np.float64)
    (image, width), groups = image_codes(images), as_groups(groups, len(numbers))
    labels, kept = list(groups.categories), np.isfinite(numbers) & (groups.codes >= 0)
    cells = groups.codes[kept].astype(np.intp)
    cells *= width
    cells += image[kept]
    sums = np.array(
        [np.bincount(cells, own, len(labels) * width) for own in (None, numbers[kept])], np.float64
    )
    sums = sums.reshape(2, len(labels), width)
    if total:
        return [*labels, ALL], np.concatenate([sums, sums.sum(axis=1, keepdims=True)], axis=1)
    return labels, sums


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


def _r_and_p(products: np.ndarray) -> tuple[float, float]:
    """Pearson's r and two-sided p, from standardised values. NaN for under three points or no variance."""
    if len(products) < 3:
        return np.nan, np.nan
    r, shape = np.clip(products.mean(), -1, 1), len(products) / 2 - 1
    return float(r), float(np.minimum(2 * special.betainc(shape, shape, (1 - abs(r)) / 2), 1))


def _ranks(values: np.ndarray) -> np.ndarray:
    """From 1. Ties share their mean."""
    order, ranks = np.argsort(values), np.empty(len(values))
    ends = np.flatnonzero(np.diff(values.take(order), append=np.inf)) + 1
    ties = np.diff(ends, prepend=0)
    ranks[order] = np.repeat(ends - (ties - 1) / 2, ties)
    return ranks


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
    (image, width), groups = image_codes(images), as_groups(groups, len(first))
    labels, known = list(groups.categories), np.isfinite(first) & np.isfinite(second)
    usual, sums = np.empty((len(labels), 2)), np.empty((7, len(labels), width))
    for group in range(len(labels)):
        members = np.flatnonzero(known & (groups.codes == group))
        a, b, own = first.take(members), second.take(members), image.take(members).astype(np.intp)
        # Standardised, the sums of squares keep their digits whatever the values' offset.
        u, v = _standardise(a), _standardise(b)
        usual[group] = _r_and_p(products := u * v)
        of_ranks = _standardise(_ranks(a)) * _standardise(_ranks(b))
        sums[:, group] = [
            np.bincount(own, term, width) for term in (None, u, v, u * u, v * v, products, of_ranks)
        ]
    sums, rank_sums, counts, (r, p_independent) = sums[:-1], sums[-1], sums[0], usual.T
    low, high = expanded_percentiles(_r_from_totals(*resample_totals(sums, seed)), counts)
    rho = np.where(np.isnan(r), np.nan, ratio(rank_sums.sum(axis=1), counts.sum(axis=1)).clip(-1, 1))

    tested = np.isfinite(low)
    effective = effective_images(counts[tested])
    # For r on few, uneven images, their number rejects too often and their effective number too seldom.
    between = (np.count_nonzero(counts[tested], axis=1) + effective) / 2
    p, rho_p = np.full((2, len(r)), np.nan)
    p[tested] = clustered_p(counts[tested], sums[-1][tested], between)
    rho_p[tested] = clustered_p(counts[tested], rank_sums[tested], effective)
    return sizes(labels, counts).assign(
        r=r, p=p, low=low, high=high, p_holm=holm(p), rho=rho, rho_p=rho_p, p_independent=p_independent
    )


def _r_from_totals(
    n: np.ndarray, u: np.ndarray, v: np.ndarray, uu: np.ndarray, vv: np.ndarray, uv: np.ndarray
) -> np.ndarray:
    spread_u, spread_v = n * uu - u * u, n * vv - v * v
    varies = (spread_u > ROUNDING * n * uu) & (spread_v > ROUNDING * n * vv)
    return np.clip(ratio(n * uv - u * v, np.sqrt(np.where(varies, spread_u * spread_v, 0))), -1, 1)
