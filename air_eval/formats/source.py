"""What every reader of attention or gaze hands to the scorer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from air_eval.attention.maps import Maps, SourceInfo

PerformanceKind = Literal["share", "probability", "correct"]
"""The share of people who were right, a model's probability of the right answer, or its 0/1."""

NOT_IN_STUDY = "ids that are not in the study"

Shard = Callable[[], list[Maps]]
"""Loads some megabytes of maps. It runs on a thread or another machine, so it must pickle."""


def list_reasons(left_out: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in left_out.items()) or "none"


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
    """1, 0 or NaN for whether each answer was right. None for shares, and for probabilities alone."""


@dataclass(frozen=True)
class Source:
    """One named attention, not yet loaded."""

    name: str
    origin: str
    """The file that it comes from, or a few words if there is none."""
    shards: Iterable[Shard]
    info: SourceInfo = field(default_factory=SourceInfo)
    answers: Answers | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    """What the reader passed over: counts by reason, such as `fixations off the image`."""
    extras: dict[str, pa.Table] = field(default_factory=dict)
    """Tables to keep with the source, such as `fixations`."""
    siblings: tuple[str, ...] = ()
    """The names of all sources that its file could give. Those that it no longer gives are outdated."""
