"""The saliency field's measures of how like people's attention a map is.

Both maps have one shape and are not all zero. Fixations are cells of it: `rows` and `columns`.
"""

import numpy as np

from air_eval.attention.rounding import levelled

EPSILON = 2.2204e-16
"""The MIT/Tübingen benchmark's guard against the logarithm of zero."""

MAP_METRICS = ("CC", "SIM", "KL")
FIXATION_METRICS = ("NSS", "AUC")
UNSIGNED_METRICS = ("SIM", "KL")
"""These read a map as a probability distribution, which one with negative values is not."""

_ROUNDING = 1e-12


def _standardised(values: np.ndarray) -> np.ndarray:
    """Zero mean and unit deviation; all zero for a flat map."""
    mean = values.mean()
    centred = values - mean
    deviation = np.sqrt(np.vdot(centred, centred) / values.size)
    centred *= 0 if deviation <= _ROUNDING * abs(mean) else 1 / deviation
    return centred


def map_similarity(model: np.ndarray, human: np.ndarray) -> dict[str, float]:
    """Pearson's correlation CC, the histogram intersection SIM, and KL(human ‖ model) in nats."""
    model, human = levelled(model[None])[0], levelled(human[None])[0]
    scores = {"CC": float(np.vdot(_standardised(model), _standardised(human)) / model.size)}
    if model.min() < 0 or human.min() < 0:
        return scores
    # Cells that nobody looked at add nothing to either sum.
    seen = np.flatnonzero(human > 0)
    p, q = human.take(seen) / human.sum(), model.take(seen) / model.sum()
    return scores | {
        "SIM": float(np.minimum(p, q).sum()),
        "KL": float(p @ np.log(EPSILON + p / (q + EPSILON))),
    }


def fixation_similarity(model: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> dict[str, float]:
    """NSS, the mean standardised value at the fixations, and their AUC against all cells, ties halved."""
    model = levelled(model[None])[0]
    standard = _standardised(model)
    # In single precision, cells that differ only by the rounding of an interpolation stay tied. They
    # are not centred first, which would tie all the faint cells of a sharp softmax as well.
    levels = (model / np.abs(model).max() if standard.any() else standard).astype(np.float32)
    ranked, fixated = np.sort(levels, axis=None), levels[rows, columns]
    below = np.searchsorted(ranked, fixated, "left") + np.searchsorted(ranked, fixated, "right")
    return {"NSS": float(standard[rows, columns].mean()), "AUC": float(below.mean() / (2 * model.size))}
