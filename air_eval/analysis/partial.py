"""Partial correlations: Pearson's r of what a linear model leaves of both values, clustered by image."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from air_eval.analysis.bootstrap import MIN_IMAGES, TAIL, effective_images
from air_eval.analysis.statistics import as_groups, holm, image_codes

_NEGLIGIBLE = 1e-11
"""This share of a sum of squares may be rounding: scores are stored with seven digits."""


class Adjustment:
    """What is held fixed of some items. It is fitted once, for the values of any number of sources.

    Each of `covariates` has one or more rows, with a finite number for each item. `types` has a code from 0
    for each, and each type gets a mean of its own.
    """

    def __init__(
        self, images: Any, groups: Any = None, *, covariates: Mapping[str, ArrayLike], types: Any = None
    ) -> None:
        image = image_codes(images)[0]
        groups = as_groups(groups, len(image))
        types = np.zeros(len(image), np.intp) if types is None else np.asarray(types, np.intp)
        blocks = {name: np.atleast_2d(np.asarray(rows, np.float64)) for name, rows in covariates.items()}
        self._models = {
            label: _Model(np.flatnonzero(groups.codes == code), image, blocks, types)
            for code, label in enumerate(groups.categories)
        }

    def correlations(self, x: ArrayLike, y: ArrayLike) -> pd.DataFrame:
        """Each group's `n`, partial `r`, its 95% interval `low`, `high`, `p`, `held_fixed` and `p_holm`.

        An item that is alone in its type says nothing, and `n` omits it. `held_fixed` names the covariates
        that vary in the group, and `type` if that does. The values of items in a group must be finite.
        """
        values = np.stack([np.asarray(x, np.float64), np.asarray(y, np.float64)])
        rows = [
            (len(model.items), *model.correlate(values), ", ".join(model.held_fixed))
            for model in self._models.values()
        ]
        labels = pd.Index(list(self._models), dtype=object, name="group")
        table = pd.DataFrame(rows, labels, ["n", "r", "low", "high", "p", "held_fixed"])
        return table.assign(p_holm=holm(table["p"]))


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def _varies(rows: np.ndarray) -> bool:
    return any(np.square(row - row[:1]).sum() > _NEGLIGIBLE * (row @ row) for row in rows)


class _Model:
    """One group's linear model: a mean for each type, and an orthonormal basis of the covariates."""

    def __init__(
        self, items: np.ndarray, images: np.ndarray, covariates: Mapping[str, np.ndarray], types: np.ndarray
    ) -> None:
        of_type = np.bincount(types[items], minlength=1)
        self.items = items = items[of_type[types[items]] > 1]
        self._images, self._types = images[items].astype(np.intp), types[items]
        self._weights = 1 / np.maximum(of_type, 1)
        rows = np.empty((sum(map(len, covariates.values())), len(items)))
        blocks = np.split(rows, np.cumsum(list(map(len, covariates.values()))))
        self.held_fixed = [
            name
            for (name, own), block in zip(covariates.items(), blocks)
            if _varies(own.take(items, 1, block, "clip"))
        ]
        self._within_types(rows)
        self.held_fixed += ["type"] * int(np.count_nonzero(of_type) > 1)
        spreads, directions = np.linalg.eigh(rows @ rows.T)
        is_real = spreads > _NEGLIGIBLE
        self._basis = (directions[:, is_real] / np.sqrt(spreads[is_real])).T @ rows
        self._freedom = len(items) - np.count_nonzero(of_type > 1) - len(self._basis)
        left = 1 - self._weights[self._types] - np.einsum("ij,ij->j", self._basis, self._basis)
        self._freedom_of_item, self._freedom_of_image = left, np.bincount(self._images, left)
        self._cell, keys = pd.factorize(self._images * len(of_type) + self._types)
        self._cell_image, self._cell_type = np.divmod(keys, len(of_type))

    def _within_types(self, rows: np.ndarray) -> np.ndarray:
        """Less each type's mean, and on one scale, so that one tolerance finds all that is collinear."""
        rows /= np.sqrt(np.maximum(_squares(rows), np.finfo(float).tiny))[:, None]
        for row in rows:
            row -= (np.bincount(self._types, row, len(self._weights)) * self._weights)[self._types]
        return rows

    def _fitted_squares(self, u: np.ndarray) -> np.ndarray:
        """For each image, the sum of squares that the model would fit of `u` on it and 0 elsewhere."""
        of_cells = np.bincount(self._cell, u) ** 2 * self._weights[self._cell_type]
        of_covariates = (np.bincount(self._images, u * row) ** 2 for row in self._basis)
        return sum(of_covariates, np.bincount(self._cell_image, of_cells))

    def _for_shared(self, products: np.ndarray, of_images: np.ndarray) -> float:
        """A further factor on the variance: the fit shrinks twice what the items of an image share."""
        left = self._freedom_of_item
        of_items = products - products.sum() * left / self._freedom
        alone, together = of_items @ of_items, of_images @ of_images
        shared = 1 - alone / together if together > alone else 0
        return 1 + shared * (self._freedom / (left @ left) - 1)

    def correlate(self, values: np.ndarray) -> tuple[float, float, float, float]:
        """r, its bounds and p."""
        rows = self._within_types(values.take(self.items, axis=1))
        rows -= (rows @ self._basis.T) @ self._basis
        if self._freedom < 2 or not (_squares(rows) > _NEGLIGIBLE).all():
            return np.nan, np.nan, np.nan, np.nan
        u, v = rows / np.sqrt(_squares(rows))[:, None]
        r, shares = float(np.clip(u @ v, -1, 1)), self._freedom_of_image / self._freedom
        if min(np.count_nonzero(shares > _NEGLIGIBLE), self._freedom + 1) < MIN_IMAGES:
            return r, np.nan, np.nan, np.nan
        uu, vv, uv = (np.bincount(self._images, product) for product in (u * u, v * v, u * v))
        fitted = self._fitted_squares(u)
        leverage = np.divide(fitted, uu, out=np.zeros(len(uu)), where=uu - fitted > _NEGLIGIBLE)
        # The fit shrinks each image's residuals. A test that ignored that would reject too often.
        deviations = np.stack([uv - r * shares, (uu + vv) / 2 - shares])
        deviations *= np.sqrt(self._for_shared(u * v, deviations[0]) / (1 - leverage) / (1 - shares))
        freedom = min(self._freedom, effective_images(self._freedom_of_image[None])[0]) - 1
        return r, *_interval_and_p(r, deviations @ deviations.T, float(freedom))


def _interval_and_p(r: float, covariance: np.ndarray, freedom: float) -> tuple[float, float, float]:
    """r is Σuv over Σ(u² + v²)/2, whose `covariance` is given. The interval is Fieller's for that ratio.

    It holds the values around r that the same t-test would not reject.
    """
    (above, both), (_, below) = covariance
    if above <= _NEGLIGIBLE**2:
        return np.nan, np.nan, np.nan
    t2 = special.stdtrit(freedom, TAIL) ** 2
    # As distances from r, so that a double root at r = ±1 stays real.
    variance = max(above - 2 * r * both + r * r * below, 0)
    roots = np.roots([1 - t2 * below, 2 * t2 * (both - r * below), -t2 * variance])
    ends = r + roots.real[roots.imag == 0]
    p = 2 * special.stdtr(freedom, -abs(r) / np.sqrt(above))
    return ends[ends <= r].max(initial=-1), ends[ends >= r].min(initial=1), p
