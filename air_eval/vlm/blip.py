"""BLIP for question answering: the question encoder's cross-attention to the image."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from air_eval.errors import AirError
from air_eval.runtime.linear import with_forward
from air_eval.vlm.adapter import Features
from air_eval.vlm.geometry import Layout, View, token_grid
from air_eval.vlm.packing import Slots
from air_eval.vlm.precision import float32_projections
from air_eval.vlm.recorder import Extra, Parts, Recorder, token_groups
from air_eval.vlm.replies import MAX_REPLY_TOKENS, Reply
from air_eval.vlm.tower import Staged, TowerAdapter

_SPLIT_MARK = re.compile(r" ([-']) |(?<=\d) ?([:.,/]) (?=\d)")
"""The tokenizer gives "t-shirt" back as "t - shirt" and "5:35" as "5 : 35", which would count as wrong."""


class Questions(NamedTuple):
    states: Tensor
    is_token: Tensor


class Blip(TowerAdapter[Tensor, Questions]):
    processor_class = "BlipProcessor"
    attention_implementation = "eager"  # the only one that BLIP has

    @property
    def language_parts(self) -> tuple[Any, ...]:
        return self.model.text_encoder, self.model.text_decoder

    @property
    def _stop_tokens(self) -> list[int]:
        return [self.model.config.text_config.sep_token_id]

    def for_another_thread(self) -> Self:
        return self  # `prepare` needs no tokenizer.

    def prepare(self, photo: Image) -> Staged:
        pixels = self.processor.image_processor(photo, return_tensors="pt")["pixel_values"]
        rows, columns = (side // self.model.config.vision_config.patch_size for side in pixels.shape[-2:])
        after_class_token = View(token_grid(rows, columns, first=1))
        return Staged(Layout((after_class_token,), 1 + rows * columns), {"pixel_values": pixels})

    def _tower(self, inputs: Features) -> Features:
        tower = self.model.vision_model
        with with_forward((layer.self_attn for layer in tower.encoder.layers), _through_sdpa):
            return {"patches": tower(**inputs).last_hidden_state.to(self.model.dtype)}

    def _see(self, photos: list[Staged]) -> list[Tensor]:
        return [photo.of_tower["patches"] for photo in photos]

    def _bytes_held(self, photo: Staged) -> int:
        return photo.of_tower["patches"].nbytes

    @property
    def _generic_rides_along(self) -> bool:
        return True

    def _first_rows(self, asked: Questions, count: int) -> Questions:
        return Questions(asked.states[:count], asked.is_token[:count])

    def _ask_together(
        self,
        seens: Sequence[Tensor],
        owners: list[int],
        questions: Sequence[str],
        extras: Collection[Extra],
        parts: Sequence[Parts],
    ) -> tuple[Questions, Recorder, Tensor]:
        seen, slots = torch.cat(list(seens)), Slots(owners, len(seens), self.device)
        prompts = [self._instructed(question, " ") for question in questions]
        encoding = self.tokenizer(prompts, split_special_tokens=True, return_offsets_mapping=True)
        tokens, is_token = self._pad(encoding["input_ids"])
        if tokens.shape[1] > (limit := self.model.config.text_config.max_position_embeddings):
            raise AirError(f"A question has {tokens.shape[1]} tokens; the model takes {limit}. Shorten it.")
        encoder = self.model.text_encoder
        start = max(self.instruction.find("{question}"), 0)
        groups = token_groups(is_token, [np.array(own) - start for own in encoding["offset_mapping"]], parts)
        recorder = Recorder(groups, torch.arange(seen.shape[1], device=self.device), extras)
        embeddings = recorder.end_of_backward(encoder.get_input_embeddings()(tokens))

        # Each token looks at the image by itself, so a photo's questions can pass for one long text.
        # The photo's keys and values are then projected once.
        def by_photo(_: Any, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return slots.by_photo(args[0][:, None])[:, 0], *args[1:]

        def by_row(_: Any, __: Any, out: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            recorder.add_layer(out[1], slots.by_row)
            return slots.by_row(out[0][:, None])[:, 0], *out[1:]

        with ExitStack() as hooks:
            for layer in encoder.encoder.layer:
                own, cross = layer.attention.self, layer.crossattention.self
                hooks.enter_context(own.register_forward_hook(lambda _, __, out: recorder.add_flow(out[1])))
                hooks.enter_context(cross.register_forward_pre_hook(by_photo))
                hooks.enter_context(cross.register_forward_hook(by_row))
                hooks.enter_context(self._in_float32(own))
                hooks.enter_context(self._in_float32(cross))
            output = encoder(
                inputs_embeds=embeddings.clone(),  # changed in place
                attention_mask=is_token,
                encoder_hidden_states=seen,
            )
        return Questions(output.last_hidden_state, is_token), recorder, embeddings

    @contextmanager
    def _in_float32(self, attention: Any) -> Iterator[None]:
        dtype = self.model.dtype
        with (
            float32_projections([attention.query, attention.key, attention.value]),
            attention.register_forward_hook(lambda _, __, out: (out[0].to(dtype), *out[1:])),
        ):
            yield

    def _answer(self, asked: Questions) -> list[list[int]]:
        with self._hiding_padding(asked.is_token):
            generated = self.model.text_decoder.generate(
                input_ids=self._start(len(asked.states)),
                encoder_hidden_states=asked.states,
                eos_token_id=self._stop_tokens,
                pad_token_id=self.model.config.text_config.pad_token_id,
                max_new_tokens=MAX_REPLY_TOKENS,
                do_sample=False,
                num_beams=1,
            )
        return [
            list(takewhile(lambda token: token not in self._stop_tokens, row[1:]))
            for row in generated.tolist()
        ]

    def _parse(self, tokens: list[int]) -> Reply:
        reply = super()._parse(tokens)
        return replace(reply, answer=reply.answer and _SPLIT_MARK.sub(r"\1\2", reply.answer))

    def _logits(self, asked: Questions, rows: list[int], tokens: Tensor, is_token: Tensor) -> Tensor:
        tokens = torch.cat([self._start(len(rows)), tokens], dim=1)
        with self._hiding_padding(asked.is_token[rows]):
            return self.model.text_decoder(tokens, encoder_hidden_states=asked.states[rows]).logits

    def _spellings(self, answer: str, after: str = "") -> list[list[int]]:
        tokens = self.tokenizer.encode(answer, add_special_tokens=False)
        return [tokens] if len(tokens) < self.model.config.text_config.max_position_embeddings else []

    def _rollout(self, seen: Tensor, recorder: Recorder) -> Tensor:
        layers = []
        from_image = torch.zeros_like(recorder.flows[1])
        for own, cross in zip(recorder.flows[::2], recorder.flows[1::2]):
            from_image = ((from_image + own @ from_image) / 2 + cross) / 2
            layers.append(recorder.weights @ from_image)
        return torch.stack(layers, dim=2)

    def _start(self, count: int) -> Tensor:
        return torch.full((count, 1), self.model.decoder_start_token_id, device=self.device)

    @contextmanager
    def _hiding_padding(self, is_token: Tensor) -> Iterator[None]:
        """Mask the questions' padding from the answer decoder.

        transformers drops this mask on its way to the cross-attention, so that in a padded batch a
        question's answer would depend on the length of its neighbours.
        """
        mask = torch.where(is_token, 0.0, -torch.inf)[:, None, None].to(self.model.dtype)

        def add_mask(_: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            return args, kwargs | {"encoder_attention_mask": mask}

        with ExitStack() as hooks:
            for layer in self.model.text_decoder.bert.encoder.layer:
                attention = layer.crossattention.self
                hooks.enter_context(attention.register_forward_pre_hook(add_mask, with_kwargs=True))
            yield


def _through_sdpa(attention: Any, hidden_states: Tensor, **_: Any) -> tuple[Tensor, None]:
    """The tower's own attention builds every head's matrix, which takes over a quarter of its time."""
    parts = attention.qkv(hidden_states).unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    dropout = attention.dropout.p * attention.dropout.training
    mixed = scaled_dot_product_attention(parts[0], parts[1], parts[2], dropout_p=dropout)
    return attention.projection(mixed.transpose(1, 2).flatten(2)), None
