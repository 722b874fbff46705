"""Some questions with their steps' regions found: what every data set hands to a study."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from air_eval.attention.shapes import Shapes
from air_eval.steps.plan import GroundedSteps


@dataclass(frozen=True)
class Decomposed:
    """The sequences have an entry for each question."""

    ids: list[str]
    image_ids: list[str]
    sizes: np.ndarray
    texts: list[str | None]
    answers: Sequence[str | list[str] | None]
    """A list holds two or more."""
    types: list[str | None]
    steps: GroundedSteps
    shapes: Shapes
    left_out: Counter[str]
    tags: Sequence[Mapping[str, str]] = ()
    """Beside the type. Left empty if no question has any."""
    images: np.ndarray | None = None
    """Positions among the images that the data set has listed beforehand, if it has."""
    image_files: Sequence[str] = ()
    """Otherwise, the photos' names."""
    mask_keys: Sequence[bytes] = ()
    """For each of `shapes.masks`, what tells it from any other."""
    left_out_ids: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The questions behind some counts of `left_out`."""
