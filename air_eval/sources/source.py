"""What every reader of attention or gaze hands to the scorer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from air_eval.attention.maps import Fit, Maps, SourceInfo
from air_eval.formats.arrays.arrangement import AnswerColumns
from air_eval.grading.performance import Answers
from air_eval.text.passage import Passage

NOT_IN_STUDY = "ids that are not in the study"
OTHER_STEPS = "steps whose maps were made for other steps, so no own_step"

Shard = Callable[[], list[Maps]]
"""Loads some megabytes of maps. It runs on a thread or another machine, so it must pickle."""


def list_reasons(left_out: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in left_out.items()) or "none"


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
    replies: Sequence[Callable[[], dict[str, Passage]]] = ()
    """Each loads some megabytes of what the model wrote, by question id."""
    reply_questions: Sequence[int] = ()
    """The study's rows of the questions that have a reply."""
    streamed: Iterable[tuple[str, pa.Table]] = ()
    """Tables as `extras`, but in parts, each with its table's key. Taken once the maps are scored."""
    answer_columns: AnswerColumns | None = None
    """What its file's records say of the answers, not yet graded."""
    fit: Fit | None = "stretch"
    """That of its shards' grids. None if nobody has said: they are stretched, unless they show otherwise."""
    left_out_ids: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The questions behind some counts of `left_out`."""
    fit_is_default: bool = False
    """Its format's grids are taken for stretched without a test, but the user may say otherwise."""
    answers_given: bool = False
    """Its answers came from `answers=`, and not from its own file."""
