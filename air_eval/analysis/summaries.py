"""The numbers in the tables: means, accuracies and correlations, by operation or otherwise."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from air_eval.analysis.results import Results, StepIndex, group_means
from air_eval.analysis.statistics import ALL, correlations, mean_intervals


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
        """Score against performance, with a point per question: the mean of its steps of the operation.

        The last row, `all`, is of all its scored steps, and is no part of Holm's family.
        """

        def compute() -> pd.DataFrame:
            index, pairs, values = self.index, self.index.pairs, source.scores[metric]
            kept = np.flatnonzero(questions[pairs.question])
            scores = group_means(values, pairs.of_step, len(pairs.question))[kept]
            asked = pairs.question[kept]
            performance, images = source.performance[asked], index.image[asked]
            table = correlations(scores, performance, images, pairs.operation[kept], seed=self.seed)
            scores = group_means(values, index.question, index.n_questions)[questions]
            total = correlations(
                scores, source.performance[questions], index.image[questions], seed=self.seed
            )
            return pd.concat([table, total.assign(p_holm=np.nan)])

        return self._once(("correlation", metric), source, questions, compute)

    def by(self, source: Results, questions: np.ndarray, name: str, groups: pd.Categorical) -> pd.DataFrame:
        """Mean AiR-E in some groups, which `name` tells from all others."""
        values = source.scores["air_e"]
        return self._once(("by", name), source, questions, lambda: self.means(values, questions, groups))
