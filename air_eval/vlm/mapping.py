"""The records of one photo's questions: the whole map, each step's, and each word's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from air_eval.formats.bundle import Attended
from air_eval.grading.rules import rule_of
from air_eval.text.alignment import StepName, mentioning_words, naming_words
from air_eval.text.passage import Passage
from air_eval.text.words import word_spans
from air_eval.vlm.adapter import Adapter, Encoded, Posed
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.methods import Method, extras_of, side_by_side
from air_eval.vlm.passages import as_passage, placing
from air_eval.vlm.photos import Photo
from air_eval.vlm.reading import Looks, Reading, Writing
from air_eval.vlm.recorder import Parts

Kept = list[tuple[Attended, str | None]]
"""For each question of a photo, its record and why its reply holds no answer."""


@dataclass(frozen=True)
class Mapper:
    adapter: Adapter
    steps: Mapping[str, Sequence[StepName]]
    """By question. Empty if steps are to have no maps."""
    layers: bool
    batch_size: int | None

    def key(self, photo: Photo) -> str:
        return f"{photo.key} {[self.steps.get(one) for one in photo.question_ids]}"

    def parts(self, photo: Photo) -> list[Parts]:
        return [
            step_parts(text, self.steps[one]) if self.steps else []
            for one, text in zip(photo.question_ids, photo.questions)
        ]

    def read(
        self,
        photos: list[Photo],
        images: list[Encoded],
        methods: Sequence[Sequence[Method]],
        every_head: bool = False,
    ) -> list[list[Reading]]:
        """One pass, with each photo's methods.

        The `parts` are (parts, maps, tokens): each method's map, and then every head's.
        """

        def keep(own: Sequence[Method], looks: Looks) -> Tensor:
            maps = [method.of_all_layers(looks)[..., None, :] for method in own]
            return torch.cat(maps + [looks.heads.flatten(-3, -2)] * every_head, dim=-2)

        posed = [
            Posed(image, photo.questions, photo.answers, self.parts(photo), partial(keep, own))
            for photo, image, own in zip(photos, images, methods)
        ]
        rule = rule_of(photos[0].study.catalog)
        return self.adapter.read_all(posed, extras_of(methods[0]), rule, self.batch_size)

    def answered(self, photo: Photo, methods: Sequence[Method], readings: list[Reading]) -> list[Kept]:
        """For each method, from what `read` gave for them."""
        return [
            self._of_readings(photo, method, [replace(one, parts=one.parts[:, place]) for one in readings])
            for place, method in enumerate(methods)
        ]

    def from_heads(self, photo: Photo, method: Method, readings: list[Reading]) -> Kept:
        """For a method that was not known yet when `read` kept every head."""

        def parts(reading: Reading) -> np.ndarray:
            layers, heads, _ = reading.heads.shape
            kept = torch.from_numpy(reading.parts[:, -layers * heads :]).unflatten(1, (layers, heads))
            return method.of_all_layers(Looks(reading.layout, kept)).numpy()

        return self._of_readings(photo, method, [replace(one, parts=parts(one)) for one in readings])

    def written(
        self, photos: list[Photo], images: list[Encoded], methods: Sequence[Sequence[Method]], max_tokens: int
    ) -> list[list[Kept]]:
        """For each photo and each of its methods, from one reply to each question."""
        assert isinstance(self.adapter, Decoder)
        posed = [Posed(image, photo.questions) for photo, image in zip(photos, images)]
        writings = self.adapter.write_all(
            posed, list(map(side_by_side, methods)), max_tokens, self.batch_size
        )
        return list(map(self._of_writings, photos, images, methods, writings))

    def _of_writings(
        self, photo: Photo, image: Encoded, methods: Sequence[Method], writings: list[Writing]
    ) -> list[Kept]:
        assert isinstance(self.adapter, Decoder)
        kept: list[Kept] = [[] for _ in methods]
        for question_id, joint in zip(photo.question_ids, writings):
            said = self.adapter.conclusion(joint)
            for method, writing, own in zip(methods, _apart(joint, len(methods)), kept):
                reply = as_passage(writing, self.adapter.tokenizer, placing(self.adapter, image, method))
                own.append((self._of_writing(question_id, writing, reply, said.answer), said.no_answer))
        return kept

    def _of_readings(self, photo: Photo, method: Method, readings: list[Reading]) -> Kept:
        kept = []
        for question_id, reading in zip(photo.question_ids, readings):
            whole, layers = method.maps(reading)
            # A step with no words has read no token, so its map is 0.
            steps = [one if one.any() else None for one in reading.layout.to_photo(reading.parts)]
            record = Attended(
                question_id,
                whole,
                layers if self.layers else None,
                answer=reading.answer,
                probability=None if np.isnan(reading.probability) else reading.probability,
                steps=steps if self.steps else None,
                token_grid=reading.layout.span_in_tokens,
            )
            kept.append((record, reading.no_answer))
        return kept

    def _of_writing(self, question_id: str, writing: Writing, reply: Passage, answer: str | None) -> Attended:
        to_photo = writing.layout.to_photo
        mentions = mentioning_words(reply.text, self.steps.get(question_id, []))
        steps = [reply.maps[rows].mean(axis=0) if rows else None for rows in mentions]
        return Attended(
            question_id,
            to_photo(writing.rows.mean(axis=0)),
            to_photo(writing.layers) if self.layers else None,
            answer=answer,
            steps=steps if self.steps else None,
            reply=reply,
            token_grid=writing.layout.span_in_tokens,
        )


def step_parts(question: str, steps: Sequence[StepName]) -> Parts:
    """Each step's words in its question."""
    return [word_spans(question)[rows] for rows in naming_words(question, steps)]


def _apart(joint: Writing, count: int) -> list[Writing]:
    """Each method's own, of those that were `side_by_side`."""
    arrays = (
        np.split(one, count, axis=-1) for one in (joint.rows, joint.layers, joint.question, joint.parts)
    )
    return [
        replace(joint, rows=rows, layers=layers, question=question, parts=parts)
        for rows, layers, question, parts in zip(*arrays)
    ]
