"""Running a pretrained model over a study's photos, and turning its readings into a file of maps."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from dataclasses import replace as with_fields
from functools import partial
from itertools import compress

import numpy as np

from air_eval.attention.maps import SourceInfo
from air_eval.errors import AirError
from air_eval.formats.bundle import WrittenBundle, write_bundle
from air_eval.formats.files import PathLike
from air_eval.formats.journal import Journal, open_journal
from air_eval.grading.performance import mean_credit
from air_eval.grading.rules import credit
from air_eval.progress import track
from air_eval.runtime.outputs import bundle_path
from air_eval.study.step_keys import steps_keys
from air_eval.study.step_names import step_names
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.doubts import warn_of_misfits
from air_eval.vlm.heads import TOP_HEADS, HeadRanking
from air_eval.vlm.loading import as_adapter
from air_eval.vlm.mapping import Kept, Mapper
from air_eval.vlm.methods import DEFAULT_METHOD, Method, find_method
from air_eval.vlm.photos import Photo, gather_photos, with_regions
from air_eval.vlm.reading import Reading
from air_eval.vlm.replies import count_unanswered, most_tokens

REASON_FIRST = (
    'First describe what you see that bears on the question, step by step. Then write "Answer:" and a single '
    "word or phrase."
)
SUPERVISED = "heads"
CHOOSING_QUESTIONS = 512
"""Heads are chosen on about this many questions, whose every head waits on disk until then."""


@dataclass(frozen=True)
class PretrainedAttention(WrittenBundle):
    graded: int
    """How many questions `accuracy` covers: those with both an answer and a right answer."""
    unanswered: dict[str, int]
    """Questions that have a right answer and a map, but no answer of the model's, by reason."""
    steps: int
    """How many steps the questions have."""
    step_maps: int
    """How many of them have a map of their own. The others are named by no word."""


@dataclass(frozen=True)
class _Run:
    """Maps photo by photo, from the journal or else from the model."""

    mapper: Mapper
    journal: Journal
    max_tokens: int | None
    """Of a generated reply. None asks for short answers."""

    def by_method(self, photo: Photo, method: Method, key: str = "") -> Kept:
        compute = partial(self.mapper.answered, photo, method)
        if self.max_tokens is not None:
            compute = partial(self.mapper.written, photo, method, self.max_tokens)
        return self.journal.remember(f"{self.mapper.key(photo)} {key}", Kept, compute)

    def by_heads(
        self, study: Study, photos: list[Photo], count: int
    ) -> tuple[Callable[[Photo], Kept], HeadRanking]:
        sample = _choosing_sample(study, photos)
        read = ((photo, self._every_head(photo)) for photo in track(sample, "Choosing heads"))
        ranking, sampled = HeadRanking(study, read, count), {photo.image_id for photo in sample}

        def maps(photo: Photo) -> Kept:
            image_id, method = photo.image_id, ranking.method(photo.image_id)
            if image_id in sampled and self.max_tokens is None:
                return self.mapper.from_heads(photo, method, self._every_head(photo))
            return self.by_method(
                photo, method, f"{ranking.best(image_id)} {ranking.best_of_each_layer(image_id)}"
            )

        return maps, ranking

    def _every_head(self, photo: Photo) -> list[Reading]:
        read = partial(self.mapper.every_head, photo)
        return self.journal.remember(f"{self.mapper.key(photo)} every head", list[Reading], read)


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
    step_maps: bool = True,
    generate: bool = False,
    max_tokens: int | None = None,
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
        method: How layers and heads become one map: `contrast`, `relative`, `mean` or `heads`; for short
            answers also `gradient` and `rollout`, and with `generate` also `lens`.
        heads: How many heads the method `heads` takes.
        layers: Also keep each layer's map, as a frame.
        step_maps: Also keep a map for each step, from the words that name it.
        generate: Let the model reason, describe or think, and keep a map for each word that it writes.
            A step then gets the map of the words that mention it.
        max_tokens: The most that it may write with `generate`; by default 512.
        resolution, instruction, precision, device: See `load_pretrained`.
        batch_size: How many questions about one photo are asked at a time.
        limit: Take only the first so many questions.
        replace: Overwrite `out`, and drop an unfinished run that had other options.
    """
    out = bundle_path(out, replace)
    chosen = None if method == SUPERVISED else find_method(method, SUPERVISED, for_replies=generate)
    if generate:
        max_tokens = most_tokens(max_tokens)
    elif max_tokens is not None:
        raise AirError("`max_tokens=` bounds what `generate=True` writes. Give both, or neither.")
    if heads is not None and method != SUPERVISED:
        raise AirError(f'`heads=` belongs to `method="{SUPERVISED}"`, not to {method}. Leave it out.')
    study = open_study(study)
    photos, left_out = gather_photos(study, limit)
    adapter = as_adapter(
        model, resolution=resolution, instruction=instruction, precision=precision, device=device
    )
    if generate:
        adapter = _writer(adapter, study)
    settings = adapter.settings | {"method": method} | ({"max tokens": str(max_tokens)} if generate else {})
    if step_maps:
        settings["step maps"] = "reply" if generate else "question"
    misfits = () if generate else warn_of_misfits(adapter, photos, method)
    count = TOP_HEADS if heads is None else heads
    ids = [one for photo in photos for one in photo.question_ids]
    mapper = Mapper(adapter, dict(zip(ids, step_names(study, ids))) if step_maps else {}, layers, batch_size)
    keys = steps_keys(study, ids) if step_maps else [None] * len(ids)
    with open_journal(out, settings | {"layers": str(layers), "heads": str(count)}, replace) as journal:
        run = _Run(mapper, journal, max_tokens)
        if chosen is None:
            maps, ranking = run.by_heads(study, photos, count)
            settings["heads"] = " ".join(f"{layer}.{head}" for layer, head in ranking.best())
        else:
            maps = partial(run.by_method, method=chosen)
        # The file's description needs every reply, so the maps wait in the journal until then.
        said, reasons, mapped = zip(
            *(
                (record.answer, why, sum(one is not None for one in record.steps or ()))
                for photo in track(photos, "Attending")
                for record, why in maps(photo)
            )
        )
        rights = [right for photo in photos for right in photo.answers]
        unanswered, warnings = count_unanswered(list(compress(reasons, rights)))
        labels = adapter.layers if layers else ()
        info = SourceInfo(
            frame_kind="layer",
            frame_labels=tuple(f"layer {layer}" for layer in labels),
            supervised=chosen is None,
            settings=settings,
            warnings=misfits + warnings,
        )
        records = (record for photo in photos for record, _ in maps(photo))
        write_bundle(out, (with_fields(record, steps_key=key) for record, key in zip(records, keys)), info)
    codes = study.codes(ids)
    credits, steps = credit(study.catalog, codes, said), int(study.plan.step_counts[codes].sum())
    graded = int(np.isfinite(credits).sum())
    return PretrainedAttention(
        out, len(said), mean_credit(credits), left_out, graded, unanswered, steps, sum(mapped)
    )


def _writer(adapter: Adapter, study: Study) -> Decoder:
    """Questions with no right answers, such as requests for a description, are put as they are."""
    if not isinstance(adapter, Decoder):
        raise AirError(
            f"A {adapter.model.config.model_type} model does not look at the photo while it writes, so its "
            "words have no maps. Leave out `generate=True`, or use a chat model such as SmolVLM."
        )
    return adapter.for_writing(REASON_FIRST if any(study.catalog.answers) else "")
