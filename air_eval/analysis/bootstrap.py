"""The image-level bootstrap: every resample of every statistic is one product with per-image sums."""

from functools import lru_cache

import numpy as np
from scipy import special

RESAMPLES = 1000
MIN_IMAGES = 5
"""With fewer, even the widest interval that resampling can give covers well under 95%."""

TAIL = 0.025
_BLOCK_CELLS = 1 << 19
"""So many draws, as floats, stay in the processor's cache."""


@lru_cache(maxsize=3)
def _draws(n_images: int, seed: int) -> np.ndarray:
    """(RESAMPLES, n_images): how often each resample holds each image."""
    rng = np.random.default_rng(seed)
    counts = np.empty((RESAMPLES, n_images), np.uint8)
    for resample in counts:
        resample[:] = np.bincount(rng.integers(n_images, size=n_images), minlength=n_images)
    return counts


def resample_totals(sums: np.ndarray, seed: int) -> np.ndarray:
    """Turn (..., images) per-image sums into the (..., RESAMPLES) totals of each resample of the images."""
    *shape, n_images = sums.shape
    flat = sums.reshape(int(np.prod(shape)), n_images)
    draws = _draws(n_images, seed)
    totals = np.zeros((len(flat), RESAMPLES))
    width = _BLOCK_CELLS // RESAMPLES
    for start in range(0, n_images, width):
        block = slice(start, start + width)
        totals += flat[:, block] @ draws[:, block].astype(np.float64).T
    return totals.reshape(*shape, RESAMPLES)


def effective_images(counts: np.ndarray) -> np.ndarray:
    """Kish's effective number of images, from (groups, images) counts: fewer when a few hold most values."""
    return counts.sum(axis=1) ** 2 / np.maximum((counts**2).sum(axis=1), 1)


def expanded_percentiles(estimates: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's interval from its (groups, RESAMPLES) estimates; none if over a tail's worth are NaN.

    That is so where r rests on one or two wrong answers: the resamples that hold them all hold the
    same ones, and would make r look certain.

    Plain percentiles are too narrow for few images. These are widened to what Student's t would
    give (Hesterberg's expanded percentile interval); for many images they are the 2.5th and 97.5th.
    """
    bounds = np.full((len(estimates), 2), np.nan)
    sizes = effective_images(counts)
    for group in np.flatnonzero(np.count_nonzero(counts, axis=1) >= MIN_IMAGES):
        defined, n = estimates[group][np.isfinite(estimates[group])], sizes[group]
        if len(defined) >= (1 - TAIL) * RESAMPLES:
            tail = special.ndtr(np.sqrt(n / (n - 1)) * special.stdtrit(n - 1, TAIL))
            bounds[group] = np.quantile(defined, [tail, 1 - tail], method="weibull")
    return bounds[:, 0], bounds[:, 1]
