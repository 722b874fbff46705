"""What running a model gives. Arrays end in the image's tokens, which a `layout` places on the photo."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from air_eval.errors import AirError
from air_eval.vlm.geometry import Layout

_NOT_RECORDED = torch.empty(0)


@dataclass(frozen=True)
class Looks:
    """The attention of some groups of a text's tokens, still on the model's device."""

    layout: Layout
    heads: Tensor
    """(..., layers, heads, tokens)."""
    generic: Tensor = _NOT_RECORDED
    """(layers, heads, tokens): the same for `GENERIC_PROMPT`."""
    gradient: Tensor = _NOT_RECORDED
    """(..., layers, tokens)."""
    rollout: Tensor = _NOT_RECORDED
    """(..., layers, tokens): the rollout from each layer down."""

    def take(self, *index: int | slice) -> "Looks":
        """Some of the groups, by their leading axes."""
        own = {name: getattr(self, name) for name in ("heads", "gradient", "rollout")}
        return replace(self, **{name: one[index] for name, one in own.items() if one is not _NOT_RECORDED})


@dataclass(frozen=True)
class Reading:
    """One question's short answer, and its `Looks` as arrays."""

    layout: Layout
    answer: str | None
    probability: float
    """Of a right answer; NaN where none is known, and where the model is still thinking."""
    heads: np.ndarray
    generic: np.ndarray | None = None
    gradient: np.ndarray | None = None
    rollout: np.ndarray | None = None
    no_answer: str | None = None
    """Why `answer` is None."""
    tokens: tuple[int, ...] = ()
    """The reply's."""
    parts: np.ndarray = field(default_factory=lambda: np.empty(0))
    """What was kept of the looks of each part of the question."""


@dataclass(frozen=True)
class Writing:
    """A reply of any length. Row n of an array is the token that writes token n; row n + 1 reads it."""

    layout: Layout
    tokens: list[int]
    is_cut_off: bool
    rows: np.ndarray
    """(tokens + 1, image tokens): a method's maps."""
    on_image: np.ndarray
    """(tokens + 1,): the share of the attention that goes to the image, over all layers and heads."""
    layers: np.ndarray
    """(layers, image tokens): the method's maps of each layer, averaged over the rows."""
    question: np.ndarray
    """(image tokens,): its map of the question."""
    parts: np.ndarray
    """(parts, image tokens): its maps of the parts of the question."""


def every_head(looks: Looks) -> Tensor:
    return looks.heads


def finite_array(values: Tensor) -> np.ndarray:
    array = values.cpu().numpy()
    if not np.isfinite(array).all():
        raise AirError('The attention or the output is not finite. Run the model with `precision="float32"`.')
    return array
