"""What is measured of the map of each word of a reply."""

import numpy as np

from air_eval.analysis.metrics import find_metric
from air_eval.analysis.scoring import score_block
from air_eval.attention.field import ratio
from air_eval.attention.maps import Maps
from air_eval.ragged import reduce_rows, slices
from air_eval.steps.plan import Plan

_CELLS_AT_ONCE = 1 << 16
"""So many stay in the processor's cache."""


def evidence(
    maps: Maps, questions: np.ndarray, plan: Plan, sizes: np.ndarray, *, empty_is_flat: bool
) -> np.ndarray:
    """Each map's AiR-E on the best of its question's steps that have a region. NaN where none has.

    A word is about one thing, so the mean over the steps would punish it for ignoring the others.
    """
    scores = score_block(maps, questions, plan, sizes, [find_metric("air_e")], empty_is_flat=empty_is_flat)
    has_region = plan.regions_per_step[plan.step_rows(questions)] > 0
    values = np.where(has_region, scores.values[:, 0], np.nan)
    return reduce_rows(np.fmax, values, plan.step_counts[questions], np.nan)


def concentration(grids: np.ndarray) -> np.ndarray:
    """One minus the entropy of each grid's positive part, as a share of the most that it could be.

    >>> concentration(np.array([[[1, 1], [1, 1]], [[3, 3], [0, -1]], [[0, 2], [0, 0]]])).tolist()
    [0.0, 0.5, 1.0]
    """
    cells, entropy = grids.reshape(len(grids), -1), np.empty(len(grids))
    precision, step = np.result_type(grids, np.float32), max(_CELLS_AT_ONCE // cells.shape[1], 1)
    for some in slices(len(cells), step):
        shares = np.maximum(cells[some], 0, dtype=precision)
        with np.errstate(invalid="ignore"):
            shares /= shares.sum(axis=1, keepdims=True)
        logs = np.log2(np.maximum(shares, np.finfo(precision).tiny))
        entropy[some] = -np.einsum("nc,nc->n", shares, logs, dtype=np.float64)
    return 1 - ratio(entropy, np.log2([cells.shape[1]]))
