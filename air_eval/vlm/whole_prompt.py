"""The general way to run a prompt: whole, with the model's own masks, positions and cache.

It is exact where a shared prefix is not: where the image sees the question, where the text sees the image
by cross-attention, and where layers carry a recurrent state. Only the vision tower's work is shared.
"""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from air_eval.vlm.attention import Attender, Block, running
from air_eval.vlm.greedy import Greedy
from air_eval.vlm.prompts import TOKEN_INPUTS, Observer, first_tokens, with_features
from air_eval.vlm.recorder import Recorder
from air_eval.vlm.tower import joined

PADDED_MODELS = ("gemma", "gemma2", "mllama_text_model", "qwen3_5_text", "qwen3_5_moe_text")
"""Those in which padding on the left is known to change nothing. Others run one prompt at a time."""


@dataclass
class Watcher(Attender):
    """Has probabilities computed only in `layers`, and there only from the row `first` on."""

    layers: Collection[int]
    first: int
    observe: Callable[[Tensor], None]
    before: list[Block] | None = None
    """Collects the attention of the earlier rows."""
    zero: Tensor | None = None
    """Is added to the queries, so that a backward pass to it goes through the probabilities."""

    def mask(self, **description: Any) -> Tensor | None:
        # Padding would see nothing, and its states, which would be no numbers, would spoil the others'.
        mask = super().mask(**description)
        return mask if mask is None or len(mask) == 1 else mask | ~mask.any(dim=-1, keepdim=True)

    def attend(self, layer: int, block: Block) -> Tensor:
        if layer not in self.layers:
            return block.output()
        if self.zero is not None:
            block = block._replace(query=block.query + self.zero.to(block.query.device))
        early, late = block.rows(slice(self.first)), block.rows(slice(self.first, None))
        if self.before is not None:
            self.before.append(early)
        self.observe(attention := late.probabilities())
        if not self.first:
            return late.mix(attention)
        # The image's own matrices are too large to keep for a backward pass, so that makes them again.
        mixed = early.output() if self.zero is None else checkpoint(early.output, use_reentrant=False)
        return torch.cat([mixed, late.mix(attention)], dim=2)


@dataclass
class WholePrompt:
    """An `ImagePrompt`."""

    model: Any
    inputs: Mapping[str, Any]
    """Of any prompt about the image, without its pixels."""
    features: Mapping[str, Any]
    length: int
    """Of the prompt up to the end of the image."""
    image_columns: Tensor
    layers: Collection[int]
    is_cross_attention: bool
    reply_marks: Mapping[str, int]
    """The inputs in which a reply's tokens differ from the prompt's last one."""

    @cached_property
    def image_states(self) -> Tensor:
        with torch.no_grad(), running(self.model.get_decoder(), Attender()):
            inputs = with_features(first_tokens(self.inputs, self.length), self.features)
            output = self.model.model(**inputs, use_cache=False)
        return output.last_hidden_state[0].to(self.image_columns.device)[self.image_columns]

    def ask(self, tokens: Tensor, is_token: Tensor, recorder: Recorder) -> "Prompt":
        assert len(tokens) == 1
        return Prompt(self, with_features(self.followed_by(tokens), self.features), recorder, [0])

    def followed_by(self, tokens: Tensor) -> dict[str, Any]:
        return _joined(first_tokens(self.inputs, self.length), _like_the_last(self.inputs, tokens))


def ask_padded(images: Sequence[WholePrompt], texts: Sequence[list[int]], recorder: Recorder) -> "Prompt":
    """Run a text after each image. The prompts end together, and `recorder` is shifted to match."""
    device, first = images[0].image_columns.device, images[0]
    each = [image.followed_by(torch.tensor([text], device=device)) for image, text in zip(images, texts)]
    inputs = {
        name: pad_sequence([one[name][0] for one in each], batch_first=True, padding_side="left")
        if name in TOKEN_INPUTS
        else torch.cat([one[name] for one in each])
        for name in each[0]
    }
    paddings = [inputs["input_ids"].shape[1] - one["input_ids"].shape[1] for one in each]
    columns = [
        one.image_columns + padding * (not one.is_cross_attention) for one, padding in zip(images, paddings)
    ]
    recorder.image_columns = pad_sequence(columns, batch_first=True)
    recorder.weights = torch.stack([own.roll(-len(text), -1) for own, text in zip(recorder.weights, texts)])
    return Prompt(first, with_features(inputs, joined([one.features for one in images])), recorder, paddings)


class Prompt:
    """`Prompts` that have so much padding on the left. A row whose reply has ended runs on unread."""

    def __init__(
        self, image: WholePrompt, inputs: dict[str, Any], recorder: Recorder, paddings: list[int]
    ) -> None:
        self._image, self._inputs, self._recorder = image, inputs, recorder
        self._is_padded, self._length = any(paddings), inputs["input_ids"].shape[1]
        self._model, self._language_model = image.model, image.model.get_decoder()
        # transformers is renaming it.
        parameters = inspect.signature(self._model.forward).parameters
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"
        self.tokens = [own[padding:] for own, padding in zip(inputs["input_ids"].tolist(), paddings)]
        self.end_of_backward = torch.zeros((), requires_grad=True)
        looks, given = [], dict[str, Any]()

        def observe(attention: Tensor) -> None:
            recorder.add_layer(attention)
            looks.append(recorder.on_image(attention[:, :, -1]))

        before = recorder.before if "rollout" in recorder.extras else None
        with (
            # The method gradient has a pass of its own.
            torch.set_grad_enabled(torch.is_grad_enabled() and "gradient" not in recorder.extras),
            self._language_model.register_forward_pre_hook(
                lambda _, __, arguments: given.update(arguments), with_kwargs=True
            ),
        ):
            watcher = Watcher(image.layers, self._length - recorder.weights.shape[-1], observe, before)
            output = self._run(watcher, **inputs, use_cache=True, logits_to_keep=1)
        self._positions = given.get("position_ids")
        self._cache, self._first_logits = output[self._cache_name], output.logits
        self.last_looks = torch.stack(looks, dim=1)

    def generate(self, greedy: Greedy, observe: Observer | None) -> None:
        cache, logits = self._branch(), self._first_logits
        while greedy.choose(logits[greedy.going, -1]):
            written, layers = len(greedy.replies[greedy.going[0]]), list[Tensor]()
            watcher = Watcher(self._image.layers if observe else (), 0, layers.append)
            logits = self._go_on(watcher, cache, greedy.going, greedy.last_tokens(), written - 1)
            if observe:
                looks = torch.stack([self._on_image(one, written) for one in layers], dim=1)
                observe(greedy.going, looks[greedy.going])

    def logits(self, rows: list[int], tokens: Tensor, is_token: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return self._with_gradients(tokens)
        # The cache has each prompt once, so a prompt's several replies take turns.
        turns, later = [rows[:place].count(row) for place, row in enumerate(rows)], dict[int, Tensor]()
        for turn in range(max(turns) + 1):
            places = [place for place, own in enumerate(turns) if own == turn]
            taken = [rows[place] for place in places]
            later.update(
                zip(places, self._go_on(Attender(), self._branch(), taken, tokens[places], 0)[taken])
            )
        return torch.cat(
            [self._first_logits[rows], torch.stack([later[one] for one in sorted(later)])], dim=1
        )

    def _with_gradients(self, reply: Tensor) -> Tensor:
        """Runs the prompt again with its reply, since no gradient passes through a recurrent cache."""
        image = self._image
        watcher = Attender()
        if "gradient" in self._recorder.extras:
            watcher = Watcher(image.layers, image.length, self._recorder.follow, zero=self.end_of_backward)
        marks = {name: torch.full_like(reply, mark) for name, mark in image.reply_marks.items()}
        inputs = _joined(self._inputs, _like_the_last(self._inputs, reply) | marks)
        return self._run(watcher, **inputs, use_cache=False, logits_to_keep=reply.shape[1] + 1).logits

    def _go_on(self, attender: Attender, cache: Any, rows: list[int], tokens: Tensor, written: int) -> Tensor:
        """The whole batch's logits, once these rows have been given their (rows, tokens)."""
        every_row = tokens.new_zeros(len(self.tokens), tokens.shape[1])
        every_row[rows] = tokens
        inputs = _like_the_last(self._inputs, every_row)
        inputs = {name: inputs[name] for name in inputs.keys() & {"input_ids", "cross_attention_mask"}}
        if self._is_padded:
            more = (0, written + tokens.shape[1])
            inputs["attention_mask"] = torch.nn.functional.pad(self._inputs["attention_mask"], more, value=1)
        if self._positions is not None:
            # Qwen keeps their offset in the model, where any other call overwrites it.
            steps = torch.arange(tokens.shape[1], device=self._positions.device)
            inputs["position_ids"] = self._positions[..., -1:] + 1 + written + steps
        return self._run(attender, **inputs, **{self._cache_name: cache}, use_cache=True).logits

    def _run(self, attender: Attender, **inputs: Any) -> Any:
        with running(self._language_model, attender):
            return self._model(**inputs)

    def _branch(self) -> Any:
        """A copy of the cache. Keys and values are replaced and never changed, so they can be shared."""
        copies = {
            # `deepcopy` itself refuses a tensor that has a gradient's history.
            id(one): one if name in ("keys", "values") else one.detach().clone()
            for layer in self._cache.layers
            for name, held in vars(layer).items()
            for one in (held.values() if isinstance(held, dict) else [held])
            if isinstance(one, Tensor)
        }
        return deepcopy(self._cache, copies)

    def _on_image(self, attention: Tensor, written: int) -> Tensor:
        # A sliding window's cache has forgotten the first keys.
        forgotten = 0 if self._image.is_cross_attention else self._length + written - attention.shape[-1]
        return self._recorder.on_image(torch.nn.functional.pad(attention[:, :, 0], (forgotten, 0)))


def _like_the_last(inputs: Mapping[str, Any], tokens: Tensor) -> dict[str, Tensor]:
    """The inputs of more (batch, tokens) that are like the prompts' last."""
    like = {name: inputs[name][:, -1:] for name in TOKEN_INPUTS if name in inputs}
    return {name: one.repeat_interleave(tokens.shape[1], dim=1) for name, one in like.items()} | {
        "input_ids": tokens
    }


def _joined(inputs: Mapping[str, Any], more: Mapping[str, Tensor]) -> dict[str, Any]:
    return {**inputs, **{name: torch.cat([inputs[name], one], dim=1) for name, one in more.items()}}
