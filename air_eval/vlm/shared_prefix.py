"""The fast way to run a batch of prompts: each follows a prefix, which holds its image.

A photo's prefix runs once, through SDPA. Its keys and values are then shared by its questions without being
copied, and probabilities are computed only for the rows of the text that follows it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from air_eval.vlm.attention import Attender, Block, running
from air_eval.vlm.greedy import Greedy
from air_eval.vlm.packing import Slots, packed
from air_eval.vlm.prompts import Observer, with_features
from air_eval.vlm.recorder import Recorder, at_columns
from air_eval.vlm.tower import joined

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
PREFIX_TOKENS_AT_ONCE = 4096


@dataclass(frozen=True)
class Prefix:
    """One photo's prompt, up to the end of the image."""

    tokens: list[int]
    inputs: Mapping[str, Tensor]
    features: Mapping[str, Any]
    image_columns: Tensor


class Prefixes(Attender):
    """The prefixes of one pass, which have run. `offsets` says what the model added to their positions."""

    def __init__(self, model: Any, prefixes: Sequence[Prefix], offsets: Callable[[int], list[int]]) -> None:
        self.model, self.language_model = model, model.get_decoder()
        # Those of one length run together, so that none needs padding.
        order = sorted(range(len(prefixes)), key=lambda number: len(prefixes[number].tokens))
        self.places = [order.index(number) for number in range(len(prefixes))]
        """Of each of `prefixes` in all that follows."""
        self.each = [prefixes[number] for number in order]
        self.device, self.longest = self.each[0].image_columns.device, len(self.each[-1].tokens)
        self.layers: list[list[Tensor]] = []
        """The keys and the values, (photos, heads, tokens, width), with zeros after a shorter prefix."""
        self.blocks: list[Block] = []
        """For rollout, and only of a lone photo, as the queries take more memory than all else."""
        self.image_states: list[Tensor] = []
        self.next_positions: list[int] = []
        for some in packed(self.each, _length, PREFIX_TOKENS_AT_ONCE, _length):
            self._running = slice(len(self.image_states), len(self.image_states) + len(some))
            inputs = with_features(*map(joined, zip(*((one.inputs, one.features) for one in some))))
            with running(self.language_model, self):
                states = model.model(**inputs, use_cache=False).last_hidden_state.to(self.device)
            self.image_states += [own[one.image_columns] for one, own in zip(some, states)]
            self.next_positions += [_length(some[0]) + offset for offset in offsets(len(some))]

    def attend(self, layer: int, block: Block) -> Tensor:
        if len(self.each) == 1:
            self.blocks.append(block)
            self.layers.append([block.key, block.value])
            return block.output()
        if layer == len(self.layers):
            shape = (len(self.each), block.key.shape[1], self.longest)
            self.layers.append([one.new_zeros(*shape, one.shape[-1]) for one in (block.key, block.value)])
        for kept, one in zip(self.layers[layer], (block.key, block.value)):
            kept[self._running, :, : one.shape[2]] = one
        return block.output()


def _length(prefix: Prefix) -> int:
    return len(prefix.tokens)


@dataclass(frozen=True)
class SharedPrefix:
    """An `ImagePrompt` for each row of a batch: that at its place among the `prefixes`."""

    prefixes: Prefixes
    places: list[int]

    @cached_property
    def image_columns(self) -> Tensor:
        columns = [self.prefixes.each[place].image_columns for place in self.places]
        return columns[0] if len(set(self.places)) == 1 else pad_sequence(columns, batch_first=True)

    @property
    def image_states(self) -> Tensor:
        return self.prefixes.image_states[self.places[0]]

    @cached_property
    def slots(self) -> Slots:
        return Slots(self.places, len(self.prefixes.each), self.prefixes.device)

    @cached_property
    def is_token(self) -> Tensor:
        """(batch, tokens of the longest prefix)."""
        lengths = torch.tensor([[_length(self.prefixes.each[place])] for place in self.places])
        return (torch.arange(self.prefixes.longest) < lengths).to(self.prefixes.device)

    @cached_property
    def last_positions(self) -> Tensor:
        """(batch, 1)."""
        positions = [[self.prefixes.next_positions[place] - 1] for place in self.places]
        return torch.tensor(positions, device=self.prefixes.device)

    def take(self, rows: Sequence[int]) -> "SharedPrefix":
        return SharedPrefix(self.prefixes, [self.places[row] for row in rows])

    def ask(self, tokens: Tensor, is_token: Tensor, recorder: Recorder) -> "Branches":
        return Branches(self, tokens, is_token, recorder)


@dataclass
class Continuation(Attender):
    """A batch of texts after their prefixes. Per layer, (batch, heads, tokens, width) keys and values."""

    prefix: SharedPrefix
    is_token: Tensor
    """(batch, tokens), false for padding, which may lie anywhere."""
    earlier: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    observe: Callable[[Tensor], None] | None = None
    """Is shown each layer's (batch, heads, new tokens, prefix + tokens) probabilities."""
    layers: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def extended(self, is_token: Tensor, rows: list[int]) -> "Continuation":
        """A branch in which these rows are about to get more tokens."""
        if rows == list(range(len(self.is_token))):
            return Continuation(self.prefix, torch.cat([self.is_token, is_token], dim=1), list(self.layers))
        taken = torch.tensor(rows, device=is_token.device)  # A list would be sent again for each layer.
        earlier = [(keys[(own := taken.to(keys.device))], values[own]) for keys, values in self.layers]
        return Continuation(
            self.prefix.take(rows), torch.cat([self.is_token[taken], is_token], dim=1), earlier
        )

    def run(self, embeddings: Tensor) -> Tensor:
        """The last layer's states of the new tokens."""
        positions = self.prefix.last_positions + self.is_token.cumsum(dim=1)[:, -embeddings.shape[1] :]
        with running(language_model := self.prefix.prefixes.language_model, self):
            output = language_model(
                inputs_embeds=embeddings,
                position_ids=positions.to(embeddings.device),
                attention_mask=self.is_token,  # or the positions of padding would pass for packed texts
                use_cache=False,
            )
        return output.last_hidden_state.to(self.is_token.device)

    def mask(self, **description: Any) -> Tensor:
        # The model's rule is given each token's place without the padding, which a window must not count.
        is_token = torch.cat([self.prefix.is_token, self.is_token], dim=1)
        is_token = is_token.to(description["device"])[:, None, None]
        keys, new = is_token.cumsum(dim=-1) - 1, description["q_length"]
        rows = torch.arange(len(keys), device=keys.device).view(-1, 1, 1, 1)
        is_seen = description["mask_function"](rows, rows[:1], keys[..., -new:].mT, keys) & is_token
        return torch.where(is_seen, 0.0, -torch.inf)

    def attend(self, layer: int, block: Block) -> Tensor:
        key, value, slots = block.key, block.value, self.prefix.slots
        shared_key, shared_value = self.prefix.prefixes.layers[layer]
        if self.earlier:
            key, value = (torch.cat(pair, dim=2) for pair in zip(self.earlier.pop(0), (key, value)))
        self.layers.append((key, value))
        rows = block.grouped_queries()
        scores = torch.cat([slots.by_row(slots.by_photo(rows) @ shared_key.mT), rows @ key.mT], dim=-1)
        attention = block.weigh(scores.view(*block.query.shape[:3], -1))
        if self.observe:
            self.observe(attention)
        on_prefix, on_text = attention.view_as(scores).split_with_sizes(
            [shared_key.shape[2], key.shape[2]], -1
        )
        from_prefix = slots.by_row(slots.by_photo(on_prefix) @ shared_value).flatten(0, 1)
        return from_prefix.baddbmm(on_text.flatten(0, 1), value.flatten(0, 1)).reshape(block.query.shape)


class Branches:
    """`Prompts` that share their prefixes."""

    def __init__(self, prefix: SharedPrefix, tokens: Tensor, is_token: Tensor, recorder: Recorder) -> None:
        model, each = prefix.prefixes.model, prefix.prefixes.each
        self._embed, self._head = model.get_input_embeddings(), model.lm_head
        recorder.before, lengths = prefix.prefixes.blocks, is_token.sum(dim=1)
        self.tokens = [
            each[place].tokens + own[:length]
            for place, own, length in zip(prefix.places, tokens.tolist(), lengths.tolist())
        ]
        rows, last, looks = torch.arange(len(tokens), device=tokens.device), lengths - 1, []

        def observe(attention: Tensor) -> None:
            recorder.add_layer(attention)
            looks.append(
                attention.detach()[rows.to(attention.device), :, last.to(attention.device)].to(last.device)
            )

        self.end_of_backward = recorder.end_of_backward(self._embed(tokens))
        self._text = Continuation(prefix, is_token, observe=observe)
        self._last_states = self._text.run(self.end_of_backward)[rows, last, None]
        self._text.observe = None
        self.last_looks = recorder.on_image(torch.stack(looks, dim=1))

    def keep_first(self, count: int) -> "Branches":
        """Only so many rows go on."""
        self.tokens, self.last_looks = self.tokens[:count], self.last_looks[:count]
        self._last_states = self._last_states[:count]
        return self

    def generate(self, greedy: Greedy, observe: Observer | None) -> None:
        text, states = self._text, self._last_states
        while rows := greedy.choose(self._head(states[:, 0])):
            last = greedy.last_tokens()
            text, layers = text.extended(torch.ones_like(last, dtype=torch.bool), rows), list[Tensor]()
            text.observe = layers.append if observe else None
            states = text.run(self._embed(last))
            if observe:
                looks = torch.stack([layer.to(last.device) for layer in layers], dim=1)[..., 0, :]
                observe(greedy.going, at_columns(looks, self._columns(text.prefix)))

    def logits(self, rows: list[int], tokens: Tensor, is_token: Tensor) -> Tensor:
        states = self._text.extended(is_token, rows).run(self._embed(tokens))
        return self._head(torch.cat([self._last_states[rows], states], dim=1))

    def _columns(self, prefix: SharedPrefix) -> Tensor:
        """As wide as at the start, also when the largest image's replies have ended."""
        return pad(prefix.image_columns, (0, self.last_looks.shape[-1] - prefix.image_columns.shape[-1]))
