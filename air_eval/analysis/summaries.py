"""The numbers in the tables: means, accuracies and correlations, by operation or otherwise."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from air_eval.analysis.confounds import Confounds
from air_eval.analysis.partial import partial_correlations
from air_eval.analysis.results import Results, StepIndex, group_means
from air_eval.analysis.statistics import ALL, as_groups, correlations, mean_intervals

_Correlate = Callable[[np.ndarray, np.ndarray, pd.Categorical], pd.DataFrame]
"""Takes each step's point, and each point's question and group."""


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

    def _by_operation_and_all(self, correlate: _Correlate) -> pd.DataFrame:
        """A point is a question: its steps of an operation, or all of them. `all` is not of Holm's family."""
        index, pairs = self.index, self.index.pairs
        total = correlate(index.question, np.arange(index.n_questions), as_groups(None, index.n_questions))
        return pd.concat(
            [correlate(pairs.of_step, pairs.question, pairs.operation), total.assign(p_holm=np.nan)]
        )

    def correlation(self, source: Results, questions: np.ndarray, metric: str = "air_e") -> pd.DataFrame:
        """The mean score of a question's steps against its performance, for each operation and for all."""

        def correlate(point_of_step: np.ndarray, asked: np.ndarray, groups: pd.Categorical) -> pd.DataFrame:
            kept = np.flatnonzero(questions[asked])
            scores = group_means(source.scores[metric], point_of_step, len(asked))[kept]
            performance, images = source.performance[asked[kept]], self.index.image[asked[kept]]
            return correlations(scores, performance, images, groups[kept], seed=self.seed)

        return self._once(
            ("correlation", metric), source, questions, lambda: self._by_operation_and_all(correlate)
        )

    def adjusted_correlation(
        self, source: Results, questions: np.ndarray, confounds: Confounds, metric: str = "air_e"
    ) -> pd.DataFrame:
        """The same with the confounds held fixed, each averaged over the very steps that have a score."""
        values = source.scores[metric]
        steps = np.flatnonzero(np.isfinite(values) & questions[self.index.question])

        def correlate(point_of_step: np.ndarray, asked: np.ndarray, groups: pd.Categorical) -> pd.DataFrame:
            points = point_of_step[steps]
            counts = np.bincount(points, minlength=len(asked))
            kept = np.flatnonzero(counts)
            counts, asked = counts[kept], asked[kept]

            def means(of_steps: np.ndarray) -> np.ndarray:
                return np.bincount(points, of_steps[steps])[kept] / counts

            return partial_correlations(
                means(values),
                source.performance[asked],
                self.index.image[asked],
                groups[kept],
                covariates={
                    name: list(map(means, rows)) for name, rows in confounds.of_steps(metric).items()
                },
                types=confounds.types[asked],
            )

        return self._once(
            ("adjusted", metric), source, questions, lambda: self._by_operation_and_all(correlate)
        )

    def by(self, source: Results, questions: np.ndarray, name: str, groups: pd.Categorical) -> pd.DataFrame:
        """Mean AiR-E in some groups, which `name` tells from all others."""
        values = source.scores["air_e"]
        return self._once(("by", name), source, questions, lambda: self.means(values, questions, groups))
