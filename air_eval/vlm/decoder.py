"""Decoder-only models, in which the image's tokens stand in the prompt before the question."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from datetime import date
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from air_eval.errors import AirError
from air_eval.vlm.adapter import GENERIC_PROMPT, LESS_MEMORY, Encoded, Features, Posed, rows_of
from air_eval.vlm.attention import attention_modules, taken_over
from air_eval.vlm.geometry import Layout
from air_eval.vlm.greedy import Greedy
from air_eval.vlm.methods import Method
from air_eval.vlm.prompts import (
    TOKEN_INPUTS,
    ImagePrompt,
    Observer,
    Preface,
    Prompts,
    first_tokens,
)
from air_eval.vlm.reading import Writing
from air_eval.vlm.recorder import Extra, Parts, Recorder, token_groups
from air_eval.vlm.replies import MAX_ANSWER_TOKENS, Reply, opens_thought, parse_reasoning, parse_reply
from air_eval.vlm.shared_prefix import LANGUAGE_MODELS, Branches, Prefix, Prefixes, SharedPrefix
from air_eval.vlm.tower import BYTES_A_QUESTION, Staged, TowerAdapter
from air_eval.vlm.trace import Trace
from air_eval.vlm.weights import is_8bit
from air_eval.vlm.whole_prompt import PADDED_MODELS, WholePrompt, ask_padded

DESCRIBE = "Write a short caption for this image."
_TODAY = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")


class Decoder(TowerAdapter[ImagePrompt, Prompts]):
    """A family supplies only `_layout`."""

    default_instruction = "Answer the question using a single word or phrase."
    caption_request = DESCRIBE
    may_think = False
    has_chat_template: ClassVar[bool] = True
    reply_marks: ClassVar[Mapping[str, int]] = {}
    """See `WholePrompt`."""

    def __init__(self, model: Any, processor: Any, **options: Any) -> None:
        super().__init__(model, processor, **options)
        self.language_model = model.get_decoder()
        config = self.language_model.config
        self._cross_layers = tuple(sorted(getattr(config, "cross_attention_layers", ())))
        self._layers = self._cross_layers or tuple(attention_modules(self.language_model))
        self._image_sees_text = bool(getattr(config, "use_bidirectional_attention", False))
        self.shares_prefix = config.model_type in LANGUAGE_MODELS and not self._image_sees_text
        if not (self._layers and hasattr(self.language_model, "rotary_emb")):
            raise AirError(
                f"The language model is a {config.model_type}, which is not supported. It must have rotary "
                "positions, and separate projections to queries and keys."
            )
        if self.has_chat_template and not processor.chat_template:
            raise AirError("The model has no chat template. Use its instruction-tuned version.")

    @property
    def layers(self) -> tuple[int, ...]:
        return self._layers

    @property
    def language_parts(self) -> tuple[Any, ...]:
        return self.language_model, self.model.lm_head

    def check_teachable(self) -> None:
        if self._opens_thought():
            raise AirError(
                "The model's chat template starts each reply with a thought, so a bare answer cannot be "
                "taught. Use a version of it that does not think, such as its Instruct one."
            )

    def check_method(self, method: Method) -> None:
        super().check_method(method)
        if method.has_lens and (self._cross_layers or self._image_sees_text):
            why = "has no such states" if self._cross_layers else "changes them with each question"
            raise AirError(
                f"The method lens reads the language model's states of the image, and a "
                f'{self.model.config.model_type} model {why}. Use `method="contrast"`.'
            )

    def _check_extras(self, extras: Collection[Extra]) -> None:
        if "rollout" in extras and len(self.layers) < self.language_model.config.num_hidden_layers:
            others = "gated cross-attention" if self._cross_layers else "no attention matrix"
            raise AirError(
                "The method rollout multiplies the self-attention of all layers, but some layers of a "
                f"{self.model.config.model_type} model have {others}. Use another `method=`."
            )

    @abstractmethod
    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        """Place the image tokens, given the photo's width and height and what the processor made of it."""

    def _position_offsets(self, count: int) -> list[int]:
        """For each of so many prefixes that have just run, the next token's position less its place."""
        return [0] * count

    @cached_property
    def _stop_tokens(self) -> list[int]:
        stated, end = self.model.generation_config.eos_token_id, self.tokenizer.eos_token
        stop = set() if stated is None else set(np.ravel(stated).tolist())
        # Some checkpoints, such as Qwen3.5's, do not state the token with which their template ends a turn.
        if not stop or (end and end in self._prompt(GENERIC_PROMPT)):
            stop.add(self.tokenizer.eos_token_id)
        return sorted(stop)

    @cached_property
    def _added_tokens(self) -> tuple[str, ...]:
        return tuple(self.tokenizer.get_added_vocab())

    @cached_property
    def _special_tokens(self) -> set[str]:
        return {str(token) for token in self.tokenizer.added_tokens_decoder.values() if token.special}

    def for_writing(self, instruction: str) -> Self:
        """The same model, free to think, and with this instruction unless it was given one."""
        writer = copy(self)
        writer.may_think = True
        writer.instruction = self.instruction if self.has_own_instruction else instruction
        return writer

    def write(
        self,
        image: Encoded[ImagePrompt],
        questions: Sequence[str],
        method: Method,
        max_tokens: int,
        parts: Sequence[Parts] = (),
    ) -> list[Writing]:
        """Reply to a batch of questions about one image. Each token's attention is reduced as it is made."""
        return self.write_all([Posed(image, questions, parts=parts)], [method], max_tokens)[0]

    @torch.no_grad()
    def write_all(
        self,
        posed: Sequence[Posed],
        methods: Sequence[Method],
        max_tokens: int,
        batch_size: int | None = None,
    ) -> list[list[Writing]]:
        """The same for each image of one list from `encode_all`. Their methods have the same extras."""
        self.check_method(methods[0])
        with self._computing(f"a lower `batch_size=` or `max_tokens=`, {LESS_MEMORY}"):
            return self._in_passes(
                posed,
                lambda some, place: self._write(some, methods[place], max_tokens),
                methods[0].extras,
                batch_size,
            )

    def _write(
        self, posed: Sequence[Posed], methods: Sequence[Method], max_tokens: int
    ) -> list[list[Writing]]:
        asked, recorder, _ = self._pose(posed, methods[0].extras)
        traces = list(map(Trace, self._looks(posed, recorder), methods, rows_of(posed)))

        def observe(replies: list[int], heads: Tensor) -> None:
            for trace in traces:
                trace.add(replies, heads)

        observe(list(range(len(asked.tokens))), asked.last_looks)
        replies = self._generate(asked, max_tokens, observe)
        return [trace.writings(replies, one.part_counts) for trace, one in zip(traces, posed)]

    def _rows_at_once(
        self, images: Sequence[Encoded[ImagePrompt]], extras: Collection[Extra], batch_size: int
    ) -> int:
        if self.shares_prefix:
            return batch_size
        if not self._joins_photos(extras):
            return 1
        # Each whole prompt holds its own image.
        wholes = cast(list[WholePrompt], [image.seen for image in images])
        largest = max(self._bytes_of(one.length, one.image_columns) for one in wholes)
        return max(1, min(batch_size, BYTES_A_QUESTION * batch_size // largest))

    def _joins_photos(self, extras: Collection[Extra]) -> bool:
        is_padded = self.language_model.config.model_type in PADDED_MODELS and "gradient" not in extras
        # An 8-bit layer rounds each row by the outliers of all.
        return (self.shares_prefix or is_padded) and "rollout" not in extras and not is_8bit(self.model)

    @property
    def _generic_rides_along(self) -> bool:
        return self.shares_prefix and not is_8bit(self.model)

    def _first_rows(self, asked: Prompts, count: int) -> Prompts:
        assert isinstance(asked, Branches)
        return asked.keep_first(count)

    @contextmanager
    def _computing(self, advice: str) -> Iterator[None]:
        with super()._computing(advice), taken_over(self.language_model):
            yield

    def conclusion(self, writing: Writing) -> Reply:
        """The final answer of a reply of any length."""
        return parse_reasoning(
            writing.tokens, writing.is_cut_off, self.tokenizer, self._opens_thought(), self._special_tokens
        )

    def process(self, photo: Image, question: str) -> Any:
        """The model's usual inputs for one question."""
        return self._processed(photo, question).to(self.device, self.model.dtype)

    def _processed(self, photo: Image, question: str) -> Any:
        prompt = self._prompt(question)
        has_start = self.tokenizer.bos_token is not None and prompt.startswith(self.tokenizer.bos_token)
        return self.processor(
            images=[photo],
            text=[prompt],
            add_special_tokens=not has_start,
            return_tensors="pt",
            **self.image_options,
        )

    def _prompt(self, question: str) -> str:
        text = self._instructed(question, "\n")
        # Pixtral's first template reads `content`.
        content = [{"type": "image"}, {"type": "text", "text": text, "content": text}]
        messages = [{"role": "user", "content": content}]
        # transformers warns of a variable that the template does not have.
        switch = {"enable_thinking": self.may_think} if "enable_thinking" in self._template else {}
        return self.processor.apply_chat_template(
            messages, chat_template=self._template, add_generation_prompt=True, **switch
        )

    @property
    def _template(self) -> str:
        """With a fixed date where it asks for today's, or the maps would change from day to day."""
        template = self.processor.chat_template
        template = template["default"] if isinstance(template, dict) else template
        return _TODAY.sub(lambda asked: repr(date(2025, 1, 1).strftime(asked[2])), template)

    def _as_processed(self, prompt: str) -> str:
        """With one token for the image, and all that the processor adds after it."""
        return prompt

    def _parse(self, tokens: list[int]) -> Reply:
        return parse_reply(tokens, self.tokenizer, self._opens_thought())

    def _opens_thought(self) -> bool:
        return opens_thought(self._prompt(GENERIC_PROMPT))

    def _after_image(self, question: str) -> tuple[list[int], np.ndarray]:
        """The prompt's tokens after the image, and their spans, counted from the question's start."""
        prompt = self._as_processed(self._prompt(question))
        encoding = self.tokenizer(prompt, add_special_tokens=False, return_offsets_mapping=True)
        tokens, spans = encoding["input_ids"], encoding["offset_mapping"]
        if tokens.count(self.model.config.image_token_id) != 1:
            raise AirError(f"The prompt must hold the image's token once, but is {prompt!r}. Mend the text.")
        first = tokens.index(self.model.config.image_token_id) + 1
        start = prompt.find(question, spans[first - 1][1])
        if start < 0:
            raise AirError("The model's chat template must put the question after the image.")
        return tokens[first:], np.array(spans[first:]) - start

    def prepare(self, photo: Image) -> Staged:
        text, _ = self._after_image(GENERIC_PROMPT)
        inputs = self._processed(photo, GENERIC_PROMPT)
        inputs.pop("labels", None)
        layout, tokens = self._layout(photo.size, inputs), inputs["input_ids"][0]
        length = len(tokens) - len(text)
        columns = (tokens == self.model.config.image_token_id).nonzero()[:, 0]
        if self._cross_layers:
            columns = torch.arange(layout.n_tokens)
        if layout.n_tokens != len(columns):
            raise AirError(
                f"The processor made {len(columns)} image tokens where {layout.n_tokens} were expected, "
                "so they cannot be placed on the photo. This variant of the model is not supported."
            )
        if tokens[length:].tolist() != text:
            raise AirError("The model's processor changes the text after the image, which is not supported.")
        of_image = {name: one for name, one in inputs.items() if name not in TOKEN_INPUTS}
        others = {name: one for name, one in inputs.items() if not name.startswith("pixel_")}
        return Staged(layout, of_image, Preface(others, length, columns))

    def _tower(self, inputs: Features) -> Features:
        features = self.model.model.get_image_features(**inputs, return_dict=True)
        # The tower's own states would take fifty times the memory of what is used.
        return {name: one for name, one in features.items() if "hidden_state" not in name}

    def _see(self, photos: list[Staged]) -> Sequence[ImagePrompt]:
        if not self.shares_prefix:
            return list(map(self._whole_prompt, photos))
        prefixes = Prefixes(self.model, list(map(self._prefix, photos)), self._position_offsets)
        return [SharedPrefix(prefixes, [place]) for place in prefixes.places]

    def _prefix(self, photo: Staged) -> Prefix:
        inputs, length, columns = photo.prompt
        inputs = first_tokens(inputs, length)
        tokens = inputs["input_ids"][0].tolist()
        return Prefix(tokens, self._on_device(inputs), photo.of_tower, columns.to(self.device))

    def _whole_prompt(self, photo: Staged) -> WholePrompt:
        inputs, length, columns = photo.prompt
        is_cross = bool(self._cross_layers)
        return WholePrompt(
            self.model,
            self._on_device(inputs),
            photo.of_tower,
            length,
            columns.to(self.device),
            self.layers,
            is_cross,
            self.reply_marks,
        )

    def _bytes_held(self, photo: Staged) -> int:
        return self._bytes_of(photo.prompt.length, photo.prompt.image_columns)

    def _bytes_of(self, length: int, image_columns: Tensor) -> int:
        config = self.language_model.config
        heads = config.num_attention_heads
        width = getattr(config, "head_dim", None) or config.hidden_size // heads
        keys = len(self.layers) * (getattr(config, "num_key_value_heads", None) or heads) * width
        return max(length, len(image_columns)) * 2 * (keys + config.hidden_size) * torch.float32.itemsize

    def _ask_together(
        self,
        seens: Sequence[ImagePrompt],
        owners: list[int],
        questions: Sequence[str],
        extras: Collection[Extra],
        parts: Sequence[Parts],
    ) -> tuple[Prompts, Recorder, Tensor]:
        seen = seens[0]
        if isinstance(seen, SharedPrefix):
            shared = cast(Sequence[SharedPrefix], seens)
            assert all(one.prefixes is seen.prefixes for one in shared)
            seen = SharedPrefix(seen.prefixes, [shared[owner].places[0] for owner in owners])
        token_rows, spans = zip(*map(self._after_image, questions))
        is_question = self._pad([(own[:, 1] > 0).tolist() for own in spans])[0]
        recorder = Recorder(token_groups(is_question, spans, parts), seen.image_columns, extras)
        if isinstance(seen, WholePrompt) and len(owners) > 1:
            wholes = cast(list[WholePrompt], [seens[owner] for owner in owners])
            asked: Prompts = ask_padded(wholes, token_rows, recorder)
        else:
            asked = seen.ask(*self._pad(token_rows), recorder)
        return asked, recorder, asked.end_of_backward

    def _answer(self, asked: Prompts) -> list[list[int]]:
        return self._generate(asked, MAX_ANSWER_TOKENS)

    def _generate(self, asked: Prompts, most: int, observe: Observer | None = None) -> list[list[int]]:
        greedy = Greedy(self.model, asked.tokens, self._stop_tokens, most, self.device)
        asked.generate(greedy, observe)
        return greedy.replies

    def _logits(self, asked: Prompts, rows: list[int], tokens: Tensor, is_token: Tensor) -> Tensor:
        return asked.logits(rows, tokens, is_token)

    def _spellings(self, answer: str, after: str = "") -> list[list[int]]:
        # How a word splits depends on what precedes it, so each spelling is tokenised after a prompt.
        prompt = self._as_processed(self._prompt(GENERIC_PROMPT)) + after
        gaps = [""] if prompt[-1].isspace() else [" "]
        if gaps == [" "] and prompt.endswith(self._added_tokens):
            gaps.append("")  # as after Mistral's [/INST]
        words = [word + end for word in (answer, answer.capitalize()) for end in ("", ".")]
        texts = [prompt + gap + word for gap in gaps for word in words]
        before, *whole = self.tokenizer([prompt, *texts], add_special_tokens=False)["input_ids"]
        return [tokens[len(before) :] for tokens in whole]

    def _rollout(self, seen: ImagePrompt, recorder: Recorder) -> Tensor:
        # Row vectors go down through the layers, so that only one layer's matrix exists at a time.
        layers, split = len(recorder.flows), recorder.before[0].query.shape[2]
        batch, _, keys = recorder.flows[0].shape
        shares = torch.zeros(batch, recorder.weights.shape[1], layers, keys, device=self.device)
        for layer in reversed(range(layers)):
            shares[:, :, layer, split:] = recorder.weights
            passed = shares[..., split:] @ recorder.flows[layer][:, None]
            before = recorder.before[layer].mean().to(self.device)
            passed[..., : before.shape[1]] += shares[..., :split] @ before
            shares = (shares + passed) / 2
        return shares[..., seen.image_columns]
