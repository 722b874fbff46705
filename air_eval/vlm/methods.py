"""Ways to make one map of all layers and heads without seeing any region."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import kl_div

from air_eval.vlm.adapter import Reading
from air_eval.vlm.recorder import Extra

LayerMaps = tuple[np.ndarray, np.ndarray]
"""The whole map, and one map for each layer."""

_TINY = 1e-12
"""Keeps attention that has underflowed to 0 out of a denominator."""


@dataclass(frozen=True)
class Method:
    extras: tuple[Extra, ...]
    combine: Callable[..., LayerMaps]
    """From `Reading.heads` and then each of its `extras`, to values on the image's tokens."""

    def maps(self, reading: Reading) -> LayerMaps:
        """(H, W) and (layers, H, W), on the photo."""
        extras = [getattr(reading, name) for name in self.extras]
        whole, layers = self.combine(reading.heads, *extras)
        return reading.layout.to_photo(whole), reading.layout.to_photo(layers)


def _over_layers(layers: np.ndarray) -> LayerMaps:
    return layers.mean(axis=0), layers


def _relative(heads: np.ndarray, generic: np.ndarray) -> LayerMaps:
    asked, anyway = heads.mean(axis=1), generic.mean(axis=1) + _TINY
    return asked.mean(axis=0) / anyway.mean(axis=0), asked / anyway


def _contrast(heads: np.ndarray, generic: np.ndarray) -> LayerMaps:
    """Each token's term of the divergence from the generic prompt's attention, where it has gained."""
    anyway = generic + _TINY
    return _over_layers(np.where(heads > anyway, kl_div(heads, anyway), 0).clip(min=0).mean(axis=1))


METHODS = {
    "mean": Method((), lambda heads: _over_layers(heads.mean(axis=1))),
    "rollout": Method(("rollout",), lambda _, rollout: (rollout[-1], rollout)),
    "gradient": Method(("gradient",), lambda _, gradient: _over_layers(gradient)),
    "relative": Method(("generic",), _relative),
    "contrast": Method(("generic",), _contrast),
}
DEFAULT_METHOD = "contrast"
