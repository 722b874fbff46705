"""The fast way to run a batch of prompts: all follow one prefix, which holds the image.

The prefix runs once, through SDPA. Its keys and values are then shared by the batch without being
copied, and probabilities are computed only for the rows of the text that follows it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from air_eval.vlm.attention import Attender, Block, running
from air_eval.vlm.greedy import Greedy
from air_eval.vlm.prompts import Observer
from air_eval.vlm.recorder import Recorder

LANGUAGE_MODELS = (
    *("llama", "mistral", "ministral", "ministral3", "gemma3_text"),
    *(
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "qwen2_vl_text",
        "qwen2_5_vl_text",
        "qwen3_vl_text",
        "qwen3_vl_moe_text",
    ),
)
"""Those for which it is exact: the image does not see the text, and tokens meet only in self-attention."""


class SharedPrefix(Attender):
    """An `ImagePrompt`. `next_position` is given the prefix's length once it has run."""

    def __init__(
        self, model: Any, inputs: Mapping[str, Any], columns: Tensor, next_position: Callable[[int], int]
    ) -> None:
        self.model, self.language_model, self.image_columns = model, model.get_decoder(), columns
        self.tokens: list[int] = inputs["input_ids"][0].tolist()
        self.layers: list[Block] = []
        with running(self.language_model, self):
            states = model.model(**inputs, use_cache=False).last_hidden_state
        self.image_states = states[0].to(columns.device)[columns]
        self.next_position = next_position(len(self.tokens))

    def attend(self, layer: int, block: Block) -> Tensor:
        self.layers.append(block)
        return block.output()

    def ask(self, tokens: Tensor, is_token: Tensor, recorder: Recorder) -> "Branches":
        return Branches(self, tokens, is_token, recorder)


@dataclass
class Continuation(Attender):
    """A batch of texts after the prefix. Per layer, (batch, heads, tokens, width) keys and values."""

    prefix: SharedPrefix
    is_token: Tensor
    """(batch, tokens), false for padding, which may lie anywhere."""
    earlier: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    observe: Callable[[Tensor], None] | None = None
    """Is shown each layer's (batch, heads, new tokens, prefix + tokens) probabilities."""
    layers: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def extended(self, is_token: Tensor, rows: list[int]) -> "Continuation":
        """A branch in which these rows are about to get more tokens."""
        taken = slice(None) if rows == list(range(len(self.is_token))) else rows
        earlier = [(keys[taken], values[taken]) for keys, values in self.layers]
        return Continuation(self.prefix, torch.cat([self.is_token[rows], is_token], dim=1), earlier)

    def run(self, embeddings: Tensor) -> Tensor:
        """The last layer's states of the new tokens."""
        positions = self.prefix.next_position + self.is_token.cumsum(dim=1)[:, -embeddings.shape[1] :] - 1
        with running(self.prefix.language_model, self):
            output = self.prefix.language_model(
                inputs_embeds=embeddings,
                position_ids=positions.to(embeddings.device),
                attention_mask=self.is_token,  # or the positions of padding would pass for packed texts
                use_cache=False,
            )
        return output.last_hidden_state.to(self.is_token.device)

    def mask(self, **description: Any) -> Tensor | None:
        # The model's rule is given each token's place without the padding, which a window must not count.
        is_token = torch.nn.functional.pad(self.is_token, (len(self.prefix.tokens), 0), value=True)
        is_token = is_token.to(description["device"])[:, None, None]
        keys, new = is_token.cumsum(dim=-1) - 1, description["q_length"]
        rows = torch.arange(len(keys), device=keys.device).view(-1, 1, 1, 1)
        mask = description["mask_function"](rows, rows[:1], keys[..., -new:].mT, keys) & is_token
        return None if new == 1 and mask.all() else mask

    def attend(self, layer: int, block: Block) -> Tensor:
        key, value, shared = block.key, block.value, self.prefix.layers[layer]
        if self.earlier:
            key, value = (torch.cat(pair, dim=2) for pair in zip(self.earlier.pop(0), (key, value)))
        self.layers.append((key, value))
        rows = block.grouped_queries()
        scores = torch.cat([_times_shared(rows, shared.key[0].mT), rows @ key.mT], dim=-1)
        attention = block.weigh(scores.view(*block.query.shape[:3], -1))
        if self.observe:
            self.observe(attention)
        on_prefix, on_text = attention.view_as(scores).split_with_sizes(
            [shared.key.shape[2], key.shape[2]], -1
        )
        return (on_text @ value + _times_shared(on_prefix, shared.value[0])).view(block.query.shape)


class Branches:
    """`Prompts` that share their prefix."""

    def __init__(self, prefix: SharedPrefix, tokens: Tensor, is_token: Tensor, recorder: Recorder) -> None:
        self._embed, self._head = prefix.model.get_input_embeddings(), prefix.model.lm_head
        self._recorder, recorder.before = recorder, prefix.layers
        self.tokens = [prefix.tokens + own[kept].tolist() for own, kept in zip(tokens, is_token)]
        rows, last, looks = list(range(len(tokens))), (is_token.sum(dim=1) - 1).tolist(), []

        def observe(attention: Tensor) -> None:
            recorder.add_layer(attention)
            looks.append(recorder.on_image(attention.detach()[rows, :, last]))

        self.end_of_backward = recorder.end_of_backward(self._embed(tokens))
        self._text = Continuation(prefix, is_token, observe=observe)
        self._last_states = self._text.run(self.end_of_backward)[rows, last, None]
        self.last_looks = torch.stack(looks, dim=1)

    def generate(self, greedy: Greedy, observe: Observer | None) -> None:
        text, states = self._text, self._last_states
        while rows := greedy.choose(self._head(states[:, 0])):
            last = greedy.last_tokens()
            text, layers = text.extended(torch.ones_like(last, dtype=torch.bool), rows), list[Tensor]()
            text.observe = layers.append if observe else None
            states = text.run(self._embed(last))
            if observe:
                looks = torch.stack([layer.to(last.device) for layer in layers], dim=1)
                observe(greedy.going, self._recorder.on_image(looks[..., 0, :]))

    def logits(self, rows: list[int], tokens: Tensor, is_token: Tensor) -> Tensor:
        states = self._text.extended(is_token, rows).run(self._embed(tokens))
        return self._head(torch.cat([self._last_states[rows], states], dim=1))


def _times_shared(rows: Tensor, shared: Tensor) -> Tensor:
    """(batch, heads, m, n) @ (heads, n, p). Broadcasting would copy `shared`, and einsum is slow to start."""
    batch, heads, count, width = rows.shape
    product = rows.transpose(0, 1).reshape(heads, -1, width).bmm(shared)
    return product.view(heads, batch, count, -1).transpose(0, 1)
