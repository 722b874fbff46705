"""The records of one photo's questions: the whole map, each step's, and each word's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from air_eval.formats.bundle import Attended
from air_eval.text.alignment import StepName, mentioning_words, naming_words
from air_eval.text.passage import Passage
from air_eval.text.words import word_spans
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.methods import Method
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
        """Each step's words in its question."""
        return [
            [word_spans(text)[rows] for rows in naming_words(text, self.steps[one])] if self.steps else []
            for one, text in zip(photo.question_ids, photo.questions)
        ]

    def every_head(self, photo: Photo) -> list[Reading]:
        return photo.read(self.adapter, (), self.batch_size, self.parts(photo))

    def from_heads(self, photo: Photo, method: Method, readings: list[Reading]) -> Kept:
        """What `answered` gives, from what `every_head` gave."""
        maps = (method.of_all_layers(Looks(one.layout, torch.from_numpy(one.parts))) for one in readings)
        readings = [replace(one, parts=parts.numpy()) for one, parts in zip(readings, maps)]
        return self._of_readings(photo, method, readings)

    def answered(self, photo: Photo, method: Method) -> Kept:
        readings = photo.read(
            self.adapter, method.extras, self.batch_size, self.parts(photo), method.of_all_layers
        )
        return self._of_readings(photo, method, readings)

    def written(self, photo: Photo, method: Method, max_tokens: int) -> Kept:
        assert isinstance(self.adapter, Decoder)
        batches, image = photo.batches(self.batch_size), self.adapter.encode(photo.picture())
        kept: Kept = []
        for rows in batches:
            writings = self.adapter.write(image, photo.questions[rows], method, max_tokens)
            for question_id, writing in zip(photo.question_ids[rows], writings):
                said = self.adapter.conclusion(writing)
                reply = as_passage(writing, self.adapter.tokenizer, placing(self.adapter, image, method))
                kept.append((self._of_writing(question_id, writing, reply, said.answer), said.no_answer))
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
        )
