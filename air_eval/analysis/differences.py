"""The paired difference of two sources, as they were scored and at one resolution."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from air_eval.analysis.results import Results, StepIndex, group_means
from air_eval.analysis.statistics import ALL, holm, paired_differences
from air_eval.analysis.variation import MIN_STRATUM_IMAGES, within_strata

MATCHED, UNMATCHED = "matched_", "unmatched_"
"""What the columns at one resolution begin with, and those as scored on the very same steps."""


@dataclass(frozen=True)
class Matched:
    """Two sources at one resolution."""

    scores: np.ndarray | None = None
    """(2, steps), NaN in both where a step is not matched. None if no map was averaged."""
    notes: list[str] = field(default_factory=list)
    """What was averaged, and what could not be and why."""
    lacks_maps: bool = False
    """Some questions are left out because the study did not keep their maps."""
    grid: str = ""
    """Such as `8×8`, if all that was averaged went to one shape."""


def difference(
    index: StepIndex, first: Results, second: Results, metric: str = "air_e", seed: int = 0
) -> pd.DataFrame:
    """Both means and their difference by operation, on the steps that both sources score."""
    return difference_table(index, first.scores[metric], second.scores[metric], index.operation, seed)


def difference_table(
    index: StepIndex,
    first: np.ndarray,
    second: np.ndarray,
    groups: pd.Categorical | None,
    seed: int,
    matched: np.ndarray | None = None,
    *,
    are_strata: bool = False,
) -> pd.DataFrame:
    """A row for each group of steps, and a last for all steps, be they in a group or not.

    Groups that `are_strata` take their interval and p from `within_strata`.
    """
    paired = partial(_paired, index, groups=groups, seed=seed, are_strata=are_strata)
    table = paired(first, second)
    if matched is None:
        return table
    at_one = paired(matched[0], matched[1])
    is_whole = at_one["n"].equals(table["n"])
    same = table if is_whole else paired(np.where(np.isnan(matched[0]), np.nan, first), second)
    same = same.drop(columns=["n", "images"])
    return pd.concat([table, at_one.add_prefix(MATCHED), same.add_prefix(UNMATCHED)], axis=1)


def _paired(
    index: StepIndex,
    first: np.ndarray,
    second: np.ndarray,
    groups: pd.Categorical | None,
    seed: int,
    are_strata: bool,
) -> pd.DataFrame:
    steps = np.flatnonzero(np.isfinite(first - second))
    a, b, labels = first[steps], second[steps], [] if groups is None else list(groups.categories)
    # The steps of no group make one more, which only the total shows.
    width, everywhere = len(labels) + 1, np.zeros(len(steps), np.intp)
    codes = everywhere if groups is None else groups.codes[steps].astype(np.intp) % width
    images, numbered = index.image[index.question[steps]], pd.Categorical.from_codes(codes, range(width))
    table = paired_differences(a, b, images, numbered, total=True, seed=seed).drop(index=width - 1)
    if are_strata:
        tests = within_strata(a - b, images, numbered).drop(index=width - 1, errors="ignore")
        table.loc[tests.index, tests.columns] = tests
        table.loc[(table["images"] < MIN_STRATUM_IMAGES) & (table.index != ALL), tests.columns] = np.nan
    for position, (name, values) in enumerate({"first": a, "second": b}.items(), start=2):
        means = [*group_means(values, codes, width)[:-1], *group_means(values, everywhere, 1)]
        table.insert(position, name, means)
    table.index = pd.Index([*labels, ALL], dtype=object, name="group")
    return table.assign(p_holm=[*holm(table["p"].iloc[:-1]), np.nan])
