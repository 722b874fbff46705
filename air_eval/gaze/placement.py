"""Where the image sat in the coordinates of a fixation table."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from air_eval.errors import AirError

FORMS = "pixels, fractions, fit:1920x1080, center:1920x1080 or box:LEFT,TOP,WIDTH,HEIGHT"

_SCREEN = re.compile(r"(fit|center):\s*([1-9]\d*)\s*[x×]\s*([1-9]\d*)", re.IGNORECASE)


@dataclass(frozen=True)
class Placement:
    kind: str
    terms: tuple[float | str, ...] = ()
    """The screen's width and height, or a box's four numbers or column names."""

    @property
    def columns(self) -> list[str]:
        return [term for term in self.terms if isinstance(term, str)]

    def boxes(self, sizes: np.ndarray, column: Callable[[str], np.ndarray]) -> np.ndarray:
        """(trials, 4) left, top, width and height, for images of `sizes` pixels."""
        if self.kind == "pixels":
            return np.hstack([np.zeros(sizes.shape), sizes])
        if self.kind == "box":
            boxes = np.column_stack(
                [column(term) if isinstance(term, str) else np.full(len(sizes), term) for term in self.terms]
            )
            # In a column, a side that is not positive stands for a missing value.
            sides = [axis for axis in (2, 3) if isinstance(self.terms[axis], str)]
            boxes[(boxes[:, sides] <= 0).any(axis=1)] = np.nan
            return boxes
        screen = np.array(self.terms)
        shown = sizes * (screen / sizes).min(1, keepdims=True) if self.kind == "fit" else sizes
        return np.hstack([(screen - shown) / 2, shown])


def number_or_column(text: str | float) -> float | str:
    try:
        return float(text)
    except ValueError:
        return str(text).strip()


def parse_placement(text: str) -> Placement:
    if text == "pixels":
        return Placement("pixels")
    if text == "fractions":
        return Placement("box", (0.0, 0.0, 1.0, 1.0))
    if screen := _SCREEN.fullmatch(text):
        return Placement(screen[1].lower(), (float(screen[2]), float(screen[3])))
    if text.startswith("box:") and text.count(",") == 3:
        terms = tuple(map(number_or_column, text.removeprefix("box:").split(",")))
        # A negative height is for coordinates whose y points up.
        if (isinstance(terms[2], str) or terms[2] > 0) and terms[3] != 0:
            return Placement("box", terms)
    raise AirError(f"The placement {text!r} is not understood. Give {FORMS}.")
