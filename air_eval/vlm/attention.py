"""Taking over a language model's attention, through transformers' attention and mask interfaces.

The model still says what each token may see, and how its scores are scaled and capped. All of it is
computed in float32, whatever the precision of the model.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from air_eval.errors import AirError
from air_eval.vlm.precision import float32_projections

IMPLEMENTATION = "air_eval"
_NOT_COMPUTED = {"s_aux": "learned sinks", "position_bias": "a bias by position"}


class Block(NamedTuple):
    """One layer's attention, with (batch, heads, tokens, width) queries, keys and values."""

    query: Tensor
    key: Tensor
    value: Tensor
    mask: Tensor | None
    """(batch, 1, queries, keys): what may be seen, or else what is added to the scores. None is causal."""
    scale: float
    softcap: float | None

    def weigh(self, scores: Tensor) -> Tensor:
        """Turn (batch, heads, queries, keys) products into probabilities."""
        scale = self.scale
        if self.softcap is not None:
            scores, scale = (scores * (scale / self.softcap)).tanh(), self.softcap
        if self.mask is not None and self.mask.dtype != torch.bool:
            return self.mask.add(scores, alpha=scale).softmax(dim=-1)
        scores = scores * scale
        if self.mask is not None or scores.shape[2] > 1:
            scores = scores.masked_fill_(~self._stated_mask(), -torch.inf)
        return scores.softmax(dim=-1)

    def grouped_queries(self) -> Tensor:
        """The query heads that share a key head become rows of one matrix."""
        return self.query.reshape(*self.key.shape[:2], -1, self.query.shape[-1])

    def probabilities(self) -> Tensor:
        return self.weigh((self.grouped_queries() @ self.key.mT).view(*self.query.shape[:3], -1))

    def mix(self, probabilities: Tensor) -> Tensor:
        grouped = probabilities.view(*self.key.shape[:2], -1, self.key.shape[2])
        return (grouped @ self.value).view(*self.query.shape[:3], -1)

    def output(self) -> Tensor:
        """What `mix` gives, without ever holding all the probabilities."""
        if self.softcap is not None:  # SDPA has none
            return torch.cat([head.mix(head.probabilities()) for head in self._heads()], dim=1)
        # With `enable_gqa`, CUDA would build the whole matrix in float32.
        shared = self.query.shape[1] // self.key.shape[1]
        key, value = (part.repeat_interleave(shared, dim=1) for part in (self.key, self.value))
        is_causal = self.mask is None and self.query.shape[2] > 1
        return scaled_dot_product_attention(
            self.query, key, value, self.mask, is_causal=is_causal, scale=self.scale
        )

    def mean(self) -> Tensor:
        """(queries, keys): the heads' mean probabilities in a batch of one."""
        total = self.query.new_zeros(self.query.shape[2], self.key.shape[2])
        for head in self._heads():
            total += head.probabilities()[0, 0]
        return total / self.query.shape[1]

    def rows(self, rows: slice) -> "Block":
        """The attention of some of the queries."""
        return self._replace(query=self.query[:, :, rows], mask=self._stated_mask()[:, :, rows])

    def _heads(self) -> Iterator["Block"]:
        mask, shared = self._stated_mask(), self.query.shape[1] // self.key.shape[1]
        for head, query in enumerate(self.query.split(1, dim=1)):
            key, value = (part[:, head // shared, None] for part in (self.key, self.value))
            yield self._replace(query=query, key=key, value=value, mask=mask)

    def _stated_mask(self) -> Tensor:
        if self.mask is not None:
            return self.mask
        queries, keys = self.query.shape[2], self.key.shape[2]
        return self.query.new_ones(1, 1, queries, keys, dtype=torch.bool).tril(keys - queries)


class Attender:
    """Computes the attention of one forward pass."""

    def mask(self, **description: Any) -> Tensor | None:
        """A `Block.mask`, from what transformers gives to a mask interface."""
        from transformers.masking_utils import sdpa_mask

        # Otherwise None could also stand for a mask that hides nothing.
        description["allow_is_bidirectional_skip"] = False
        return sdpa_mask(**description)

    def attend(self, layer: int, block: Block) -> Tensor:
        """(batch, heads, queries, width)."""
        return block.output()


_running: ContextVar[Attender] = ContextVar("running")


def attention_modules(language_model: Any) -> dict[int, Any]:
    """By the number of their layer. A linear-attention layer has none."""
    return {
        module.layer_idx: module
        for module in language_model.modules()
        if "layer_idx" in vars(module)
        and all(hasattr(module, name) for name in ("q_proj", "k_proj", "o_proj"))
    }


@contextmanager
def taken_over(language_model: Any) -> Iterator[None]:
    """Prepare the model for `running`, once for many forward passes."""
    before = language_model.config._attn_implementation  # transformers has only a setter
    if before == IMPLEMENTATION:
        yield
        return
    from transformers import AttentionInterface, AttentionMaskInterface

    AttentionInterface.register(IMPLEMENTATION, _attention)
    AttentionMaskInterface.register(IMPLEMENTATION, lambda **description: _running.get().mask(**description))
    with ExitStack() as undo:
        undo.callback(language_model.set_attn_implementation, before)
        language_model.set_attn_implementation(IMPLEMENTATION)
        if language_model.config._attn_implementation != IMPLEMENTATION:
            raise AirError(
                "The language model does not use transformers' attention interface, so it cannot be read."
            )
        modules, dtype = attention_modules(language_model).values(), language_model.dtype
        undo.enter_context(float32_projections(part for one in modules for part in (one.q_proj, one.k_proj)))
        # The rotation's sines and cosines take the precision of its first argument.
        undo.enter_context(_first_argument_in(torch.float32, language_model.rotary_emb))
        for module in modules if dtype != torch.float32 else ():
            # A gate that comes from the queries' projection, as in Qwen3.5, would hand on float32.
            undo.enter_context(_first_argument_in(dtype, module.o_proj))
        yield


@contextmanager
def running(language_model: Any, attender: Attender) -> Iterator[None]:
    """Hand the language model's attention to `attender` for one forward pass."""
    token = _running.set(attender)
    try:
        with taken_over(language_model):
            yield
    finally:
        _running.reset(token)


def _first_argument_in(dtype: torch.dtype, module: nn.Module) -> Any:
    return module.register_forward_pre_hook(lambda _, args: (args[0].to(dtype), *args[1:]))


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float,
    softcap: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    for name, what in _NOT_COMPUTED.items():
        if options.get(name) is not None:
            raise AirError(f"The model's attention has {what}, which is not supported.")
    if (mask := attention_mask) is not None:
        mask = mask.to(query.device, torch.bool if mask.dtype == torch.bool else torch.float32)
    block = Block(query.float(), key.float(), value.float(), mask, scaling, softcap)
    return _running.get().attend(module.layer_idx, block).to(value.dtype).transpose(1, 2).contiguous(), None
