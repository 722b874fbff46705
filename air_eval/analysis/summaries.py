"""The numbers in the tables: means, accuracies, correlations and differences, by operation or otherwise."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from air_eval.analysis.results import Results, StepIndex, group_means
from air_eval.analysis.statistics import ALL, correlations, holm, mean_intervals, paired_differences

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


@dataclass(frozen=True)
class Summaries:
    """Statistics of a source on the questions of a mask. What several tables share is computed once."""

    index: StepIndex
    seed: int = 0
    _known: dict[Hashable, pd.DataFrame] = field(default_factory=dict)

    def _once(
        self, what: Hashable, source: Results, questions: np.ndarray, compute: Callable[[], pd.DataFrame]
    ) -> pd.DataFrame:
        key = (what, source.name, np.packbits(questions).tobytes())
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    def means(
        self, values: np.ndarray, questions: np.ndarray, groups: pd.Categorical, *, total: bool = False
    ) -> pd.DataFrame:
        """The mean of a per-step value in each group of steps."""
        steps = np.flatnonzero(questions[self.index.question])
        images = self.index.image[self.index.question[steps]]
        return mean_intervals(values[steps], images, groups[steps], total=total, seed=self.seed)

    def scores(self, source: Results, questions: np.ndarray, metric: str = "air_e") -> pd.DataFrame:
        """The mean over the scored steps of each operation, and of all."""
        values, groups = source.scores[metric], self.index.operation
        return self._once(
            ("score", metric), source, questions, lambda: self.means(values, questions, groups, total=True)
        )

    def outcomes(
        self, source: Results, questions: np.ndarray, column: Literal["correct", "performance"]
    ) -> pd.DataFrame:
        """The accuracy or the mean performance over the questions that have each operation, and over all."""

        def compute() -> pd.DataFrame:
            pairs = self.index.pairs
            labels = [*pairs.operation.categories, ALL]
            kept, everyone = questions[pairs.question], np.flatnonzero(questions)
            asked = np.concatenate([pairs.question[kept], everyone])
            codes = np.concatenate([pairs.operation.codes[kept], np.full(len(everyone), len(labels) - 1)])
            groups = pd.Categorical.from_codes(codes, labels)
            values = getattr(source, column)[asked]
            return mean_intervals(values, self.index.image[asked], groups, seed=self.seed)

        return self._once(column, source, questions, compute)

    def correlation(self, source: Results, questions: np.ndarray, metric: str = "air_e") -> pd.DataFrame:
        """Score against performance, with a point per question: the mean of its steps of the operation."""

        def compute() -> pd.DataFrame:
            pairs = self.index.pairs
            kept = np.flatnonzero(questions[pairs.question])
            scores = group_means(source.scores[metric], pairs.of_step, len(pairs.question))[kept]
            asked = pairs.question[kept]
            performance, images = source.performance[asked], self.index.image[asked]
            return correlations(scores, performance, images, pairs.operation[kept], seed=self.seed)

        return self._once(("correlation", metric), source, questions, compute)

    def difference(self, first: Results, second: Results, metric: str = "air_e") -> pd.DataFrame:
        """Both means and their difference, on the steps that both sources score."""
        index = self.index
        steps = np.flatnonzero(np.isfinite(first.scores[metric] - second.scores[metric]))
        a, b, groups = first.scores[metric][steps], second.scores[metric][steps], index.operation[steps]
        table = paired_differences(
            a, b, index.image[index.question[steps]], groups, total=True, seed=self.seed
        )
        for position, (name, values) in enumerate({"first": a, "second": b}.items(), start=2):
            overall = group_means(values, np.zeros(len(steps), int), 1)
            table.insert(position, name, [*group_means(values, groups.codes, len(table) - 1), *overall])
        return table.assign(p_holm=[*holm(table["p"].iloc[:-1]), np.nan])

    def by(self, source: Results, questions: np.ndarray, name: str, groups: pd.Categorical) -> pd.DataFrame:
        """Mean AiR-E in some groups, which `name` tells from all others."""
        values = source.scores["air_e"]
        return self._once(("by", name), source, questions, lambda: self.means(values, questions, groups))
