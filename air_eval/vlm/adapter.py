"""What each family of models must supply, and the reading of a batch of questions that they share."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from air_eval.errors import AirError
from air_eval.grading.rules import EXACT, Right, Rule, accepted, compare_answers, normalise_answer
from air_eval.ragged import slices
from air_eval.runtime.devices import computing
from air_eval.runtime.linear import through_onednn
from air_eval.runtime.precision import in_float32
from air_eval.vlm.geometry import Layout
from air_eval.vlm.methods import Method
from air_eval.vlm.packing import spans
from air_eval.vlm.reading import Looks, Reading, every_head, finite_array
from air_eval.vlm.recorder import Extra, Parts, Recorder
from air_eval.vlm.replies import MAX_ANSWER_TOKENS, THINKING, Reply, parse_reply, wordings
from air_eval.vlm.tuned import Tuning
from air_eval.vlm.weights import describe_weights, input_device, keep_differentiable

GENERIC_PROMPT = "Write a general description of the image."
LESS_MEMORY = '`precision="bfloat16"`, `quantise="4bit"`, `device_map="auto"` or a smaller model'
SMALLER_PHOTOS = f"a lower `resolution=` where the model takes one, {LESS_MEMORY}"
TOKENS_AT_ONCE = 1024
"""Each token of the answers that are scored together takes a row as long as the vocabulary."""

T = TypeVar("T")
Seen = TypeVar("Seen")
"""What a family keeps of an image for all of its questions."""
Asked = TypeVar("Asked")
"""What it keeps of a batch of questions in order to answer them."""
Features = dict[str, Any]
"""A vision tower's inputs or outputs: tensors, lists with a tensor for each image, and lists of those."""
Keeper = Callable[[Features, Callable[[], Features]], Features]
"""Gives a tower's outputs for these inputs, by the function unless it has them."""


@dataclass
class Encoded(Generic[Seen]):
    layout: Layout
    seen: Seen
    generic: Tensor | None = None


@dataclass(frozen=True)
class Posed:
    """The questions about one image. The other sequences are empty, or have an entry for each."""

    image: Encoded[Any]
    questions: Sequence[str]
    right_answers: Sequence[Right] = ()
    parts: Sequence[Parts] = ()
    keep: Callable[[Looks], Tensor] = every_head
    """Of the looks of the `parts`, only what this makes of them leaves the device."""

    @property
    def part_counts(self) -> list[int]:
        return list(map(len, self.parts)) or [0] * len(self.questions)

    def take(self, rows: slice) -> "Posed":
        return Posed(self.image, self.questions[rows], self.right_answers[rows], self.parts[rows], self.keep)


class Adapter(ABC, Generic[Seen, Asked]):
    """A transformers model with its processor."""

    processor_class: ClassVar[str]
    attention_implementation: ClassVar[str] = "sdpa"
    default_instruction: ClassVar[str] = ""
    tuning = Tuning()
    """What the model's folder says of its training by `tune`."""

    def __init__(
        self,
        model: Any,
        processor: Any,
        *,
        resolution: int | None = None,
        instruction: str | None = None,
        bfloat16_vision: bool = False,
    ) -> None:
        self.model, self.processor, self.tokenizer = model.eval(), processor, processor.tokenizer
        self.device = input_device(model)
        keep_differentiable(model)
        self.resolution, self.bfloat16_vision = resolution, bfloat16_vision
        self.has_own_instruction = instruction is not None
        self.instruction = self.default_instruction if instruction is None else instruction
        self.image_options = {} if resolution is None else self._resolution_options(resolution)

    @property
    def layers(self) -> tuple[int, ...]:
        """The model's own numbers of the layers whose attention to the image is recorded."""
        return tuple(range(self.model.config.text_config.num_hidden_layers))

    @property
    def language_parts(self) -> tuple[Any, ...]:
        """The modules that run after the vision tower. A family that names none cannot be tuned."""
        return ()

    def check_teachable(self) -> None:
        """Refuse a model whose short answers cannot be trained."""

    def check_method(self, method: Method) -> None:
        """Refuse a method that this model cannot give."""
        self._check_extras(method.extras)

    def _check_extras(self, extras: Collection[Extra]) -> None:
        """Refuse those that this model cannot record."""

    @property
    def settings(self) -> dict[str, str]:
        """All that decides the model's output."""
        settings = {
            **describe_weights(self.model),
            "configuration": self._configuration_digest(),
            "precision": "mixed" if self.bfloat16_vision else str(self.model.dtype).removeprefix("torch."),
            "resolution": str(self.resolution or "default"),
            "instruction": self.instruction,
        }
        return {name: value for name, value in settings.items() if value}

    def _configuration_digest(self) -> str:
        """Of what people edit in a model's folder: sizes, chat template, vocabulary, generation settings."""
        generation = self.model.generation_config.to_diff_dict() | {"transformers_version": None}
        parts = [
            self.model.config.to_diff_dict() | {"transformers_version": None, "_name_or_path": None},
            self.processor.to_dict(),
            self.processor.image_processor.to_dict(),
            self.processor.chat_template,
            self.tokenizer.get_vocab(),
            self._stop_tokens,
            {name: value for name, value in generation.items() if not name.startswith("_")},
        ]
        return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:12]

    @torch.no_grad()
    def encode(self, photo: Image) -> Encoded[Seen]:
        """Do all the work that does not depend on the question."""
        with self._computing(SMALLER_PHOTOS):
            return self._encode(photo)

    def prepare(self, photo: Image) -> Any:
        """The share of `encode` that needs neither the weights nor their device."""
        return photo

    def for_another_thread(self) -> Self:
        """A tokenizer keeps the options of its last call, so two threads cannot share one."""
        other = copy(self)
        other.processor = deepcopy(self.processor)
        other.tokenizer = other.processor.tokenizer
        return other

    def encode_all(
        self,
        prepared: Iterable[Any],
        batch_size: int = 1,
        extras: Collection[Extra] = (),
        keeper: Keeper | None = None,
    ) -> Iterator[list[Encoded[Seen]]]:
        """The rest of `encode`, with gradients where they are on. Each list can be asked in one pass."""
        for photo in prepared:
            with self._computing(SMALLER_PHOTOS):
                image = self._encode(photo)
            yield [image]

    def follow(
        self,
        image: Encoded[Seen],
        questions: Sequence[str],
        parts: Sequence[Parts],
        method: Method,
        right_answers: Sequence[Right],
        rule: Rule = EXACT,
    ) -> tuple[list[Tensor], Tensor]:
        """With gradients: each question's (1 + parts, H, W) maps, and its answer's log-probability.

        That is of saying the likeliest of what is `taught` and then stopping, and NaN where that is nothing.
        """
        maps, said = [], torch.full((len(questions),), torch.nan, device=self.device)
        with self._computing(SMALLER_PHOTOS):
            size = self._rows_at_once([image], ["gradient"], len(questions))  # It too goes back.
            for rows in slices(len(questions), size):
                asked, recorder, _ = self._ask(image.seen, questions[rows], method.extras, parts[rows])
                (looks,) = self._looks([Posed(image, questions[rows])], recorder)
                groups = image.layout.to_photo(method.of_all_layers(looks))
                maps += [one[: 1 + len(own)] for one, own in zip(groups, parts[rows])]
                checked, taught = groups.sum(), [self.taught(right, rule) for right in right_answers[rows]]
                if known := [row for row, ways in enumerate(taught) if ways]:
                    words, stop = self._log_probabilities(asked, known, self._likeliest(asked, taught))
                    said[rows][known] = words + stop
                    checked = checked + (words + stop).sum()
                finite_array(checked.detach())  # or it would pass for a missing score or answer
        return maps, said

    def taught(self, right: Right, rule: Rule) -> list[list[int]]:
        """The usual spellings of the answers with the most credit; none if the model cannot say one."""
        credits = wordings(right, rule)
        best = [text for text, credit in credits.items() if credit == max(credits.values())]
        return list(map(list, dict.fromkeys(tuple(one) for text in best for one in self._spellings(text))))

    @torch.no_grad()
    def _likeliest(self, asked: Asked, spellings: list[list[list[int]]]) -> list[list[int]]:
        """For each question that has any. SmolVLM says `Red.`, and `red` would cost it 20 nats."""
        ways = [(row, tokens) for row, own in enumerate(spellings) for tokens in own]
        chances = self._of_spellings(asked, ways).cpu().split(list(map(len, spellings)))
        return [own[int(of_own.argmax())] for own, of_own in zip(spellings, chances) if own]

    def read(
        self,
        image: Encoded[Seen],
        questions: Sequence[str],
        right_answers: Sequence[Right],
        extras: Collection[Extra] = (),
        rule: Rule = EXACT,
        parts: Sequence[Parts] = (),
        keep: Callable[[Looks], Tensor] = every_head,
    ) -> list[Reading]:
        """Answer a batch of questions about one image, and record where the model looks. See `Posed`."""
        return self.read_all([Posed(image, questions, right_answers, parts, keep)], extras, rule)[0]

    def read_all(
        self,
        posed: Sequence[Posed],
        extras: Collection[Extra] = (),
        rule: Rule = EXACT,
        batch_size: int | None = None,
    ) -> list[list[Reading]]:
        """The same for each image of one list from `encode_all`."""
        self._check_extras(extras)
        with self._computing(f"a lower `batch_size=`, {LESS_MEMORY}"):
            return self._in_passes(posed, lambda some, _: self._read(some, extras, rule), extras, batch_size)

    def _in_passes(
        self,
        posed: Sequence[Posed],
        run: Callable[[list[Posed], slice], list[list[T]]],
        extras: Collection[Extra],
        batch_size: int | None,
    ) -> list[list[T]]:
        """`run` is given some of the questions, and where their images are among `posed`."""
        rows = [(number, row) for number, one in enumerate(posed) for row in range(len(one.questions))]
        size = self._rows_at_once([one.image for one in posed], extras, batch_size or len(rows) or 1)
        results: list[list[T]] = [[] for _ in posed]
        for taken in (rows[some] for some in slices(len(rows), size)):
            firsts, lasts = dict(reversed(taken)), dict(taken)
            some = [posed[number].take(slice(firsts[number], last + 1)) for number, last in lasts.items()]
            for number, own in zip(lasts, run(some, slice(min(lasts), max(lasts) + 1))):
                results[number] += own
        return results

    def _rows_at_once(
        self, images: Sequence[Encoded[Seen]], extras: Collection[Extra], batch_size: int
    ) -> int:
        """How many questions about these images run together."""
        return batch_size

    def probability(self, image: Encoded[Seen], question: str, right: Right, rule: Rule = EXACT) -> float:
        """`Reading.probability` alone."""
        return self.probabilities([Posed(image, [question], [right])], [()], rule)[0]

    @torch.no_grad()
    def probabilities(
        self,
        posed: Sequence[Posed],
        earlier: Sequence[Sequence[int]],
        rule: Rule = EXACT,
        batch_size: int | None = None,
    ) -> list[float]:
        """The same for one question about each image of a list from `encode_all`.

        The tokens of each one's `earlier` reply count as the model's own do.
        """

        def run(some: list[Posed], place: slice) -> list[list[float]]:
            asked, rights = self._pose(some, ())[0], [one.right_answers[0] for one in some]
            return [
                [one]
                for one in self._probabilities(asked, self._replies(asked), rights, rule, earlier[place])
            ]

        with self._computing(f"a lower `batch_size=`, {LESS_MEMORY}"):
            return [one for (one,) in self._in_passes(posed, run, (), batch_size)]

    def is_too_long(self, right: Right, rule: Rule) -> bool:
        """Whether there are right answers, but a reply would be cut off before the end of each."""
        lengths = (
            len(self.tokenizer.encode(text, add_special_tokens=False)) for text in wordings(right, rule)
        )
        return min(lengths, default=0) > MAX_ANSWER_TOKENS

    @contextmanager
    def _computing(self, advice: str) -> Iterator[None]:
        # A caller's autocast would round the attention, under settings that say float32.
        with computing(f"Try {advice}."), in_float32(self.device), through_onednn(self.model):
            yield

    def _read(self, posed: Sequence[Posed], extras: Collection[Extra], rule: Rule) -> list[list[Reading]]:
        with torch.set_grad_enabled("gradient" in extras):
            asked, recorder, embeddings = self._pose(posed, extras)
        with torch.no_grad():
            replies = self._replies(asked)
            rights = [right for one in posed for right in one.right_answers]
            probabilities = self._probabilities(asked, replies, rights, rule)
        if "gradient" in extras:
            with torch.enable_grad():
                # The model's own answer, so that no map depends on the right one.
                own = [reply.tokens for reply in replies]
                said, stopped = self._log_probabilities(asked, list(range(len(own))), own)
                ended = [row for row, tokens in enumerate(own) if len(tokens) <= MAX_ANSWER_TOKENS]
                torch.autograd.grad(said.sum() + stopped[ended].sum(), embeddings)
        with torch.no_grad():
            return [
                _readings(one, looks, extras, replies[rows], probabilities[rows])
                for one, looks, rows in zip(posed, self._looks(posed, recorder), rows_of(posed))
            ]

    def _pose(self, posed: Sequence[Posed], extras: Collection[Extra]) -> tuple[Asked, Recorder, Tensor]:
        """`_ask` all questions. Where it can, the generic prompt rides along, in rows after theirs."""
        owners = [number for number, one in enumerate(posed) for _ in one.questions]
        questions = [question for one in posed for question in one.questions]
        parts = [own for one in posed for own in one.parts or [[]] * len(one.questions)]
        seens = [one.image.seen for one in posed]
        if "generic" not in extras or posed[0].image.generic is not None or not self._generic_rides_along:
            return self._ask_together(seens, owners, questions, extras, parts)
        asked, recorder, embeddings = self._ask_together(
            seens, [*owners, *range(len(posed))], questions + [GENERIC_PROMPT] * len(posed), extras, parts
        )
        for one, generic in zip(posed, _by_layer([layer[len(owners) :, :1] for layer in recorder.heads])):
            one.image.generic = generic[0, ..., : one.image.layout.n_tokens]
        return self._first_rows(asked, len(owners)), recorder, embeddings

    def _looks(self, posed: Sequence[Posed], recorder: Recorder) -> list[Looks]:
        """For each image, (questions, groups, …)."""
        recorded = {"heads": _by_layer(recorder.heads)}
        if "gradient" in recorder.extras:
            recorded["gradient"] = _by_layer([one for _, one in sorted(recorder.gradients.items())])
        if "rollout" in recorder.extras:
            recorded["rollout"] = self._rollout(posed[0].image.seen, recorder)
        looks = []
        for one, rows in zip(posed, rows_of(posed)):
            layout = one.image.layout
            own = {name: values[rows, ..., : layout.n_tokens] for name, values in recorded.items()}
            if "generic" in recorder.extras:
                own["generic"] = self._generic(one.image)
            looks.append(Looks(layout, **own))
        return looks

    @torch.no_grad()  # Training must not raise a score by spoiling the reference.
    def _generic(self, image: Encoded[Seen]) -> Tensor:
        if image.generic is None:
            image.generic = _by_layer(self._ask(image.seen, [GENERIC_PROMPT], (), ())[1].heads)[0, 0]
        return image.generic

    @property
    def _generic_rides_along(self) -> bool:
        """If so, define `_first_rows`."""
        return False

    def _ask_together(
        self,
        seens: Sequence[Seen],
        owners: list[int],
        questions: Sequence[str],
        extras: Collection[Extra],
        parts: Sequence[Parts],
    ) -> tuple[Asked, Recorder, Tensor]:
        """`_ask`, with the number of each question's image. A smaller image's tokens are padded."""
        return self._ask(seens[0], questions, extras, parts)

    def _first_rows(self, asked: Asked, count: int) -> Asked:
        raise NotImplementedError

    def _instructed(self, question: str, gap: str) -> str:
        """The instruction follows the question, unless it says where the question goes."""
        if "{question}" in self.instruction:
            return self.instruction.replace("{question}", question)
        return f"{question}{gap}{self.instruction}" if self.instruction else question

    def _replies(self, asked: Asked) -> list[Reply]:
        return [self._parse(tokens) for tokens in self._answer(asked)]

    def _parse(self, tokens: list[int]) -> Reply:
        return parse_reply(tokens, self.tokenizer)

    def _probabilities(
        self,
        asked: Asked,
        replies: list[Reply],
        rights: Sequence[Right],
        rule: Rule,
        earlier: Sequence[Sequence[int]] = (),
    ) -> list[float]:
        """The probability of saying a right answer and then stopping, each way weighted by its credit."""
        spelled, credits, totals = [], [], np.full(len(replies), np.nan)
        for row, (reply, right) in enumerate(zip(replies, rights, strict=True)):
            if accepted(right) and reply.no_answer != THINKING:
                ways = self._ways_to_say(right, rule, reply)
                if earlier and earlier[row]:
                    ways |= self._ways_to_say(right, rule, self._parse(list(earlier[row])))
                spelled += [(row, list(tokens)) for tokens in sorted(ways)]
                credits += [ways[tokens] for tokens in sorted(ways)]
                totals[row] = 0
        if spelled:
            # Apple's GPUs have no float64.
            chances = finite_array(self._of_spellings(asked, spelled).cpu().double().exp())
            np.add.at(totals, [row for row, _ in spelled], chances * credits)
        return totals.clip(max=1).tolist()

    def _of_spellings(self, asked: Asked, spelled: list[tuple[int, list[int]]]) -> Tensor:
        """The log-probability that each of these rows says its tokens and stops."""
        at_once = max(1, TOKENS_AT_ONCE // max(len(tokens) + 1 for _, tokens in spelled))
        parts = (
            map(list, zip(*spelled[start : start + at_once])) for start in range(0, len(spelled), at_once)
        )
        return torch.cat([torch.add(*self._log_probabilities(asked, *part)) for part in parts])

    def _ways_to_say(self, right: Right, rule: Rule, reply: Reply) -> dict[tuple[int, ...], float]:
        """The credit of the usual spellings, of those in the manner of the reply, and of a right reply."""
        ways: dict[tuple[int, ...], float] = {}
        for text, credit in wordings(right, rule).items():
            spellings = self._spellings(text)
            if reply.lead or reply.tail:
                # Also around a wrong reply, or the probability would leap where the greedy answer changes.
                bare = self._spellings(text, after=self.tokenizer.decode(reply.lead))
                alike = [reply.lead + tokens + reply.tail for tokens in bare]
                spellings += [one for one in alike if self._parse(one).answer == normalise_answer(text)]
            ways |= dict.fromkeys(map(tuple, spellings), credit)
        if (credit := compare_answers([reply.answer], [right], rule)[0]) > 0:
            ways[tuple(reply.tokens)] = credit
        return ways

    def _log_probabilities(
        self, asked: Asked, rows: list[int], answers: list[list[int]]
    ) -> tuple[Tensor, Tensor]:
        """Of saying each answer's tokens, and of stopping after them."""
        tokens, is_token = self._pad(answers)
        predicted = self._logits(asked, rows, tokens, is_token).to(self.device, torch.float32)
        predicted = predicted.log_softmax(dim=-1)
        said = predicted[:, :-1].gather(2, tokens[..., None])[..., 0].where(is_token, 0).sum(dim=1)
        after = predicted[torch.arange(len(rows)), is_token.sum(dim=1)]
        return said, after[:, self._stop_tokens].logsumexp(dim=1)

    def _pad(self, rows: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
        """Rows padded with zeros on the right, and which places are real."""
        padded = pad_sequence([torch.tensor([*row, 0]) for row in rows], batch_first=True)
        is_real = torch.arange(padded.shape[1]) < torch.tensor([len(row) for row in rows])[:, None]
        width = max(1, padded.shape[1] - 1)
        return padded[:, :width].to(self.device), is_real[:, :width].to(self.device)

    def _vision_precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16_vision)

    def _resolution_options(self, resolution: int) -> dict[str, Any]:
        """The image processor's options that give `resolution`."""
        raise AirError(
            f"{self.model.config.model_type} models fix their resolution. Leave out `resolution=`."
        )

    @property
    @abstractmethod
    def _stop_tokens(self) -> list[int]: ...

    @abstractmethod
    def _encode(self, photo: Image) -> Encoded[Seen]: ...

    @abstractmethod
    def _ask(
        self, seen: Seen, questions: Sequence[str], extras: Collection[Extra], parts: Sequence[Parts]
    ) -> tuple[Asked, Recorder, Tensor]:
        """Run the questions. Also returns where the backward pass ends, such as their embeddings."""

    @abstractmethod
    def _answer(self, asked: Asked) -> list[list[int]]:
        """The greedy replies without their stop token. One that never stopped has `MAX_REPLY_TOKENS`."""

    @abstractmethod
    def _logits(self, asked: Asked, rows: list[int], tokens: Tensor, is_token: Tensor) -> Tensor:
        """(len(rows), tokens + 1, vocabulary): the predictions before each token and after the last."""

    @abstractmethod
    def _spellings(self, answer: str, after: str = "") -> list[list[int]]:
        """The usual token sequences of this answer, in a reply that has begun with `after`."""

    @abstractmethod
    def _rollout(self, seen: Seen, recorder: Recorder) -> Tensor:
        """(batch, groups, layers, image tokens)."""


def rows_of(posed: Sequence[Posed]) -> list[slice]:
    """Where each image's questions lie in their batch."""
    return spans(len(one.questions) for one in posed)


def _readings(
    posed: Posed, looks: Looks, extras: Collection[Extra], replies: list[Reply], probabilities: list[float]
) -> list[Reading]:
    kept, whole = (
        finite_array(posed.keep(looks.take(slice(None), slice(1, None)))),
        looks.take(slice(None), 0),
    )
    arrays = {name: finite_array(getattr(whole, name)) for name in {"heads", *extras} - {"generic"}}
    generic = finite_array(looks.generic) if "generic" in extras else None
    return [
        Reading(
            looks.layout,
            reply.answer,
            probabilities[row],
            generic=generic,
            no_answer=reply.no_answer,
            tokens=tuple(reply.tokens),
            parts=kept[row, :parts],
            **{name: array[row] for name, array in arrays.items()},
        )
        for row, (reply, parts) in enumerate(zip(replies, posed.part_counts))
    ]


def _by_layer(layers: list[Tensor]) -> Tensor:
    return torch.stack(layers, dim=2)
