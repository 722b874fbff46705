"""Tests of the mean within strata and of whether it varies between them, where items may share images.

Scores have rare, large values. A small stratum that happens to lack them has a low mean and a low variance
at once, so a plain t-test or Wald test rejects too often. Both tests here raise the variance against that.
Their constants were chosen by simulation; `benchmarks/variation.py` checks them on other populations.
"""

from typing import Any, NamedTuple, TypedDict

import numpy as np
import pandas as pd
from scipy import special

from air_eval.analysis.bootstrap import TAIL, effective_images
from air_eval.analysis.statistics import ROUNDING, clustered_errors, image_sums

MIN_STRATUM_IMAGES = 10
"""On fewer, skewed scores make even this test reject up to twice as often as it should."""
_SKEW_FACTOR = 2
"""A sample that lacks the large values also understates their skew."""
_BORROWED_IMAGES = 10
"""In the test of variation, the strata's common variance counts as so many images of each."""


class Variation(TypedDict):
    """An F-test that `strata` groups have one mean. The other numbers are NaN where there is no test."""

    strata: int
    f: float
    df1: float
    df2: float
    p: float


class _Means(NamedTuple):
    """Of the groups that have enough images, and whose images do not all agree."""

    groups: np.ndarray
    means: np.ndarray
    errors: np.ndarray
    """(groups, images): each image's part in each mean's error."""
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, images: Any, groups: pd.Categorical) -> "_Means":
        _, (counts, sums) = image_sums(values, images, groups, total=False)
        enough = np.flatnonzero(np.count_nonzero(counts, axis=1) >= MIN_STRATUM_IMAGES)
        counts, sums = counts[enough], sums[enough]
        means, errors = sums.sum(axis=1) / counts.sum(axis=1), clustered_errors(counts, sums)
        varies = np.linalg.norm(errors, axis=1) > ROUNDING * np.abs(means)
        return cls(enough[varies], means[varies], errors[varies], counts[varies])

    @property
    def variances(self) -> np.ndarray:
        return np.square(self.errors).sum(axis=1)

    @property
    def slopes(self) -> np.ndarray:
        """How much the variance would grow with the true mean, by the third moment."""
        return _SKEW_FACTOR * (self.errors**3).sum(axis=1) / self.variances

    def variances_at(self, truth: float) -> np.ndarray:
        """Were this the true mean. They are never lowered."""
        return self.variances + np.maximum(self.slopes * (truth - self.means), 0)


def within_strata(values: np.ndarray, images: Any, groups: pd.Categorical) -> pd.DataFrame:
    """The `p` that a mean is 0, and the interval `low`, `high` of the means that this test does not reject.

    It is the clustered t-test, with the variance raised where the tested mean lies towards the longer tail.
    The index holds the codes of the groups that have a test.
    """
    own = _Means.of(values, images, groups)
    freedom = effective_images(own.counts) - 1
    t2 = special.stdtrit(freedom, TAIL) ** 2
    shifts = t2 * np.maximum([-own.slopes, own.slopes], 0) / 2
    below, above = shifts + np.sqrt(shifts**2 + t2 * own.variances)
    p = 2 * special.stdtr(freedom, -np.abs(own.means) / np.sqrt(own.variances_at(0)))
    return pd.DataFrame({"low": own.means - below, "high": own.means + above, "p": p}, own.groups)


def variation(values: np.ndarray, images: Any, groups: pd.Categorical) -> Variation:
    """Wald's test with a covariance clustered by image, on the groups that have a test of their own.

    Each variance is raised as in `within_strata`, or towards the groups' common one if that gives more.
    The statistic is taken as Hotelling's T², with the degrees of freedom that give the covariance its
    variance (after the HTZ test of clubSandwich). For two groups on different images, with one item each
    and nothing to raise, that is Welch's test.
    """
    own = _Means.of(values, images, groups)
    q = len(own.means) - 1
    no_test = Variation(strata=q + 1, f=np.nan, df1=np.nan, df2=np.nan, p=np.nan)
    if q < 1:
        return no_test
    contrasts, covariance = np.diff(np.eye(q + 1), axis=0), own.errors @ own.errors.T
    if np.linalg.matrix_rank(contrasts @ covariance @ contrasts.T, ROUNDING * covariance.max()) < q:
        return no_test
    np.fill_diagonal(covariance, variances := _raised_variances(own))
    freedom = _freedom(variances, own.counts, contrasts)
    if (df2 := freedom - q + 1) <= 0:
        return no_test
    gaps = contrasts @ own.means
    f = gaps @ np.linalg.solve(contrasts @ covariance @ contrasts.T, gaps) * df2 / (freedom * q)
    return Variation(strata=q + 1, f=float(f), df1=q, df2=float(df2), p=float(special.fdtrc(q, df2, f)))


def _raised_variances(own: _Means) -> np.ndarray:
    variances, n, images = own.variances, own.counts.sum(axis=1), effective_images(own.counts)
    common = np.average(variances * n, weights=n) / n
    borrowed = (images * variances + _BORROWED_IMAGES * common) / (images + _BORROWED_IMAGES)
    return np.maximum(own.variances_at(np.average(own.means, weights=1 / variances)), borrowed)


def _freedom(variances: np.ndarray, counts: np.ndarray, contrasts: np.ndarray) -> float:
    # Each image's expected part in each variance, raised for the degree of freedom that the mean takes.
    q, effective = len(contrasts), effective_images(counts)
    parts = counts / counts.sum(axis=1, keepdims=True)
    parts *= (variances * np.sqrt(effective / (effective - 1)))[:, None]
    weights = contrasts.T @ np.linalg.solve(contrasts * variances @ contrasts.T, contrasts)
    noise = np.square(np.diag(weights) @ parts).sum() + (parts * (weights**2 @ parts)).sum()
    return q * (q + 1) / noise
