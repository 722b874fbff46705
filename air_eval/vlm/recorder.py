"""Reducing attention as the model computes it, one layer at a time."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from air_eval.vlm.attention import Block

Extra = Literal["gradient", "rollout", "generic"]
"""What a method needs beyond each head's attention."""
Parts = Sequence[np.ndarray]
"""Parts of a question that get maps of their own. Each is the (words, 2) spans of its words."""
ByRow = Callable[[Tensor], Tensor]


def _as_it_is(attention: Tensor) -> Tensor:
    return attention


class Recorder:
    """Keeps, of each layer, the attention to the image's tokens from groups of the text's.

    A question's first group is all of it, and the others are its parts.
    """

    def __init__(self, groups: Tensor, image_columns: Tensor, extras: Collection[Extra]) -> None:
        self.weights = groups / groups.sum(dim=-1, keepdim=True).clamp(min=1)
        """(batch, groups, text tokens)."""
        self.image_columns = image_columns
        """(image tokens,) among the keys, or (batch, image tokens) if the rows have different images."""
        self.extras = extras
        self.heads: list[Tensor] = []
        """Per layer, (batch, groups, heads, image tokens)."""
        self.gradients: dict[int, Tensor] = {}
        """Per layer, (batch, groups, image tokens). The backward pass fills it."""
        self.flows: list[Tensor] = []
        """Per attention block, the heads' mean (batch, text tokens, keys), for rollout."""
        self.before: list[Block] = []
        """Per layer of a decoder, the attention of the tokens before the text, for rollout."""
        self._followed = 0

    def add_layer(self, attention: Tensor, by_row: ByRow = _as_it_is) -> None:
        """Take probabilities that `by_row` makes (batch, heads, text tokens, keys, with the image's)."""
        if "gradient" in self.extras and attention.requires_grad:
            self.follow(attention, by_row)
            attention = attention.detach()
        attention = by_row(attention)
        self.heads.append(self._over_groups(attention))
        self.add_flow(attention)

    def add_flow(self, attention: Tensor) -> None:
        if "rollout" in self.extras:
            self.flows.append(attention.detach().float().mean(dim=1).to(self.weights.device))

    def follow(self, attention: Tensor, by_row: ByRow = _as_it_is) -> None:
        """Await the gradient of the next layer's probabilities. Rows after the text's are left out."""
        attention.register_hook(partial(self._add_gradient, self._followed, attention.detach(), by_row))
        self._followed += 1

    def end_of_backward(self, embeddings: Tensor) -> Tensor:
        """The method gradient goes back to the text's embeddings, whatever is frozen, and no further."""
        return embeddings.detach().requires_grad_() if "gradient" in self.extras else embeddings

    def on_image(self, rows: Tensor) -> Tensor:
        """From (..., keys) on any layer's device to (..., image tokens) on the recorder's."""
        return at_columns(rows.to(self.weights.device), self.image_columns)

    def _add_gradient(self, layer: int, attention: Tensor, by_row: ByRow, gradient: Tensor) -> None:
        gains = by_row(attention * gradient)[:, :, : self.weights.shape[-1]].clamp(min=0)
        self.gradients[layer] = self._over_groups(gains).mean(dim=2)

    def _over_groups(self, rows: Tensor) -> Tensor:
        return self.on_image((self.weights[:, None].to(rows.device) @ rows.float()).transpose(1, 2))


def at_columns(rows: Tensor, columns: Tensor) -> Tensor:
    """From (batch, …, keys), by a `Recorder.image_columns`."""
    if columns.ndim == 1:
        return rows[..., columns]
    return rows.gather(-1, columns.view(len(rows), *[1] * (rows.ndim - 2), -1).expand(*rows.shape[:-1], -1))


def token_groups(is_question: Tensor, token_spans: Sequence[np.ndarray], parts: Sequence[Parts]) -> Tensor:
    """(batch, groups, tokens) for a `Recorder`, from each question's (tokens, 2) spans in its own text."""
    groups = np.zeros((len(is_question), max(map(len, parts), default=0), is_question.shape[1]), bool)
    for own, spans, own_parts in zip(groups, token_spans, parts):
        for group, words in zip(own, own_parts):
            group[: len(spans)] = ((spans[:, 0] < words[:, 1:]) & (spans[:, 1] > words[:, :1])).any(axis=0)
    return torch.cat([is_question[:, None], torch.from_numpy(groups).to(is_question.device)], dim=1)
