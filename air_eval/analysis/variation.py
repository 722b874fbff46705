"""Whether a mean varies between groups whose items may share images."""

from typing import Any, TypedDict

import numpy as np
import pandas as pd
from scipy import special

from air_eval.analysis.bootstrap import MIN_IMAGES, effective_images

_ROUNDING = 1e-12


class Variation(TypedDict):
    """An F-test that `strata` groups have one mean. The other numbers are NaN where there is no test."""

    strata: int
    f: float
    df1: float
    df2: float
    p: float


def variation(values: np.ndarray, images: Any, groups: pd.Categorical) -> Variation:
    """Wald's test with a covariance clustered by image, on the groups that have a t-test of their own.

    The covariance is corrected for leverage, and the statistic is taken as Hotelling's T², with the degrees
    of freedom that give the covariance its variance (after the HTZ test of clubSandwich). For two groups on
    different images, with one item each, that is Welch's test.
    """
    kept = np.isfinite(values) & (groups.codes >= 0)
    image, distinct = pd.factorize(np.asarray(images)[kept])
    shape = len(groups.categories), len(distinct)
    cells = groups.codes[kept].astype(np.intp) * shape[1] + image
    counts, sums = (
        np.bincount(cells, own, shape[0] * shape[1]).reshape(shape) for own in (None, values[kept])
    )
    has_images = np.count_nonzero(counts, axis=1) >= MIN_IMAGES
    counts, sums = counts[has_images], sums[has_images]
    n = counts.sum(axis=1, keepdims=True)
    means = sums.sum(axis=1, keepdims=True) / n
    errors = (sums - counts * means) / np.sqrt(1 - counts / n) / n
    varies = np.linalg.norm(errors, axis=1) > _ROUNDING * np.abs(means[:, 0])
    return _hotelling(means[varies, 0], errors[varies], counts[varies])


def _hotelling(means: np.ndarray, errors: np.ndarray, counts: np.ndarray) -> Variation:
    """`errors` and `counts` are (groups, images): each image's part in each mean's error, and its items."""
    q, no_test = len(means) - 1, Variation(strata=len(means), f=np.nan, df1=np.nan, df2=np.nan, p=np.nan)
    if q < 1:
        return no_test
    contrasts, covariance = np.diff(np.eye(q + 1), axis=0), errors @ errors.T
    gaps, spread = contrasts @ means, contrasts @ covariance @ contrasts.T
    if np.linalg.matrix_rank(spread, _ROUNDING * covariance.max()) < q:
        return no_test
    # Each image's expected part in each variance, raised for the degree of freedom that the mean takes.
    variances, effective = np.diag(covariance), effective_images(counts)
    parts = counts / counts.sum(axis=1, keepdims=True)
    parts *= (variances * np.sqrt(effective / (effective - 1)))[:, None]
    weights = contrasts.T @ np.linalg.solve(contrasts * variances @ contrasts.T, contrasts)
    noise = np.square(np.diag(weights) @ parts).sum() + (parts * (weights**2 @ parts)).sum()
    freedom = q * (q + 1) / noise
    if (df2 := freedom - q + 1) <= 0:
        return no_test
    f = gaps @ np.linalg.solve(spread, gaps) * df2 / (freedom * q)
    return Variation(strata=q + 1, f=float(f), df1=q, df2=float(df2), p=float(special.fdtrc(q, df2, f)))
