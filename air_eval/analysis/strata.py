"""The ways to sort a study's steps into groups. Each gives a category for every step, or none."""

import re

import numpy as np
import pandas as pd

from air_eval.analysis.results import StepIndex
from air_eval.attention.field import ratio
from air_eval.ragged import reduce_rows
from air_eval.steps.plan import Plan

DEEPEST = 5
"""Steps of this depth and more are few, and share a column."""
MOST_TAG_VALUES = 30
_AREA_EDGES = (0.01, 0.05, 0.2)
_AREA_LABELS = ("under 1%", "1–5%", "5–20%", "20% and over")


def by_depth(index: StepIndex) -> pd.Categorical:
    deepest = int(index.depth.max(initial=1))
    labels = [str(depth) for depth in range(1, min(deepest, DEEPEST) + 1)]
    labels[-1] += "+" * (deepest > DEEPEST)
    return pd.Categorical.from_codes(np.minimum(index.depth, DEEPEST) - 1, labels)


def by_tag(index: StepIndex, tag: pd.Series) -> pd.Categorical:
    """`tag` has a value or none for each question. Only the commonest values are groups."""
    counts = tag.value_counts(sort=False)
    counts = counts[sorted(counts.index[counts > 0], key=_naturally)]
    kept = counts.index[counts.rank(method="first", ascending=False) <= MOST_TAG_VALUES]
    return pd.Categorical(tag).set_categories(list(kept)).take(index.question)


def _naturally(text: str) -> list[object]:
    """Sorts 9 before 10."""
    return [(len(part), part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", text))]


def by_region_size(index: StepIndex) -> pd.Categorical:
    codes = np.where(index.region_area > 0, np.digitize(index.region_area, _AREA_EDGES), -1)
    return pd.Categorical.from_codes(codes, _AREA_LABELS)


def by_position(plan: Plan, sizes: np.ndarray) -> pd.Categorical:
    """By thirds of the way from the image's centre to its border, for the mean over a step's regions.

    A region is where the middle of its bounds is. `sizes` holds each question's width and height.
    """
    middles = plan.bounds.reshape(-1, 2, 2).mean(axis=1) / np.repeat(sizes, plan.box_counts, axis=0)
    ways = np.abs(2 * middles - 1).max(axis=1)[plan.box_numbers(plan.regions, plan.region_counts)]
    means = ratio(reduce_rows(np.add, ways, plan.regions_per_step, 0), plan.regions_per_step)
    codes = np.where(np.isnan(means), -1, np.digitize(means, (1 / 3, 2 / 3)))
    return pd.Categorical.from_codes(codes, ["centre", "between", "border"])


def in_quarters(tag: pd.Series) -> pd.Series | None:
    """A tag of many values that are all numbers, as about equally large ranges. None for any other.

    >>> in_quarters(pd.Series([str(number) for number in range(1, 41)])).cat.categories.tolist()
    ['1 to 10', '11 to 20', '21 to 30', '31 to 40']
    """
    texts = tag.dropna().astype(str)
    numbers = pd.to_numeric(texts, errors="coerce")
    if numbers.nunique() <= MOST_TAG_VALUES or not np.isfinite(numbers).all():
        return None
    # Equal numbers have one rank, and so stay together.
    quarters = np.ceil(4 * numbers.rank(pct=True))
    labels = {
        quarter: " to ".join(dict.fromkeys(texts[[own.idxmin(), own.idxmax()]]))
        for quarter, own in numbers.groupby(quarters)
    }
    return quarters.map(labels).astype(pd.CategoricalDtype(list(labels.values()))).reindex(tag.index)


def by_outcome(index: StepIndex, right: np.ndarray) -> pd.Categorical:
    """`right` holds 1, 0 or NaN for each question."""
    codes = np.nan_to_num(1 - right, nan=-1).astype(np.int8)
    return pd.Categorical.from_codes(codes[index.question], ["right", "wrong"])
