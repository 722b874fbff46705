"""A text with a map for each of its words."""

from dataclasses import dataclass

import numpy as np

from air_eval.errors import AirError


@dataclass(frozen=True)
class Passage:
    """A question that a model has read, or a reply that it has written."""

    text: str
    spans: np.ndarray
    """(words, 2): where each word starts and ends in `text`."""
    maps: np.ndarray
    """(words, H, W) grids stretched over the photo."""
    on_image: np.ndarray | None = None
    """(words,): the share of each word's attention that went to the image and not to text."""
    is_cut_off: bool = False
    """The model had not finished."""

    def __post_init__(self) -> None:
        spans, maps = np.shape(self.spans), np.shape(self.maps)
        on_image = maps[:1] if self.on_image is None else np.shape(self.on_image)
        if len(maps) != 3 or spans != (maps[0], 2) or on_image != maps[:1]:
            raise AirError(
                "A passage needs (words, 2) spans, (words, H, W) maps and, if any, (words,) shares on the "
                f"image. {self.text[:40]!r} has {spans}, {maps} and {on_image}."
            )

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans.tolist()]
