"""The numbers in the tables: means, accuracies and correlations, by operation or otherwise."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from air_eval.analysis.confounds import Confounds
from air_eval.analysis.partial import Adjustment
from air_eval.analysis.results import Points, Results, StepIndex
from air_eval.analysis.statistics import ALL, correlations, holm, mean_intervals


def _with_holm(table: pd.DataFrame) -> pd.DataFrame:
    """The last row, `all`, is no part of the family."""
    return table.assign(p_holm=[*holm(table["p"].iloc[:-1]), np.nan])


@dataclass(frozen=True)
class Summaries:
    """Statistics of a source on the questions of a mask. What several tables share is computed once."""

    index: StepIndex
    seed: int = 0
    _known: dict[Hashable, pd.DataFrame] = field(default_factory=dict)
    _last_adjustments: dict[Hashable, list[Adjustment]] = field(default_factory=dict)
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
        steps = questions.take(self.index.question)
        return mean_intervals(values[steps], self._images[steps], groups[steps], total=total, seed=self.seed)

    @cached_property
    def _images(self) -> np.ndarray:
        return self.index.image.take(self.index.question)

    def scores(self, source: Results, questions: np.ndarray, metric: str = "air_e") -> pd.DataFrame:
        """The mean over the scored steps of each operation, and of all."""
        values, groups = source.scores[metric], self.index.operation
        return self._once(
            ("score", metric), source, questions, lambda: self.means(values, questions, groups, total=True)
        )

    @cached_property
    def _labels(self) -> list[str]:
        return [*self.index.operation.categories, ALL]

    def points(self, questions: np.ndarray) -> tuple[np.ndarray, pd.Categorical]:
        """The question and group of each point: a question is one in each of its operations, and in `all`."""
        asked = [own.questions[questions[own.questions]] for own in self.index.points]
        codes = np.repeat(np.arange(len(asked), dtype=np.int8), list(map(len, asked)))
        return np.concatenate(asked), pd.Categorical.from_codes(codes, self._labels)

    def outcomes(
        self, source: Results, questions: np.ndarray, column: Literal["correct", "performance"]
    ) -> pd.DataFrame:
        """The accuracy or the mean performance over the questions that have each operation, and over all."""

        def compute() -> pd.DataFrame:
            asked, groups = self.points(questions)
            values, images = getattr(source, column).take(asked), self.index.image.take(asked)
            return mean_intervals(values, images, groups, seed=self.seed)

        return self._once(column, source, questions, compute)

    def correlation(self, source: Results, questions: np.ndarray, metric: str = "air_e") -> pd.DataFrame:
        """The mean score of a question's steps against its performance, for each operation and for all."""

        def compute() -> pd.DataFrame:
            (asked, groups), values = self.points(questions), source.scores[metric]
            known = np.isfinite(values)
            scores = np.concatenate(
                [own.means([values], known)[0][questions[own.questions]] for own in self.index.points]
            )
            performance, images = source.performance.take(asked), self.index.image.take(asked)
            return _with_holm(correlations(scores, performance, images, groups, seed=self.seed))

        return self._once(("correlation", metric), source, questions, compute)

    def adjusted_correlation(
        self, source: Results, questions: np.ndarray, confounds: Confounds, metric: str = "air_e"
    ) -> pd.DataFrame:
        """The same with the confounds held fixed, each averaged over the very steps that have a score."""

        def compute() -> pd.DataFrame:
            values, points = source.scores[metric], self.index.points
            steps = np.isfinite(values) & (questions & np.isfinite(source.performance))[self.index.question]
            if (key := (metric, np.packbits(steps).tobytes())) not in self._last_adjustments:
                self._last_adjustments.clear()
                covariates = confounds.of_steps(metric)
                self._last_adjustments[key] = [
                    self._fit(own, steps, covariates, confounds.types) for own in points
                ]
            rows = [
                fitted.correlations(own.means([values], steps)[0], source.performance.take(own.questions))
                for own, fitted in zip(points, self._last_adjustments[key])
            ]
            return _with_holm(pd.concat(rows).set_axis(pd.Index(self._labels, dtype=object, name="group")))

        return self._once(("adjusted", metric), source, questions, compute)

    def _fit(
        self, points: Points, steps: np.ndarray, covariates: Mapping[str, np.ndarray], types: np.ndarray
    ) -> Adjustment:
        means = {name: points.means(rows, steps) for name, rows in covariates.items()}
        scored = pd.Categorical.from_codes(np.isfinite(means["size"][0]).astype(np.int8) - 1, [ALL])
        return Adjustment(
            self.index.image[points.questions], scored, covariates=means, types=types[points.questions]
        )

    def by(self, source: Results, questions: np.ndarray, name: str, groups: pd.Categorical) -> pd.DataFrame:
        """Mean AiR-E in some groups, which `name` tells from all others."""
        values = source.scores["air_e"]
        return self._once(("by", name), source, questions, lambda: self.means(values, questions, groups))
