"""All that there is to see of one look at a photo: what its figure and its page draw."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from air_eval.reporting.overlay import Size
from air_eval.text.passage import Passage


@dataclass(frozen=True)
class MapView:
    part: str
    """`whole`, `question` or `reply`."""
    position: int | None
    """The word's place in its text, from 0."""
    label: str
    grid: np.ndarray
    on_image: float | None
    scores: np.ndarray
    """AiR-E on each box. NaN for a map that is zero everywhere."""


@dataclass(frozen=True)
class LookView:
    photo: Image.Image
    size: Size
    """The photo's before it was scaled down, which the boxes refer to."""
    question: Passage | None
    reply: Passage
    whole: np.ndarray
    boxes: np.ndarray
    """(boxes, 4)."""
    scores: np.ndarray
    """(maps, boxes): of the whole map, the question's words and the reply's words."""
    centre_scores: np.ndarray
    """(boxes,): of the `center` baseline."""
    settings: Mapping[str, str]

    @property
    def passages(self) -> dict[str, Passage]:
        return ({"question": self.question} if self.question else {}) | {"reply": self.reply}

    @property
    def headings(self) -> dict[str, str]:
        return {"question": "Question", "reply": "Answer" if self.question else "Description"}

    @cached_property
    def maps(self) -> list[MapView]:
        """The whole map, and then each word's."""
        scores, whole = iter(self.scores), "Whole question" if self.question else "Whole description"
        maps = [MapView("whole", None, whole, self.whole, None, next(scores))]
        for part, passage in self.passages.items():
            for position, word in enumerate(passage.words):
                share = None if passage.on_image is None else float(passage.on_image[position])
                maps.append(MapView(part, position, word, passage.maps[position], share, next(scores)))
        return maps

    @property
    def reply_has_own_maps(self) -> bool:
        return not (self.question and len(self.reply.maps) and (self.reply.maps == self.whole).all())

    @property
    def caveat(self) -> str:
        rows, columns = self.whole.shape
        shows = "where attention went"
        if self.settings["method"] == "lens":
            shows += ", weighted in the reply by how much each place resembles the word"
        caveat = (
            f"A map has only {columns}×{rows} cells, and runs from its own lowest value (dark) "
            f"to its own highest (bright). It shows {shows}, not why the model said what it did."
        )
        if self.reply_has_own_maps:
            return caveat
        return f"{caveat} This model does not look again as it answers: the answer has the question's map."

    @property
    def signature(self) -> str:
        rest = (f"{name} {self.settings[name]}" for name in ("method", "resolution") if name in self.settings)
        return ", ".join([self.settings["model"], *rest])
