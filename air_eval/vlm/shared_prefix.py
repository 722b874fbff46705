"""Causal attention for a batch of texts that all follow one prefix, which holds the image.

The prefix runs once, through SDPA. Its keys and values are then shared by the batch without being
copied, and probabilities are computed only for the rows of the text that follows it. All of it is in
float32, whatever the precision of the model.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from air_eval.errors import AirError
from air_eval.vlm.precision import float32_projections

IMPLEMENTATION = "air_shared_prefix"


@dataclass
class Prefix:
    """Per layer, the prefix's (heads, tokens, width) queries, keys and values."""

    queries: list[Tensor] = field(default_factory=list)
    keys: list[Tensor] = field(default_factory=list)
    values: list[Tensor] = field(default_factory=list)
    scales: list[float] = field(default_factory=list)

    def __len__(self) -> int:
        return self.keys[0].shape[1]

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        self.queries.append(query[0])
        self.keys.append(key[0])
        self.values.append(value[0])
        self.scales.append(scale)
        # With `enable_gqa`, CUDA would build the whole matrix in float32.
        key, value = (part.repeat_interleave(query.shape[1] // key.shape[1], dim=1) for part in (key, value))
        return scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)

    def mean_attention(self, layer: int) -> Tensor:
        """(tokens, tokens): one layer's mean attention within the prefix, recomputed head by head."""
        queries, keys = self.queries[layer], self.keys[layer]
        future = torch.full((len(self), len(self)), -torch.inf, device=keys.device).triu(1)
        total = torch.zeros_like(future)
        for head, query in enumerate(queries):
            key = keys[head * len(keys) // len(queries)]
            total += (query @ key.T * self.scales[layer] + future).softmax(dim=-1)
        return total / len(queries)


@dataclass
class Continuation:
    """A batch of texts after the prefix. Per layer, (batch, heads, tokens, width) keys and values."""

    prefix: Prefix
    is_token: Tensor
    """(batch, tokens), false for padding, which may lie anywhere."""
    earlier: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    observe: Callable[[Tensor], None] | None = None
    """Is shown each layer's (batch, heads, new tokens, prefix + tokens) probabilities."""
    layers: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    _hidden: Tensor | None = None

    def extended(self, is_token: Tensor, rows: list[int]) -> "Continuation":
        """A branch in which these rows are about to get more tokens."""
        taken = slice(None) if rows == list(range(len(self.is_token))) else rows
        earlier = [(keys[taken], values[taken]) for keys, values in self.layers]
        return Continuation(self.prefix, torch.cat([self.is_token[rows], is_token], dim=1), earlier)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        layer = len(self.layers)
        if self.earlier:
            key, value = (torch.cat(pair, dim=2) for pair in zip(self.earlier.pop(0), (key, value)))
        self.layers.append((key, value))
        (batch, heads, new, width), groups = query.shape, key.shape[1]
        if self._hidden is None:
            allowed = self.is_token[:, None].expand(-1, new, -1).tril(key.shape[2] - new)
            self._hidden = ~allowed.repeat(1, heads // groups, 1)[:, None]
        # The query heads that share a key head become rows of one matrix.
        rows = query.reshape(batch, groups, -1, width) * scale
        to_text = (rows @ key.mT).masked_fill_(self._hidden, -torch.inf)
        scores = torch.cat([_times_shared(rows, self.prefix.keys[layer].mT), to_text], dim=-1)
        attention = scores.view(batch, heads, new, -1).softmax(dim=-1)
        if self.observe:
            self.observe(attention)
        on_prefix, on_text = attention.view_as(scores).split_with_sizes([len(self.prefix), key.shape[2]], -1)
        return (on_text @ value + _times_shared(on_prefix, self.prefix.values[layer])).view(query.shape)


def _times_shared(rows: Tensor, shared: Tensor) -> Tensor:
    """(batch, heads, m, n) @ (heads, n, p). Broadcasting would copy `shared`, and einsum is slow to start."""
    batch, heads, count, width = rows.shape
    product = rows.transpose(0, 1).reshape(heads, -1, width).bmm(shared)
    return product.view(heads, batch, count, -1).transpose(0, 1)


_running: ContextVar[Prefix | Continuation] = ContextVar("running")


@contextmanager
def running(language_model: Any, part: Prefix | Continuation) -> Iterator[None]:
    """Hand the language model's attention to `part` for one forward pass."""
    from transformers import AttentionInterface

    AttentionInterface.register(IMPLEMENTATION, _attention)
    config = language_model.config
    before, token = config._attn_implementation, _running.set(part)
    config._attn_implementation = IMPLEMENTATION
    attentions = [layer.self_attn for layer in language_model.layers]
    try:
        with (
            float32_projections(linear for one in attentions for linear in (one.q_proj, one.k_proj)),
            # The rotation's sines and cosines take the precision of its first argument.
            language_model.rotary_emb.register_forward_pre_hook(lambda _, args: (args[0].float(), *args[1:])),
        ):
            yield
    finally:
        config._attn_implementation = before
        _running.reset(token)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    part = _running.get()
    length = key.shape[2] if isinstance(part, Prefix) else len(part.prefix) + part.is_token.shape[1]
    if length > (options.get("sliding_window") or length):
        raise AirError(
            f"The prompt has {length} tokens, more than the model's sliding window of "
            f"{options['sliding_window']}, which is not supported. Use a lower `resolution=`."
        )
    mixed = part.attend(query.float(), key.float(), value.float(), scaling)
    return mixed.to(value.dtype).transpose(1, 2).contiguous(), None
