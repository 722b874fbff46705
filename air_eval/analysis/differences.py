"""The paired difference of two sources."""

import numpy as np
import pandas as pd

from air_eval.analysis.results import Results, StepIndex, group_means
from air_eval.analysis.statistics import holm, paired_differences


def difference(
    index: StepIndex, first: Results, second: Results, metric: str = "air_e", seed: int = 0
) -> pd.DataFrame:
    """Both means and their difference, on the steps that both sources score."""
    steps = np.flatnonzero(np.isfinite(first.scores[metric] - second.scores[metric]))
    a, b, groups = first.scores[metric][steps], second.scores[metric][steps], index.operation[steps]
    table = paired_differences(a, b, index.image[index.question[steps]], groups, total=True, seed=seed)
    for position, (name, values) in enumerate({"first": a, "second": b}.items(), start=2):
        overall = group_means(values, np.zeros(len(steps), int), 1)
        table.insert(position, name, [*group_means(values, groups.codes, len(table) - 1), *overall])
    return table.assign(p_holm=[*holm(table["p"].iloc[:-1]), np.nan])
