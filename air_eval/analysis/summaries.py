"""The numbers in the tables: means, accuracies and correlations, by operation or otherwise."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from air_eval.analysis.confounds import Confounds
from air_eval.analysis.partial import Adjustment
from air_eval.analysis.results import Results, StepIndex
from air_eval.analysis.statistics import ALL, correlations, holm, mean_intervals
from air_eval.attention.field import ratio


def _with_holm(table: pd.DataFrame) -> pd.DataFrame:
    """The last row, `all`, is no part of the family."""
    return table.assign(p_holm=[*holm(table["p"].iloc[:-1]), np.nan])


@dataclass(frozen=True)
class Summaries:
    """Statistics of a source on the questions of a mask. What several tables share is computed once."""

    index: StepIndex
    seed: int = 0
    _known: dict[Hashable, pd.DataFrame] = field(default_factory=dict)
    _last_adjustment: dict[Hashable, Adjustment] = field(default_factory=dict)
    """Most sources score the same steps as the one before, and fitting takes most of the time."""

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

    @cached_property
    def _points(self) -> tuple[np.ndarray, pd.Categorical]:
        """The question and group of each point: a question is one in each of its operations, and in `all`."""
        pairs, everyone = self.index.pairs, np.arange(self.index.n_questions)
        labels = [*pairs.operation.categories, ALL]
        codes = np.concatenate([pairs.operation.codes, np.full(len(everyone), len(labels) - 1)])
        return np.concatenate([pairs.question, everyone]), pd.Categorical.from_codes(codes, labels)

    def _point_means(self, rows: Iterable[np.ndarray], steps: np.ndarray) -> list[np.ndarray]:
        """Each point's mean of each per-step row, over those of its steps that are in the mask."""
        index = self.index

        def sums(values: np.ndarray) -> np.ndarray:
            of_pairs = np.bincount(index.pairs.of_step, np.where(steps, values, 0))
            return np.concatenate([of_pairs, np.bincount(index.pairs.question, of_pairs, index.n_questions)])

        counts = sums(steps)
        return [ratio(sums(row), counts) for row in rows]

    def outcomes(
        self, source: Results, questions: np.ndarray, column: Literal["correct", "performance"]
    ) -> pd.DataFrame:
        """The accuracy or the mean performance over the questions that have each operation, and over all."""

        def compute() -> pd.DataFrame:
            asked, groups = self._points
            kept = np.flatnonzero(questions[asked])
            values, images = getattr(source, column)[asked[kept]], self.index.image[asked[kept]]
            return mean_intervals(values, images, groups[kept], seed=self.seed)

        return self._once(column, source, questions, compute)

    def correlation(self, source: Results, questions: np.ndarray, metric: str = "air_e") -> pd.DataFrame:
        """The mean score of a question's steps against its performance, for each operation and for all."""

        def compute() -> pd.DataFrame:
            (asked, groups), values = self._points, source.scores[metric]
            kept = np.flatnonzero(questions[asked])
            scores = self._point_means([values], np.isfinite(values))[0][kept]
            performance, images = source.performance[asked[kept]], self.index.image[asked[kept]]
            return _with_holm(correlations(scores, performance, images, groups[kept], seed=self.seed))

        return self._once(("correlation", metric), source, questions, compute)

    def adjusted_correlation(
        self, source: Results, questions: np.ndarray, confounds: Confounds, metric: str = "air_e"
    ) -> pd.DataFrame:
        """The same with the confounds held fixed, each averaged over the very steps that have a score."""

        def compute() -> pd.DataFrame:
            (asked, groups), values = self._points, source.scores[metric]
            steps = np.isfinite(values) & (questions & np.isfinite(source.performance))[self.index.question]
            [scores] = self._point_means([values], steps)
            if (key := (metric, np.packbits(steps).tobytes())) not in self._last_adjustment:
                self._last_adjustment.clear()
                means = {
                    name: self._point_means(rows, steps) for name, rows in confounds.of_steps(metric).items()
                }
                scored = pd.Categorical.from_codes(
                    np.where(np.isnan(scores), -1, groups.codes), dtype=groups.dtype
                )
                self._last_adjustment[key] = Adjustment(
                    self.index.image[asked], scored, covariates=means, types=confounds.types[asked]
                )
            return _with_holm(self._last_adjustment[key].correlations(scores, source.performance[asked]))

        return self._once(("adjusted", metric), source, questions, compute)

    def by(self, source: Results, questions: np.ndarray, name: str, groups: pd.Categorical) -> pd.DataFrame:
        """Mean AiR-E in some groups, which `name` tells from all others."""
        values = source.scores["air_e"]
        return self._once(("by", name), source, questions, lambda: self.means(values, questions, groups))
