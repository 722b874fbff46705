"""What goes with a score whatever the attention: the regions' size and place, and the question's type."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from air_eval.analysis.results import StepIndex

_KNOTS = (0.05, 0.275, 0.5, 0.725, 0.95)
"""The quantiles at which the spline bends."""


def size_terms(areas: np.ndarray) -> np.ndarray:
    """As rows, the terms of a natural cubic spline in the log of each area.

    AiR-E rises steeply as regions shrink, until they are smaller than a cell, so no line fits.
    """
    known = areas > 0
    logs = np.log(areas[known], dtype=np.float64)
    knots = np.unique(np.quantile(logs, _KNOTS)) if len(logs) else np.zeros(1)

    def cubes(knot: float) -> np.ndarray:
        beyond = np.maximum(logs - knot, 0)
        return beyond * beyond * beyond  # Several times as fast as the power.

    last = cubes(knots[-1])
    bends = ((cubes(knot) - last) / (knots[-1] - knot) for knot in knots[-2::-1])
    straight = next(bends, None)
    terms = np.zeros((max(len(knots) - 1, 1) + (not known.all()), len(areas)))
    terms[-1] = ~known  # As in `_without_gaps`.
    terms[0, known] = logs
    for row, bend in zip(range(len(knots) - 2, 0, -1), bends):
        terms[row, known] = bend - straight
    return terms


def _without_gaps(rows: Sequence[np.ndarray]) -> np.ndarray:
    """0 for NaN, and more rows that say where. No step is then left out for lacking a covariate."""
    gaps = [~np.isfinite(row) for row in rows]
    patterns = {gap.tobytes(): gap for gap in gaps if gap.any()}
    return np.stack([*(np.where(gap, 0, row) for gap, row in zip(gaps, rows)), *patterns.values()])


@dataclass(frozen=True)
class Confounds:
    """What an adjusted correlation holds fixed."""

    index: StepIndex
    center: Mapping[str, np.ndarray]
    """The `center` baseline's score of each step, by metric."""
    type_tag: pd.Series
    """Categorical, for each question."""

    @cached_property
    def types(self) -> np.ndarray:
        """The questions that have no type share one."""
        return self.type_tag.cat.codes.to_numpy(np.intp) + 1

    def of_steps(self, metric: str) -> dict[str, np.ndarray]:
        """Rows with a value for each step. The centre's AiR-E counts beside its score in the metric."""
        scores = [self.center[name] for name in dict.fromkeys(["air_e", metric]) if name in self.center]
        return {"size": size_terms(self.index.region_area), "center": _without_gaps(scores)}
