"""The general way to run a prompt: whole and alone, with the model's own masks, positions and cache.

It is exact where a shared prefix is not: where the image sees the question, where the text sees the image
by cross-attention, and where layers carry a recurrent state. Only the vision tower's work is shared.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from air_eval.vlm.attention import Attender, Block, running
from air_eval.vlm.greedy import Greedy
from air_eval.vlm.prompts import TOKEN_INPUTS, Observer, first_tokens
from air_eval.vlm.recorder import Recorder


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
    """Of any prompt about the image, with its features in place of its pixels."""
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
            output = self.model.model(**first_tokens(self.inputs, self.length), use_cache=False)
        return output.last_hidden_state[0].to(self.image_columns.device)[self.image_columns]

    def ask(self, tokens: Tensor, is_token: Tensor, recorder: Recorder) -> "Prompt":
        (own,) = tokens
        return Prompt(self, _joined(first_tokens(self.inputs, self.length), self.as_text(own)), recorder)

    def as_text(self, tokens: Tensor) -> dict[str, Tensor]:
        """The inputs of more tokens like the prompt's last."""
        like = {name: self.inputs[name][:, -1:] for name in TOKEN_INPUTS if name in self.inputs}
        return {name: one.repeat_interleave(len(tokens), dim=1) for name, one in like.items()} | {
            "input_ids": tokens[None]
        }

    def as_reply(self, tokens: Tensor) -> dict[str, Tensor]:
        marks = {name: torch.full_like(tokens[None], mark) for name, mark in self.reply_marks.items()}
        return self.as_text(tokens) | marks


class Prompt:
    """`Prompts` in a batch of one, as padding would run through a recurrent state."""

    def __init__(self, image: WholePrompt, inputs: dict[str, Any], recorder: Recorder) -> None:
        self._image, self._inputs, self._recorder = image, inputs, recorder
        self._model, self._language_model = image.model, image.model.get_decoder()
        # transformers is renaming it.
        parameters = inspect.signature(self._model.forward).parameters
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"
        self.tokens = inputs["input_ids"].tolist()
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
            watcher = Watcher(image.layers, image.length, observe, before)
            output = self._run(watcher, **inputs, use_cache=True, logits_to_keep=1)
        self._positions = given.get("position_ids")
        self._cache, self._first_logits = output[self._cache_name], output.logits
        self.last_looks = torch.stack(looks, dim=1)

    def generate(self, greedy: Greedy, observe: Observer | None) -> None:
        cache, logits = self._branch(), self._first_logits
        while greedy.choose(logits[:, -1]):
            written, layers = len(greedy.replies[0]), list[Tensor]()
            watcher = Watcher(self._image.layers if observe else (), 0, layers.append)
            logits = self._go_on(watcher, cache, greedy.last_tokens()[0], written - 1)
            if observe:
                observe(greedy.going, torch.stack([self._on_image(one, written) for one in layers], dim=1))

    def logits(self, rows: list[int], tokens: Tensor, is_token: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return self._with_gradients(tokens[0])
        later = torch.cat([self._go_on(Attender(), self._branch(), own, 0) for own in tokens])
        return torch.cat([self._first_logits.expand(len(later), -1, -1), later], dim=1)

    def _with_gradients(self, reply: Tensor) -> Tensor:
        """Runs the prompt again with its reply, since no gradient passes through a recurrent cache."""
        image = self._image
        watcher = Attender()
        if "gradient" in self._recorder.extras:
            watcher = Watcher(image.layers, image.length, self._recorder.follow, zero=self.end_of_backward)
        inputs = _joined(self._inputs, image.as_reply(reply))
        return self._run(watcher, **inputs, use_cache=False, logits_to_keep=len(reply) + 1).logits

    def _go_on(self, attender: Attender, cache: Any, tokens: Tensor, written: int) -> Tensor:
        inputs = self._image.as_reply(tokens)
        inputs = {name: inputs[name] for name in inputs.keys() & {"input_ids", "cross_attention_mask"}}
        if self._positions is not None:
            # Qwen keeps their offset in the model, where any other call overwrites it.
            steps = torch.arange(len(tokens), device=self._positions.device)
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
        forgotten = (
            0 if self._image.is_cross_attention else len(self.tokens[0]) + written - attention.shape[-1]
        )
        return self._recorder.on_image(torch.nn.functional.pad(attention[:, :, 0], (forgotten, 0)))


def _joined(inputs: Mapping[str, Any], more: Mapping[str, Tensor]) -> dict[str, Any]:
    return {**inputs, **{name: torch.cat([inputs[name], one], dim=1) for name, one in more.items()}}
