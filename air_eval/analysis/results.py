"""A source's scores and answers, lined up with a study's steps by position: nothing is joined on text."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from air_eval.attention.maps import SourceInfo

Frames = Iterator[tuple[int, np.ndarray]]
"""The number of each of a source's frames, with its AiR-E per step. Hundreds would fill the memory."""


@dataclass(frozen=True)
class Points:
    """The questions that have some steps, such as those of an operation: the points of a correlation."""

    questions: np.ndarray
    steps: np.ndarray | slice
    of_step: np.ndarray
    """Positions in `questions`."""

    def means(self, rows: Iterable[np.ndarray], counted: np.ndarray) -> np.ndarray:
        """Each point's mean of each per-step row, over those of its steps that are `counted`."""
        counted, total = counted[self.steps], len(self.questions)
        owners, steps = self.of_step[counted].astype(np.intp), np.flatnonzero(counted)
        steps = steps if isinstance(self.steps, slice) else self.steps[steps]
        sums = np.array([np.bincount(owners, row.take(steps), total) for row in rows], np.float64)
        with np.errstate(invalid="ignore"):
            return np.divide(sums, np.bincount(owners, minlength=total), out=sums)


@dataclass(frozen=True)
class StepIndex:
    """What steps can be grouped by. `question` is sorted and points into `image`, which is per question."""

    question: np.ndarray
    operation: pd.Categorical
    depth: np.ndarray
    region_area: np.ndarray
    """The largest region's share of the image."""
    has_region: np.ndarray
    image: np.ndarray

    @property
    def n_questions(self) -> int:
        return len(self.image)

    @cached_property
    def points(self) -> list[Points]:
        """Of each operation, and last of all steps."""
        found = []
        for code in range(len(self.operation.categories)):
            steps = np.flatnonzero(self.operation.codes == code).astype(np.int32)
            questions = self.question[steps].astype(np.int32)
            is_first = np.diff(questions, prepend=-1) > 0
            found.append(Points(questions[is_first], steps, is_first.cumsum(dtype=np.int32) - 1))
        return [*found, Points(np.arange(self.n_questions, dtype=np.int32), slice(None), self.question)]

    def questions_with(self, steps: np.ndarray) -> np.ndarray:
        """Which questions hold any of the steps, given as a mask or as rows."""
        found = np.zeros(self.n_questions, bool)
        found[self.question[steps]] = True
        return found


@dataclass(frozen=True)
class Results:
    """One source. Arrays span the whole study, with NaN where the source has nothing."""

    name: str
    info: SourceInfo
    scores: Mapping[str, np.ndarray]
    """Per step, by metric."""
    questions: np.ndarray
    """Per question: whether any of its steps has a score."""
    attended: np.ndarray
    """Per question: whether the source has a map for it."""
    performance: np.ndarray
    """Per question: what correlations use."""
    correct: np.ndarray
    """Per question: 1 or 0 for a right or wrong answer, its credit, or the share of right answers."""
    performance_kind: str | None = None
    all_were_right: bool | None = None
    """True or False for people who were chosen by their answer. Their performance is everyone's."""
    baseline: str | None = None
    """Which of our baselines it is, whatever its name."""
    made_from: tuple[str, ...] = ()
    """The sources whose maps or boxes a baseline has."""
    origin: str = ""
    is_stored: bool = False
    """False for a default baseline, which is computed when it is needed."""

    @classmethod
    def unanswered(
        cls,
        index: StepIndex,
        name: str,
        info: SourceInfo,
        scores: Mapping[str, np.ndarray],
        attended: np.ndarray,
    ) -> Self:
        unknown = np.full(index.n_questions, np.nan)
        scored = index.questions_with(np.isfinite(scores["air_e"]))
        return cls(name, info, scores, scored, attended, unknown, unknown)

    def as_step_maps(self, other: "Results") -> Self:
        """With its whole map as the map of every step for which `other` has one.

        `own_step` is then its AiR-E, and `specificity` 0. The oracle's maps differ by step, so it has none.
        """
        whole = self.scores["air_e"]
        values = {"own_step": whole} | ({} if self.baseline == "oracle" else {"specificity": whole - whole})
        own = {name: np.where(np.isnan(other.scores[name]), np.nan, value) for name, value in values.items()}
        return replace(self, scores={**self.scores, **own})

    @property
    def family(self) -> str:
        """Its group, or else its name up to the first hyphen."""
        return self.info.group or self.name.partition("-")[0] or self.name

    @property
    def is_baseline(self) -> bool:
        return self.info.kind == "baseline"

    @property
    def has_own_answers(self) -> bool:
        return self.performance_kind is not None and self.all_were_right is None

    @cached_property
    def has_part_credit(self) -> bool:
        """Some single answer is partly right, as by VQA's consensus."""
        return self.performance_kind != "share" and bool(((self.correct > 0) & (self.correct < 1)).any())

    @cached_property
    def right(self) -> np.ndarray:
        """Per question 1, 0 or NaN. Several answers count as right if most of them are."""
        if self.all_were_right is not None:
            return np.where(self.attended, self.all_were_right, np.nan)
        return np.where(np.isnan(self.correct), np.nan, self.correct > 0.5)

    @property
    def marks(self) -> list[str]:
        return self.info.marks

    def frame_label(self, frame: int) -> str:
        labels = self.info.frame_labels
        kind = self.info.frame_kind
        # Layers count from 0, as in a model's own code.
        return labels[frame] if frame < len(labels) else f"{kind} {frame + (kind != 'layer')}"


def spread(values: object, positions: object, length: int) -> np.ndarray:
    """An array of NaN with `values` at `positions`."""
    dense = np.full(length, np.nan)
    dense[np.asarray(positions)] = np.asarray(values)
    return dense


def group_means(values: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """Each group's mean over the values that are not NaN; NaN where it has none."""
    known = np.isfinite(values)
    counts = np.bincount(groups[known], minlength=n_groups)
    sums = np.bincount(groups[known], values[known], minlength=n_groups)
    return np.divide(sums, counts, out=np.full(n_groups, np.nan), where=counts > 0)
