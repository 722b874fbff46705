"""What is measured of the map of each word of a reply."""

import numpy as np

from air_eval.analysis.metrics import find_metric
from air_eval.analysis.scoring import score_block
from air_eval.attention.field import ratio
from air_eval.attention.maps import Maps
from air_eval.ragged import reduce_rows
from air_eval.steps.plan import Plan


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
    cells = np.maximum(grids.reshape(len(grids), -1), 0, dtype=np.result_type(grids, np.float32))
    shares = ratio(cells, cells.sum(axis=1, keepdims=True))
    entropy = -np.vecdot(shares, np.log(np.where(shares > 0, shares, 1)))
    return 1 - ratio(entropy, np.log([cells.shape[1]]))
