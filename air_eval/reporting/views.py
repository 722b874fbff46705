"""All that there is to see of one question: what the step figure and the animation draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from air_eval.attention.shapes import Shapes
from air_eval.reporting.overlay import Size

Pieces = Sequence[tuple[str, Sequence[int]]]
"""A text in parts, each with the steps that it names."""


def step_remark(no_region: str, stand_in: bool) -> str:
    return no_region or ("absent: stand-in regions" if stand_in else "")


@dataclass(frozen=True)
class StepView:
    operation: str
    words: str
    regions: Shapes
    stand_in: bool
    no_region: str
    """Why the step has no region; empty if it has one."""

    @property
    def remark(self) -> str:
        return step_remark(self.no_region, self.stand_in)


@dataclass(frozen=True)
class OwnMap:
    """The map that a source has for one step."""

    heat: np.ndarray | None
    """None where the study has not kept it."""
    scores: np.ndarray
    """Its AiR-E on each of the question's steps."""
    own_step: float
    specificity: float
    words: str
    """Those whose map it is; empty if it is not of words."""


@dataclass(frozen=True)
class ReplyView:
    pieces: Pieces
    is_cut_off: bool = False

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.pieces)

    def shortened(self, letters: int) -> "ReplyView":
        """Its start, with a count of what is left out."""
        rest, pieces = len(self.text) - letters, []
        for text, steps in self.pieces:
            pieces += [(text[:letters], steps)] * (letters > 0)
            letters -= len(text)
        return replace(self, pieces=[*pieces, (f"… [{rest:,} more characters]", ())]) if rest > 0 else self


@dataclass(frozen=True)
class SourceView:
    """A source, or one of its frames under the frame's label."""

    name: str
    scores: np.ndarray
    """Per step."""
    heats: Sequence[np.ndarray | None]
    """What `scores` are of: one map for all steps, or the oracle's for each. None if not kept."""
    marks: Sequence[str] = ()
    frames: Sequence["SourceView"] = ()
    outcome: str = ""
    """How the source answered, in words; empty if that is unknown."""
    right: bool | None = None
    own_maps: Sequence[OwnMap | None] = ()
    """Per step, with None for a step that has none. Empty for a source without step maps."""
    reply: ReplyView | None = None

    def heat(self, step: int) -> np.ndarray | None:
        return self.heats[step if len(self.heats) > 1 else 0]


@dataclass(frozen=True)
class QuestionView:
    question_id: str
    image_id: str
    text: str
    answers: Sequence[str]
    """All that are accepted."""
    tags: Mapping[str, str]
    size: Size
    """The scene's, which the regions refer to."""
    photo: Image.Image | None
    steps: Sequence[StepView]
    sources: Sequence[SourceView]

    @property
    def has_step_maps(self) -> bool:
        return any(source.own_maps for source in self.sources)

    @property
    def answer(self) -> str:
        return " / ".join(self.answers)

    @property
    def heading(self) -> str:
        question = self.text or f"Question {self.question_id}"
        return f"{question}{'.' * question[-1].isalnum()} Answer: {self.answer}" if self.answer else question
