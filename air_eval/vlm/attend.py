"""Running a pretrained model over a study's photos, and turning its readings into a file of maps."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np

from air_eval.attention.maps import SourceInfo
from air_eval.errors import AirError
from air_eval.formats.bundle import Attended, WrittenBundle, write_bundle
from air_eval.formats.files import PathLike
from air_eval.formats.journal import Journal, open_journal
from air_eval.grading.performance import mean_credit
from air_eval.grading.rules import credit
from air_eval.progress import track
from air_eval.runtime.outputs import bundle_path
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.vlm.adapter import Adapter, Reading
from air_eval.vlm.doubts import warn_of_misfits
from air_eval.vlm.heads import TOP_HEADS, HeadRanking
from air_eval.vlm.loading import as_adapter
from air_eval.vlm.methods import DEFAULT_METHOD, METHODS, LayerMaps, Method
from air_eval.vlm.photos import Photo, gather_photos, with_regions
from air_eval.vlm.replies import count_unanswered

SUPERVISED = "heads"
CHOOSING_QUESTIONS = 512
"""Heads are chosen on about this many questions, whose every head waits on disk until then."""


@dataclass(frozen=True)
class PretrainedAttention(WrittenBundle):
    graded: int
    """How many questions `accuracy` covers: those with both an answer and a right answer."""
    unanswered: dict[str, int]
    """Questions that have a right answer and a map, but no answer of the model's, by reason."""


Kept = list[tuple[Attended, str | None]]
"""For each question of a photo, its record and why its reply holds no answer."""
Mapper = Callable[[Photo], Kept]


@dataclass(frozen=True)
class _Mappers:
    """Maps photo by photo, from the journal or else from the model."""

    adapter: Adapter
    journal: Journal
    layers: bool
    batch_size: int | None

    def by_method(self, method: Method) -> Mapper:
        def compute(photo: Photo) -> Kept:
            return self._kept(photo, photo.read(self.adapter, method.extras, self.batch_size), method.maps)

        return lambda photo: self.journal.remember(photo.key, Kept, partial(compute, photo))

    def by_heads(self, study: Study, photos: list[Photo], count: int) -> tuple[Mapper, HeadRanking]:
        sample = _choosing_sample(study, photos)
        read = ((photo, self._every_head(photo)) for photo in track(sample, "Choosing heads"))
        ranking, sampled = HeadRanking(study, read, count), {photo.image_id for photo in sample}

        def maps(photo: Photo) -> Kept:
            chosen = partial(ranking.maps, image_id=photo.image_id)
            if photo.image_id in sampled:
                return self._kept(photo, self._every_head(photo), chosen)
            return self.journal.remember(
                f"{photo.key} {ranking.best()} {ranking.best_of_each_layer()}",
                Kept,
                lambda: self._kept(photo, photo.read(self.adapter, (), self.batch_size), chosen),
            )

        return maps, ranking

    def _every_head(self, photo: Photo) -> list[Reading]:
        read = partial(photo.read, self.adapter, (), self.batch_size)
        return self.journal.remember(photo.key, list[Reading], read)

    def _kept(self, photo: Photo, readings: list[Reading], maps: Callable[[Reading], LayerMaps]) -> Kept:
        kept = []
        for question_id, reading in zip(photo.question_ids, readings):
            whole, layers = maps(reading)
            probability = None if np.isnan(reading.probability) else reading.probability
            frames = layers if self.layers else None
            record = Attended(question_id, whole, frames, answer=reading.answer, probability=probability)
            kept.append((record, reading.no_answer))
        return kept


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
    study: StudyLike,
    out: PathLike,
    *,
    method: str = DEFAULT_METHOD,
    heads: int | None = None,
    layers: bool = False,
    resolution: int | None = None,
    instruction: str | None = None,
    precision: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    limit: int | None = None,
    replace: bool = False,
) -> PretrainedAttention:
    """Write a pretrained model's maps, answers and probability of a right answer to `out`, an `.npz`.

    An interrupted run resumes.

    Args:
        model: A Hugging Face name, a folder, or what `load_pretrained` or `adapt` returned.
        method: How layers and heads become one map: a key of `METHODS`, or `heads`.
        heads: How many heads the method `heads` takes.
        layers: Also keep each layer's map, as a frame.
        resolution, instruction, precision, device: See `load_pretrained`.
        batch_size: How many questions about one photo are asked at a time.
        limit: Take only the first so many questions.
        replace: Overwrite `out`, and drop an unfinished run that had other options.
    """
    out = bundle_path(out, replace)
    if method not in (*METHODS, SUPERVISED):
        raise AirError(f"There is no method {method!r}. Choose from: {', '.join([*METHODS, SUPERVISED])}.")
    if heads is not None and method != SUPERVISED:
        raise AirError(f'`heads=` belongs to `method="{SUPERVISED}"`, not to {method}. Leave it out.')
    study = open_study(study)
    photos, left_out = gather_photos(study, limit)
    adapter = as_adapter(
        model, resolution=resolution, instruction=instruction, precision=precision, device=device
    )
    settings = adapter.settings | {"method": method}
    misfits = warn_of_misfits(adapter, photos, method)
    count = TOP_HEADS if heads is None else heads
    with open_journal(out, settings | {"layers": str(layers), "heads": str(count)}, replace) as journal:
        mappers = _Mappers(adapter, journal, layers, batch_size)
        if method == SUPERVISED:
            maps, ranking = mappers.by_heads(study, photos, count)
            settings["heads"] = " ".join(f"{layer}.{head}" for layer, head in ranking.best())
        else:
            maps = mappers.by_method(METHODS[method])
        # The file's description needs every reply, so the maps wait in the journal until then.
        said, reasons = zip(
            *((record.answer, why) for photo in track(photos, "Attending") for record, why in maps(photo))
        )
        rights = [right for photo in photos for right in photo.answers]
        unanswered, warnings = count_unanswered(list(compress(reasons, rights)))
        labels = range(adapter.model.config.text_config.num_hidden_layers if layers else 0)
        info = SourceInfo(
            frame_kind="layer",
            frame_labels=tuple(f"layer {layer}" for layer in labels),
            supervised=method == SUPERVISED,
            settings=settings,
            warnings=misfits + warnings,
        )
        write_bundle(out, (record for photo in photos for record, _ in maps(photo)), info)
    credits = credit(study.catalog, study.codes(one for photo in photos for one in photo.question_ids), said)
    graded = int(np.isfinite(credits).sum())
    return PretrainedAttention(out, len(said), mean_credit(credits), left_out, graded, unanswered)
