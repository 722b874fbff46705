"""Partial correlations: Pearson's r of what a linear model leaves of both values, clustered by image."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from air_eval.analysis.bootstrap import MIN_IMAGES, TAIL, effective_images
from air_eval.analysis.statistics import as_groups, holm

_NEGLIGIBLE = 1e-11
"""This share of a sum of squares may be rounding: scores are stored with seven digits."""
_COLUMNS = {"n": 0, "r": np.nan, "low": np.nan, "high": np.nan, "p": np.nan, "held_fixed": ""}


def partial_correlations(
    x: ArrayLike,
    y: ArrayLike,
    images: Any,
    groups: Any = None,
    *,
    covariates: Mapping[str, ArrayLike],
    types: ArrayLike | None = None,
) -> pd.DataFrame:
    """Each group's `n`, partial `r`, its 95% interval `low`, `high`, `p`, `held_fixed` and `p_holm`.

    Each of `covariates` has one or more rows with a finite number for each item. `types` has a code from 0
    for each, and each type gets a mean of its own. So an item alone in its type says nothing, and `n`
    omits it. `held_fixed` names the covariates that vary in the group, and `type` if that does.
    """
    values = np.stack([np.asarray(x, np.float64), np.asarray(y, np.float64)])
    image = pd.factorize(np.asarray(images))[0]
    groups = as_groups(groups, len(image))
    codes = np.where(np.isfinite(values).all(axis=0), groups.codes, -1)
    kinds = np.zeros(len(image), np.intp) if types is None else np.asarray(types, np.intp)
    blocks = {name: np.atleast_2d(np.asarray(rows, np.float64)) for name, rows in covariates.items()}
    rows = []
    for group in range(len(groups.categories)):
        members = np.flatnonzero(codes == group)
        of_type = np.bincount(kinds[members])
        members = members[of_type[kinds[members]] > 1]
        own = {name: block.take(members, axis=1) for name, block in blocks.items()}
        row = (
            _partial(values.take(members, axis=1), own, kinds[members], image[members])
            if len(members)
            else {}
        )
        held = [name for name, block in own.items() if len(members) and _varies(block)]
        held += ["type"] * int(np.count_nonzero(of_type) > 1)
        rows.append(_COLUMNS | row | {"n": len(members), "held_fixed": ", ".join(held)})
    labels = pd.Index(list(groups.categories), dtype=object, name="group")
    table = pd.DataFrame(rows, labels, list(_COLUMNS))
    return table.assign(p_holm=holm(table["p"]))


def _squares(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def _varies(rows: np.ndarray) -> bool:
    return bool((_squares(rows - rows.mean(axis=1, keepdims=True)) > _NEGLIGIBLE * _squares(rows)).any())


def _partial(
    values: np.ndarray, covariates: Mapping[str, np.ndarray], types: np.ndarray, images: np.ndarray
) -> dict[str, float]:
    rows, of_type = np.concatenate([values, *covariates.values()]), np.bincount(types)
    weights = 1 / np.maximum(of_type, 1)
    # On one scale, a single tolerance finds all that is constant or collinear.
    rows /= np.sqrt(np.maximum(_squares(rows), np.finfo(float).tiny))[:, None]
    for row in rows:
        row -= (np.bincount(types, row) * weights)[types]
    spreads, directions = np.linalg.eigh(rows[2:] @ rows[2:].T)
    is_real = spreads > _NEGLIGIBLE
    basis = (directions[:, is_real] / np.sqrt(spreads[is_real])).T @ rows[2:]
    residuals = rows[:2] - (rows[:2] @ basis.T) @ basis
    freedom = len(types) - np.count_nonzero(of_type) - len(basis) - 1
    if freedom < 1 or (_squares(residuals) <= _NEGLIGIBLE).any():
        return {}
    u, v = residuals / np.sqrt(_squares(residuals))[:, None]
    r = float(np.clip(u @ v, -1, 1))

    # An image's share of the degrees of freedom that the model leaves.
    shares = np.bincount(images, 1 - weights[types] - np.einsum("ij,ij->j", basis, basis)) / (freedom + 1)
    if min(np.count_nonzero(shares > _NEGLIGIBLE), freedom + 2) < MIN_IMAGES:
        return {"r": r}
    uu, vv, uv = (np.bincount(images, product) for product in (u * u, v * v, u * v))
    fitted = _fitted_squares(u, basis, types, weights, images)
    leverage = np.divide(fitted, uu, out=np.zeros(len(uu)), where=uu - fitted > _NEGLIGIBLE)
    # The fit shrinks each image's residuals. A test that ignored that would reject too often.
    deviations = np.stack([uv - r * shares, (uu + vv) / 2 - shares]) / np.sqrt((1 - leverage) * (1 - shares))
    freedom = min(freedom, effective_images(shares[None] / shares.max())[0] - 1)
    return {"r": r} | _test_and_interval(r, deviations @ deviations.T, freedom)


def _fitted_squares(
    u: np.ndarray, basis: np.ndarray, types: np.ndarray, weights: np.ndarray, images: np.ndarray
) -> np.ndarray:
    """For each image, the sum of squares that the model would fit of `u` on that image and 0 elsewhere."""
    cell, keys = pd.factorize(images * len(weights) + types)
    image, kind = np.divmod(keys, len(weights))
    by_types = np.bincount(image, np.bincount(cell, u) ** 2 * weights[kind])
    return by_types + sum(np.bincount(images, u * row) ** 2 for row in basis)


def _test_and_interval(r: float, covariance: np.ndarray, freedom: float) -> dict[str, float]:
    """r is Σuv over Σ(u² + v²)/2, whose `covariance` is given. The interval is Fieller's for that ratio.

    It holds the values around r that the same t-test would not reject.
    """
    (above, both), (_, below) = covariance
    if above <= _NEGLIGIBLE**2:
        return {}
    t2 = special.stdtrit(freedom, TAIL) ** 2
    roots = np.roots([1 - t2 * below, 2 * (t2 * both - r), r * r - t2 * above]).astype(complex)
    # At r = ±1 the root is double, and rounding may make it complex.
    ends = roots.real[np.abs(roots.imag) < 1e-6]
    return {
        "low": ends[ends <= r].max(initial=-1),
        "high": ends[ends >= r].min(initial=1),
        "p": 2 * special.stdtr(freedom, -abs(r) / np.sqrt(above)),
    }
