"""How many images the paired test needs, from the spread of a pilot's differences."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from air_eval.analysis.bootstrap import MIN_IMAGES, TAIL, effective_images
from air_eval.analysis.statistics import ROUNDING, clustered_errors, image_sums, sizes
from air_eval.errors import AirError

_MOST_IMAGES = 10**15
_SURELY = 0.99
"""The least chance that a study holds a rare group on enough images to be tested at all."""


@dataclass(frozen=True)
class _Design:
    """A test of one group, in studies of any number of images like the pilot's."""

    power: float
    alpha: float
    share: float
    """Of the images, those that hold the group."""
    effective_share: float

    def detectable(self, spread: float, images: int) -> float:
        """The least difference found with the power, where the standard error is `spread` / √`images`.

        It uses the normal approximation of the noncentral t.
        """
        freedom = max(images * self.effective_share - 1, 1)
        t = -special.stdtrit(freedom, self.alpha / 2)
        errors = t * (1 - 1 / (4 * freedom)) + special.ndtri(self.power) * math.sqrt(
            1 + t * t / (2 * freedom)
        )
        return errors * spread / math.sqrt(images)

    def needed(self, spread: float, difference: float) -> int:
        def suffice(images: int) -> bool:
            is_tested = special.betainc(MIN_IMAGES, images - MIN_IMAGES + 1, self.share) >= _SURELY
            return is_tested and self.detectable(spread, images) <= difference

        if not suffice(_MOST_IMAGES):
            raise AirError(
                f"No study could detect a difference of {difference:g}. Give a larger `difference=`."
            )
        return MIN_IMAGES + bisect_left(range(MIN_IMAGES, _MOST_IMAGES), True, key=suffice)


def _variance_bounds(squares: np.ndarray, counts: np.ndarray, effective: float) -> np.ndarray:
    """The 95% interval of a variance as factors of it, from each image's part in it and count of values.

    The chi-square interval holds only for normal values. Its degrees of freedom are lowered to match the
    standard error that the images show, and that error's own uncertainty widens it as Student's t would.
    """
    influence = squares / squares.sum() - 2 * counts / counts.sum() + 1 / len(counts)
    freedom = 2 / max(influence @ influence, 2 / (effective - 1))
    tail = special.ndtr(special.stdtrit(max(freedom, 2), TAIL))
    return freedom / special.chdtri(freedom, [tail, 1 - tail])


def images_needed(
    gaps: ArrayLike,
    images: Any,
    groups: Any = None,
    *,
    difference: float,
    power: float = 0.8,
    alpha: float = 0.05,
    total: bool = False,
) -> pd.DataFrame:
    """For `paired_differences` to find a true `difference` in each group, given a pilot's `gaps`.

    A group has `n` gaps on so many `images`, with the mean `observed`. `detectable` is the least difference
    that the pilot has the power for. `needed` counts images like all those given, whether or not they hold
    the group, and `needed_low`, `needed_high` are its 95% interval. There is none on under five images, or
    where all agree.
    """
    labels, (counts, sums) = image_sums(gaps, images, groups, total)
    table, n_images = sizes(labels, counts), counts.shape[1]
    observed = pd.Series(sums.sum(axis=1), table.index) / table["n"]
    detectable, needed = np.full(len(table), np.nan), np.full((len(table), 3), np.nan)
    tested = np.flatnonzero(table["images"] >= MIN_IMAGES)
    parts, effective = clustered_errors(counts[tested], sums[tested]) ** 2, effective_images(counts[tested])
    for group, squares, kish in zip(tested, parts, effective):
        spread = math.sqrt(n_images * squares.sum())
        if spread > ROUNDING * abs(observed.iloc[group]):
            design = _Design(power, alpha, np.count_nonzero(counts[group]) / n_images, kish / n_images)
            spreads = spread * np.sqrt([1, *_variance_bounds(squares, counts[group], kish)])
            detectable[group] = design.detectable(spread, n_images)
            needed[group] = [design.needed(own, abs(difference)) for own in spreads]
    whole = pd.DataFrame(needed, table.index, ["needed", "needed_low", "needed_high"]).astype("Int64")
    return table.assign(observed=observed, detectable=detectable).join(whole)
