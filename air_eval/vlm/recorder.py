"""Reducing attention as the model computes it, one layer at a time."""

from collections.abc import Collection
from functools import partial
from typing import Literal

import torch
from torch import Tensor

Extra = Literal["gradient", "rollout", "generic"]
"""What a method needs beyond each head's attention."""


class Recorder:
    """Keeps, of each layer, the attention from the question's tokens to the image's."""

    def __init__(self, is_question: Tensor, image_columns: Tensor, extras: Collection[Extra]) -> None:
        self.weights = is_question / is_question.sum(dim=1, keepdim=True)
        self.image_columns = image_columns
        self.extras = extras
        self.heads: list[Tensor] = []
        """Per layer, (batch, heads, image tokens)."""
        self.gradients: dict[int, Tensor] = {}
        """Per layer, (batch, image tokens). The backward pass fills it."""
        self.flows: list[Tensor] = []
        """Per attention block, the heads' mean (batch, text tokens, keys), for rollout."""

    def add_layer(self, attention: Tensor) -> None:
        """Take (batch, heads, text tokens, keys) probabilities whose keys include the image."""
        if "gradient" in self.extras:
            attention.register_hook(partial(self._add_gradient, len(self.heads), attention.detach()))
        self.heads.append(self._over_question(attention.detach()))
        self.add_flow(attention)

    def add_flow(self, attention: Tensor) -> None:
        if "rollout" in self.extras:
            self.flows.append(attention.detach().float().mean(dim=1))

    def _add_gradient(self, layer: int, attention: Tensor, gradient: Tensor) -> None:
        self.gradients[layer] = self._over_question((attention * gradient).clamp(min=0)).mean(dim=1)

    def _over_question(self, rows: Tensor) -> Tensor:
        return torch.einsum("bhtk,bt->bhk", rows.float(), self.weights)[..., self.image_columns]
