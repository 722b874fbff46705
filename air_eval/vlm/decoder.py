"""Decoder-only models, in which the image's tokens stand in the prompt before the question."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from air_eval.errors import AirError
from air_eval.vlm.adapter import GENERIC_PROMPT, Adapter, Encoded
from air_eval.vlm.geometry import Layout
from air_eval.vlm.recorder import Extra, Recorder
from air_eval.vlm.replies import MAX_REPLY_TOKENS, Reply, opens_thought, parse_reply
from air_eval.vlm.shared_prefix import Continuation, Prefix, running

# Those whose every layer is plain causal softmax attention, as `shared_prefix` computes it.
LANGUAGE_MODELS = ("llama", "mistral", "qwen2", "qwen3", "qwen2_vl_text", "qwen2_5_vl_text", "qwen3_vl_text")


class ImagePrompt(NamedTuple):
    """The prompt up to the end of the image."""

    prefix: Prefix
    image_columns: Tensor
    next_position: int


class Prompts(NamedTuple):
    image: ImagePrompt
    text: Continuation
    last_states: Tensor


class Decoder(Adapter[ImagePrompt, Prompts]):
    """A family supplies only `_layout`."""

    default_instruction = "Answer the question using a single word or phrase."

    def __init__(self, model: Any, processor: Any, **options: Any) -> None:
        super().__init__(model, processor, **options)
        self.language_model = model.get_decoder()
        if (kind := self.language_model.config.model_type) not in LANGUAGE_MODELS:
            raise AirError(f"The language model is a {kind}. Supported are: {', '.join(LANGUAGE_MODELS)}.")
        if not processor.chat_template:
            raise AirError("The model has no chat template. Use its instruction-tuned version.")

    @abstractmethod
    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        """Place the image tokens, given the photo's width and height and what the processor made of it."""

    def _next_position(self, prefix_length: int) -> int:
        return prefix_length

    @cached_property
    def _stop_tokens(self) -> list[int]:
        stop = self.model.generation_config.eos_token_id
        return np.unique(self.tokenizer.eos_token_id if stop is None else stop).tolist()

    def process(self, photo: Image, question: str) -> Any:
        """The model's usual inputs for one question."""
        prompt = self._prompt(question)
        has_start = self.tokenizer.bos_token is not None and prompt.startswith(self.tokenizer.bos_token)
        return self.processor(
            images=[photo],
            text=[prompt],
            add_special_tokens=not has_start,
            return_tensors="pt",
            **self.image_options,
        ).to(self.device, self.model.dtype)

    def _prompt(self, question: str) -> str:
        text = f"{question}\n{self.instruction}" if self.instruction else question
        content = [{"type": "image"}, {"type": "text", "text": text}]
        messages = [{"role": "user", "content": content}]
        # transformers warns of a variable that the template does not have.
        switch = {"enable_thinking": False} if "enable_thinking" in str(self.processor.chat_template) else {}
        return self.processor.apply_chat_template(messages, add_generation_prompt=True, **switch)

    def _parse(self, tokens: list[int]) -> Reply:
        return parse_reply(tokens, self.tokenizer, opens_thought(self._prompt(GENERIC_PROMPT)))

    def _after_image(self, question: str) -> tuple[list[int], list[bool]]:
        """The prompt's tokens after the image, and which of them are read as the question's."""
        prompt = self._prompt(question)
        encoding = self.tokenizer(prompt, add_special_tokens=False, return_offsets_mapping=True)
        tokens, spans = encoding["input_ids"], encoding["offset_mapping"]
        if tokens.count(self.model.config.image_token_id) != 1:
            raise AirError(f"The prompt must hold the image's token once, but is {prompt!r}. Mend the text.")
        first = tokens.index(self.model.config.image_token_id) + 1
        start = prompt.find(question, spans[first - 1][1])
        if start < 0:
            raise AirError("The model's chat template must put the question after the image.")
        return tokens[first:], [end > start for _, end in spans[first:]]

    def _encode(self, photo: Image) -> Encoded[ImagePrompt]:
        text, _ = self._after_image(GENERIC_PROMPT)
        inputs = self.process(photo, GENERIC_PROMPT)
        length = inputs["input_ids"].shape[1] - len(text)
        for name in inputs.keys() & {"input_ids", "attention_mask", "mm_token_type_ids"}:
            inputs[name] = inputs[name][:, :length]
        columns = (inputs["input_ids"][0] == self.model.config.image_token_id).nonzero()[:, 0]
        layout = self._layout(photo.size, inputs)
        if layout.n_tokens != len(columns):
            raise AirError(
                f"The processor made {len(columns)} image tokens where {layout.n_tokens} were expected, "
                "so they cannot be placed on the photo. This variant of the model is not supported."
            )
        prefix = Prefix()
        with running(self.language_model, prefix), self._image_features_in_their_precision():
            self.model.model(**inputs, use_cache=False)
        return Encoded(layout, ImagePrompt(prefix, columns, self._next_position(length)))

    @contextmanager
    def _image_features_in_their_precision(self) -> Iterator[None]:
        inner = self.model.model
        inner.get_image_features = self._vision_precision()(inner.get_image_features)
        try:
            yield
        finally:
            del inner.get_image_features

    def _ask(
        self, seen: ImagePrompt, questions: Sequence[str], extras: Collection[Extra]
    ) -> tuple[Prompts, Recorder, Tensor]:
        token_rows, question_rows = zip(*map(self._after_image, questions))
        tokens, is_token = self._pad(token_rows)
        recorder = Recorder(self._pad(question_rows)[0], seen.image_columns, extras)
        embeddings = self.model.get_input_embeddings()(tokens).detach().requires_grad_()
        text = Continuation(seen.prefix, is_token, observe=recorder.add_layer)
        states = self._run(seen, text, embeddings)
        last_states = states[torch.arange(len(states)), is_token.sum(dim=1) - 1]
        return Prompts(seen, text, last_states[:, None]), recorder, embeddings

    def _run(self, image: ImagePrompt, text: Continuation, embeddings: Tensor) -> Tensor:
        positions = image.next_position + text.is_token.cumsum(dim=1)[:, -embeddings.shape[1] :] - 1
        with running(self.language_model, text):
            output = self.language_model(inputs_embeds=embeddings, position_ids=positions, use_cache=False)
        return output.last_hidden_state

    def _answer(self, asked: Prompts) -> list[list[int]]:
        image, text, states = asked
        stop = torch.tensor(self._stop_tokens, device=self.device)
        generated = self.model.lm_head(states).argmax(dim=-1)
        while generated.shape[1] < MAX_REPLY_TOKENS and not torch.isin(generated, stop).any(dim=1).all():
            last = generated[:, -1:]
            text = text.extended(torch.ones_like(last, dtype=torch.bool), list(range(len(last))))
            states = self._run(image, text, self.model.get_input_embeddings()(last))
            generated = torch.cat([generated, self.model.lm_head(states).argmax(dim=-1)], dim=1)
        return self._until_stop(generated)

    def _logits(self, asked: Prompts, rows: list[int], tokens: Tensor, is_token: Tensor) -> Tensor:
        embeddings = self.model.get_input_embeddings()(tokens)
        states = self._run(asked.image, asked.text.extended(is_token, rows), embeddings)
        return self.model.lm_head(torch.cat([asked.last_states[rows], states], dim=1))

    def _spellings(self, answer: str, after: str = "") -> list[list[int]]:
        # How a word splits depends on what precedes it, so each spelling is tokenised after a prompt.
        prompt = self._prompt(GENERIC_PROMPT) + after
        gap = "" if prompt[-1].isspace() else " "
        texts = [prompt + gap + word + end for word in (answer, answer.capitalize()) for end in ("", ".")]
        before, *whole = self.tokenizer([prompt, *texts], add_special_tokens=False)["input_ids"]
        return [tokens[len(before) :] for tokens in whole]

    def _rollout(self, seen: ImagePrompt, recorder: Recorder) -> Tensor:
        # Row vectors go down through the layers, so that only one layer's matrix exists at a time.
        layers, split = len(recorder.flows), len(seen.prefix)
        batch, _, keys = recorder.flows[0].shape
        shares = torch.zeros(batch, layers, keys, device=self.device)
        for layer in reversed(range(layers)):
            shares[:, layer, split:] = recorder.weights
            passed = shares[..., split:] @ recorder.flows[layer]
            passed[..., :split] += shares[..., :split] @ seen.prefix.mean_attention(layer)
            shares = (shares + passed) / 2
        return shares[..., seen.image_columns]
