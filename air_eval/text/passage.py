"""A text with a map for each of its words."""

from dataclasses import dataclass

import numpy as np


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

    @property
    def words(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans.tolist()]
