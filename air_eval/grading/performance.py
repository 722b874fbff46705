"""How well a source answered."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

PerformanceKind = Literal["share", "probability", "correct"]
"""The share of people who were right, a model's probability of the right answer, or its 0/1."""


@dataclass(frozen=True)
class Answers:
    """A source's performance on the questions of a study."""

    kind: PerformanceKind
    question_ids: list[str]
    performance: np.ndarray
    """NaN for a question that has an answer or a flag, but not the probability that others have."""
    predictions: Sequence[str | None] | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    """Counts of records, by reason."""
    correct: np.ndarray | None = None
    """Each answer's credit: 1, 0, a part or NaN. None for shares of people, and for probabilities alone."""
    left_out_ids: dict[str, list[str]] = field(default_factory=dict)
    """The questions behind some counts of `left_out`."""


def mean_credit(credit: np.ndarray) -> float | None:
    """The accuracy over the questions whose answer is known; None without any."""
    return None if np.isnan(credit).all() else float(np.nanmean(credit))
