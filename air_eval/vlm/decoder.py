"""Decoder-only models, in which the image's tokens stand in the prompt before the question."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from air_eval.errors import AirError
from air_eval.vlm.adapter import GENERIC_PROMPT, LESS_MEMORY, Adapter, Encoded
from air_eval.vlm.geometry import Layout
from air_eval.vlm.greedy import Greedy
from air_eval.vlm.methods import Method
from air_eval.vlm.reading import Writing
from air_eval.vlm.recorder import Extra, Parts, Recorder, token_groups
from air_eval.vlm.replies import MAX_ANSWER_TOKENS, Reply, opens_thought, parse_reasoning, parse_reply
from air_eval.vlm.shared_prefix import Continuation, Prefix, running
from air_eval.vlm.trace import Trace

# Those whose every layer is plain causal softmax attention, as `shared_prefix` computes it.
LANGUAGE_MODELS = (
    *("llama", "mistral", "ministral3", "qwen2", "qwen3", "qwen3_moe"),
    *("qwen2_vl_text", "qwen2_5_vl_text", "qwen3_vl_text", "qwen3_vl_moe_text"),
)


class ImagePrompt(NamedTuple):
    """The prompt up to the end of the image."""

    prefix: Prefix
    image_columns: Tensor
    next_position: int
    tokens: list[int]
    image_states: Tensor
    """The last layer's."""


class Prompts(NamedTuple):
    image: ImagePrompt
    text: Continuation
    last_states: Tensor
    tokens: Sequence[list[int]]
    """Each prompt's, after the image."""
    last_looks: Tensor
    """(batch, layers, heads, image tokens): the attention of the token that writes the reply's first."""


class Decoder(Adapter[ImagePrompt, Prompts]):
    """A family supplies only `_layout`."""

    default_instruction = "Answer the question using a single word or phrase."
    may_think = False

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

    def for_writing(self, instruction: str) -> Self:
        """The same model, free to think, and with this instruction unless it was given one."""
        writer = copy(self)
        writer.may_think = True
        writer.instruction = self.instruction if self.has_own_instruction else instruction
        return writer

    @torch.no_grad()
    def write(
        self,
        image: Encoded[ImagePrompt],
        questions: Sequence[str],
        method: Method,
        max_tokens: int,
        parts: Sequence[Parts] = (),
    ) -> list[Writing]:
        """Reply to a batch of questions about one image. Each token's attention is reduced as it is made."""
        with self._computing(f"a lower `batch_size=` or `max_tokens=`, {LESS_MEMORY}"):
            asked, recorder, _ = self._ask(image.seen, questions, method.extras, parts)
            trace = Trace(self._looks(image, recorder), method)
            trace.add(list(range(len(questions))), asked.last_looks)
            replies = self._generate(asked, max_tokens, trace.add)
            return [
                trace.writing(row, tokens, len(parts[row]) if parts else 0)
                for row, tokens in enumerate(replies)
            ]

    def conclusion(self, writing: Writing) -> Reply:
        """The final answer of a reply of any length."""
        return parse_reasoning(writing.tokens, writing.is_cut_off, self.tokenizer, self._opens_thought())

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
        has_switch = "enable_thinking" in str(self.processor.chat_template)
        switch = {"enable_thinking": self.may_think} if has_switch else {}
        return self.processor.apply_chat_template(messages, add_generation_prompt=True, **switch)

    def _parse(self, tokens: list[int]) -> Reply:
        return parse_reply(tokens, self.tokenizer, self._opens_thought())

    def _opens_thought(self) -> bool:
        return opens_thought(self._prompt(GENERIC_PROMPT))

    def _after_image(self, question: str) -> tuple[list[int], np.ndarray]:
        """The prompt's tokens after the image, and their spans, counted from the question's start."""
        prompt = self._prompt(question)
        encoding = self.tokenizer(prompt, add_special_tokens=False, return_offsets_mapping=True)
        tokens, spans = encoding["input_ids"], encoding["offset_mapping"]
        if tokens.count(self.model.config.image_token_id) != 1:
            raise AirError(f"The prompt must hold the image's token once, but is {prompt!r}. Mend the text.")
        first = tokens.index(self.model.config.image_token_id) + 1
        start = prompt.find(question, spans[first - 1][1])
        if start < 0:
            raise AirError("The model's chat template must put the question after the image.")
        return tokens[first:], np.array(spans[first:]) - start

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
            states = self.model.model(**inputs, use_cache=False).last_hidden_state[0, columns]
        tokens = inputs["input_ids"][0].tolist()
        return Encoded(layout, ImagePrompt(prefix, columns, self._next_position(length), tokens, states))

    @contextmanager
    def _image_features_in_their_precision(self) -> Iterator[None]:
        inner = self.model.model
        inner.get_image_features = self._vision_precision()(inner.get_image_features)
        try:
            yield
        finally:
            del inner.get_image_features

    def _ask(
        self, seen: ImagePrompt, questions: Sequence[str], extras: Collection[Extra], parts: Sequence[Parts]
    ) -> tuple[Prompts, Recorder, Tensor]:
        token_rows, spans = zip(*map(self._after_image, questions))
        tokens, is_token = self._pad(token_rows)
        is_question = self._pad([(own[:, 1] > 0).tolist() for own in spans])[0]
        recorder = Recorder(token_groups(is_question, spans, parts), seen.image_columns, extras)
        rows, last, last_looks = torch.arange(len(tokens), device=self.device), is_token.sum(dim=1) - 1, []

        def observe(attention: Tensor) -> None:
            recorder.add_layer(attention)
            last_looks.append(attention.detach()[rows, :, last][..., seen.image_columns])

        embeddings = self.model.get_input_embeddings()(tokens).detach().requires_grad_()
        text = Continuation(seen.prefix, is_token, observe=observe)
        last_states = self._run(seen, text, embeddings)[rows, last, None]
        return Prompts(seen, text, last_states, token_rows, torch.stack(last_looks, 1)), recorder, embeddings

    def _run(self, image: ImagePrompt, text: Continuation, embeddings: Tensor) -> Tensor:
        positions = image.next_position + text.is_token.cumsum(dim=1)[:, -embeddings.shape[1] :] - 1
        with running(self.language_model, text):
            output = self.language_model(inputs_embeds=embeddings, position_ids=positions, use_cache=False)
        return output.last_hidden_state

    def _answer(self, asked: Prompts) -> list[list[int]]:
        return self._generate(asked, MAX_ANSWER_TOKENS)

    def _generate(
        self, asked: Prompts, most: int, observe: Callable[[list[int], Tensor], None] | None = None
    ) -> list[list[int]]:
        """`observe` is shown which replies read a token, and their (rows, layers, heads, image tokens)."""
        image, text, states = asked.image, asked.text, asked.last_states
        greedy = Greedy(self.model, [image.tokens + own for own in asked.tokens], self._stop_tokens, most)
        while rows := greedy.choose(self.model.lm_head(states[:, 0])):
            last = torch.tensor([greedy.replies[reply][-1:] for reply in greedy.going], device=self.device)
            text, layers = text.extended(torch.ones_like(last, dtype=torch.bool), rows), list[Tensor]()
            text.observe = layers.append if observe else None
            states = self._run(image, text, self.model.get_input_embeddings()(last))
            if observe:
                observe(greedy.going, torch.stack(layers, dim=1)[..., 0, image.image_columns])
        return greedy.replies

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
        shares = torch.zeros(batch, recorder.weights.shape[1], layers, keys, device=self.device)
        for layer in reversed(range(layers)):
            shares[:, :, layer, split:] = recorder.weights
            passed = shares[..., split:] @ recorder.flows[layer][:, None]
            passed[..., :split] += shares[..., :split] @ seen.prefix.mean_attention(layer)
            shares = (shares + passed) / 2
        return shares[..., seen.image_columns]
