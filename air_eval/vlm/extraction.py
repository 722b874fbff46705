"""Running a pretrained model over a study's photos, and turning its readings into a file of maps."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from air_eval.attention.maps import SourceInfo
from air_eval.errors import AirError
from air_eval.formats.bundle import Attended, WrittenBundle, write_bundle
from air_eval.formats.files import PathLike
from air_eval.formats.journal import Journal, open_journal
from air_eval.grading.answers import compare_answers
from air_eval.grading.performance import mean_credit
from air_eval.progress import track
from air_eval.study.study import Study
from air_eval.vlm.adapter import Adapter, Reading
from air_eval.vlm.heads import TOP_HEADS, HeadRanking
from air_eval.vlm.loading import as_adapter
from air_eval.vlm.methods import DEFAULT_METHOD, METHODS, Method
from air_eval.vlm.photos import Photo, gather_photos, with_regions
from air_eval.vlm.replies import count_unanswered

SUPERVISED = "heads"
CHOOSING_QUESTIONS = 512
"""Heads are chosen on about this many questions, whose every head waits on disk until then."""


@dataclass(frozen=True)
class Mapped:
    """What is kept of a reading."""

    attention: np.ndarray
    frames: np.ndarray | None
    answer: str | None
    probability: float
    no_answer: str | None


@dataclass(frozen=True)
class PretrainedAttention(WrittenBundle):
    graded: int
    """How many questions `accuracy` covers: those with both an answer and a right answer."""
    unanswered: dict[str, int]
    """Questions that have a map but no answer, by reason."""


Mapper = Callable[[Photo], list[Mapped]]


@dataclass(frozen=True)
class Extraction:
    """Maps photo by photo, from the journal or else from the model."""

    adapter: Adapter
    journal: Journal
    layers: bool
    batch_size: int | None

    def by_method(self, method: Method) -> Mapper:
        def compute(photo: Photo) -> list[Mapped]:
            readings = photo.read(self.adapter, method.extras, self.batch_size)
            return [self._kept(reading, *method.maps(reading)) for reading in readings]

        return lambda photo: self.journal.remember(photo.key, list[Mapped], partial(compute, photo))

    def by_heads(self, study: Study, photos: list[Photo], count: int) -> tuple[Mapper, HeadRanking]:
        sample = _choosing_sample(study, photos)
        read = ((photo, self._every_head(photo)) for photo in track(sample, "Choosing heads"))
        ranking, sampled = HeadRanking(study, read, count), {photo.image_id for photo in sample}

        def chosen(photo: Photo, readings: list[Reading]) -> list[Mapped]:
            return [self._kept(reading, *ranking.maps(reading, photo.image_id)) for reading in readings]

        def maps(photo: Photo) -> list[Mapped]:
            if photo.image_id in sampled:
                return chosen(photo, self._every_head(photo))
            return self.journal.remember(
                f"{photo.key} {ranking.best()} {ranking.best_of_each_layer()}",
                list[Mapped],
                lambda: chosen(photo, photo.read(self.adapter, (), self.batch_size)),
            )

        return maps, ranking

    def _every_head(self, photo: Photo) -> list[Reading]:
        read = partial(photo.read, self.adapter, (), self.batch_size)
        return self.journal.remember(photo.key, list[Reading], read)

    def _kept(self, reading: Reading, whole: np.ndarray, layers: np.ndarray) -> Mapped:
        frames = layers if self.layers else None
        return Mapped(whole, frames, reading.answer, reading.probability, reading.no_answer)


def _choosing_sample(study: Study, photos: list[Photo]) -> list[Photo]:
    """Photos with regions, in a fixed order that has nothing to do with the study's."""
    scorable, questions, sample = with_regions(study), 0, []
    for photo in sorted(photos, key=lambda photo: zlib.crc32(photo.image_id.encode())):
        if questions < CHOOSING_QUESTIONS and (more := len(scorable.intersection(photo.question_ids))):
            sample.append(photo)
            questions += more
    return sample


def attend_pretrained(
    model: Adapter | PathLike,
    study: Study,
    out: Path,
    *,
    method: str = DEFAULT_METHOD,
    heads: int | None = None,
    layers: bool = False,
    batch_size: int | None = None,
    limit: int | None = None,
    replace: bool = False,
    **loading: Any,
) -> PretrainedAttention:
    """See `attend`."""
    if method not in (*METHODS, SUPERVISED):
        raise AirError(f"There is no method {method!r}. Choose from: {', '.join([*METHODS, SUPERVISED])}.")
    if heads is not None and method != SUPERVISED:
        raise AirError(f"--heads belongs to --method {SUPERVISED}, not to {method}. Leave it out.")
    photos, left_out = gather_photos(study, limit)
    adapter = as_adapter(model, **loading)
    settings = adapter.settings | {"method": method}

    def records(maps: Mapper) -> Iterator[Attended]:
        for photo in photos:
            for question_id, kept in zip(photo.question_ids, maps(photo)):
                probability = None if np.isnan(kept.probability) else kept.probability
                yield Attended(question_id, kept.attention, kept.frames, None, kept.answer, probability)

    count = TOP_HEADS if heads is None else heads
    with open_journal(out, settings | {"layers": str(layers), "heads": str(count)}, replace) as journal:
        extraction = Extraction(adapter, journal, layers, batch_size)
        if method == SUPERVISED:
            maps, ranking = extraction.by_heads(study, photos, count)
            settings["heads"] = " ".join(f"{layer}.{head}" for layer, head in ranking.best())
        else:
            maps = extraction.by_method(METHODS[method])
        # The file's description needs every reply, so the maps wait in the journal until then.
        said, reasons = zip(
            *((kept.answer, kept.no_answer) for photo in track(photos, "Attending") for kept in maps(photo))
        )
        unanswered, warnings = count_unanswered(reasons)
        labels = range(adapter.model.config.text_config.num_hidden_layers if layers else 0)
        info = SourceInfo(
            frame_kind="layer",
            frame_labels=tuple(f"layer {layer}" for layer in labels),
            supervised=method == SUPERVISED,
            settings=settings,
            warnings=warnings,
        )
        write_bundle(out, records(maps), info)
    credit = compare_answers(said, [answer for photo in photos for answer in photo.answers])
    graded = int(np.isfinite(credit).sum())
    return PretrainedAttention(out, len(said), mean_credit(credit), left_out, graded, unanswered)
