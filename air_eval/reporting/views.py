"""All that there is to see of one question: what the step figure, the animation and the explorer draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from air_eval.attention.shapes import Shapes
from air_eval.reporting.overlay import Size


@dataclass(frozen=True)
class StepView:
    operation: str
    words: str
    """What it is about: its own words, or else its attribute and category."""
    regions: Shapes
    stand_in: bool
    no_region: str
    """Why the step has no region; empty if it has one."""

    @property
    def remark(self) -> str:
        return self.no_region or ("absent: stand-in regions" if self.stand_in else "")


@dataclass(frozen=True)
class SourceView:
    """A source, or one of its frames under the frame's label."""

    name: str
    scores: np.ndarray
    """Per step."""
    heats: Sequence[np.ndarray | None]
    """One map for all steps, or one for each. None where the study has not kept it."""
    marks: Sequence[str] = ()
    frames: Sequence["SourceView"] = ()
    outcome: str = ""
    """How the source answered, in words; empty if that is unknown."""
    right: bool | None = None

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
    def answer(self) -> str:
        return " / ".join(self.answers)

    @property
    def heading(self) -> str:
        question = self.text or f"Question {self.question_id}"
        return f"{question}{'.' * question[-1].isalnum()} Answer: {self.answer}" if self.answer else question
