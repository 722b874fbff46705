"""What goes with a score whatever the attention: the regions' size and place, and the question's type."""

from collections.abc import Mapping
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
    beyond = np.maximum(logs - knots[:, None], 0)
    cubes = beyond * beyond * beyond  # Several times as fast as the power.
    bends = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
    terms = np.full((1 + len(bends[:-1]), len(areas)), np.nan)
    terms[:, known] = [logs, *(bends[:-1] - bends[-1:])]
    return _without_gaps(terms)


def _without_gaps(rows: np.ndarray) -> np.ndarray:
    """0 for NaN, and more rows that say where. No step is then left out for lacking a covariate."""
    gaps = ~np.isfinite(rows)
    patterns = {gap.tobytes(): gap for gap in gaps if gap.any()}
    return np.stack([*np.where(gaps, 0, rows), *patterns.values()])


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

    @cached_property
    def _size(self) -> np.ndarray:
        return size_terms(self.index.region_area)

    def of_steps(self, metric: str) -> dict[str, np.ndarray]:
        """Rows with a value for each step. The centre's AiR-E counts beside its score in the metric."""
        scores = [self.center[name] for name in dict.fromkeys(["air_e", metric]) if name in self.center]
        return {"size": self._size, "center": _without_gaps(np.stack(scores))}
