"""Ways to make one map of all layers and heads without seeing any region."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from air_eval.errors import AirError
from air_eval.vlm.reading import Looks, Reading
from air_eval.vlm.recorder import Extra

LayerMaps = tuple[np.ndarray, np.ndarray]
"""The whole map, and one map for each layer."""

_TINY = 1e-12
"""Keeps attention that has underflowed to 0 out of a denominator."""


@dataclass(frozen=True)
class Method:
    extras: tuple[Extra, ...]
    combine: Callable[[Looks], tuple[Tensor, Tensor]]
    """To (..., tokens) for all layers together, and (..., layers, tokens)."""
    has_lens: bool = False
    """Each word's map then goes through `lens.through_lens`."""

    def of_all_layers(self, looks: Looks) -> Tensor:
        return self.combine(looks)[0]

    def maps(self, reading: Reading) -> LayerMaps:
        """(H, W) and (layers, H, W), on the photo."""
        arrays = {name: torch.from_numpy(getattr(reading, name)) for name in ("heads", *self.extras)}
        whole, layers = self.combine(Looks(reading.layout, **arrays))
        return reading.layout.to_photo(whole.numpy()), reading.layout.to_photo(layers.numpy())


def side_by_side(methods: Sequence[Method]) -> Method:
    """One method whose maps are those of `methods`, joined along their last axis."""

    def combine(looks: Looks) -> tuple[Tensor, Tensor]:
        wholes, layers = zip(*(method.combine(looks) for method in methods))
        return torch.cat(wholes, dim=-1), torch.cat(layers, dim=-1)

    return Method(extras_of(methods), combine)


def extras_of(methods: Sequence[Method]) -> tuple[Extra, ...]:
    return tuple(dict.fromkeys(extra for method in methods for extra in method.extras))


def _over_layers(layers: Tensor) -> tuple[Tensor, Tensor]:
    return layers.mean(dim=-2), layers


def _relative(looks: Looks) -> tuple[Tensor, Tensor]:
    asked, anyway = looks.heads.mean(dim=-2), looks.generic.mean(dim=-2) + _TINY
    return asked.mean(dim=-2) / anyway.mean(dim=-2), asked / anyway


def _contrast(looks: Looks) -> tuple[Tensor, Tensor]:
    """Each token's term of the divergence from the generic prompt's attention, where it has gained."""
    anyway = looks.generic + _TINY
    gain = (looks.heads - anyway).clamp(min=0)
    return _over_layers((looks.heads * (gain / anyway).log1p() - gain).clamp(min=0).mean(dim=-2))


METHODS = {
    "mean": Method((), lambda looks: _over_layers(looks.heads.mean(dim=-2))),
    "rollout": Method(("rollout",), lambda looks: (looks.rollout[..., -1, :], looks.rollout)),
    "gradient": Method(("gradient",), lambda looks: _over_layers(looks.gradient)),
    "relative": Method(("generic",), _relative),
    "contrast": Method(("generic",), _contrast),
}
DEFAULT_METHOD = "contrast"
LENS = "lens"
_FOR_REPLIES = {LENS: replace(METHODS["contrast"], has_lens=True)}
_NEEDS_THE_WHOLE_TEXT = ("gradient", "rollout")


def find_method(name: str, *others: str, for_replies: bool = False) -> Method:
    """`others` are further names that the caller offers."""
    offered = METHODS
    if for_replies:
        offered = {
            key: one for key, one in METHODS.items() if key not in _NEEDS_THE_WHOLE_TEXT
        } | _FOR_REPLIES
    if name in offered:
        return offered[name]
    fault = f"There is no method {name!r}."
    if name in _NEEDS_THE_WHOLE_TEXT:
        fault = f"The method {name} needs the whole text at once, and cannot map words as they are written."
    elif name in _FOR_REPLIES:
        fault = f"The method {name} is only for the words that a chat model generates."
    raise AirError(f"{fault} Choose from: {', '.join([*offered, *others])}.")
