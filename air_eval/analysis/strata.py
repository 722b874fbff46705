"""The ways to sort a study's steps into groups. Each gives a category for every step, or none."""

import re

import numpy as np
import pandas as pd

from air_eval.analysis.results import StepIndex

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


def by_outcome(index: StepIndex, right: np.ndarray) -> pd.Categorical:
    """`right` holds 1, 0 or NaN for each question."""
    codes = np.nan_to_num(1 - right, nan=-1).astype(np.int8)
    return pd.Categorical.from_codes(codes[index.question], ["right", "wrong"])
