"""Running a pretrained model over a study's photos, and turning its readings into a file of maps."""

import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from dataclasses import replace as with_fields
from itertools import compress
from pathlib import Path

import numpy as np

from air_eval.attention.maps import SourceInfo
from air_eval.formats.bundle import WrittenBundle, write_bundle
from air_eval.formats.files import PathLike, replacing
from air_eval.formats.journal import Journal, check_journal
from air_eval.grading.performance import mean_credit
from air_eval.grading.rules import credit
from air_eval.runtime.outputs import bundle_path, leaders_journal
from air_eval.runtime.spreading import spread, this_crew
from air_eval.study.step_names import searchable, steps_key, stored_names
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.vlm.adapter import Adapter, Encoded
from air_eval.vlm.asking import SUPERVISED, Asking
from air_eval.vlm.doubts import warn_for_each, warn_of_overlap
from air_eval.vlm.feed import Feed, stored_result
from air_eval.vlm.heads import HeadRanking
from air_eval.vlm.loading import Blueprint, DeviceMap, as_blueprint
from air_eval.vlm.mapping import Kept, Mapper
from air_eval.vlm.methods import DEFAULT_METHOD, Method, extras_of
from air_eval.vlm.photos import Photo, gather_photos, with_regions
from air_eval.vlm.reading import Reading
from air_eval.vlm.replies import count_unanswered

CHOOSING_QUESTIONS = 512
"""Heads are chosen on about this many questions, whose every head waits on disk until then."""
_KNOWN_UNLOADED = ("precision", "quantisation", "resolution", "instruction")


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
    paths: dict[str, Path]
    """Each method's file. `path` is the first."""


class _Run:
    """Maps each photo into the journal. All methods share the model's pass."""

    def __init__(self, mapper: Mapper, feed: Feed, journal: Journal, asking: Asking) -> None:
        self._mapper, self._feed, self._journal, self._asking = mapper, feed, journal, asking
        self._blind = list(asking.blind_methods.values())
        self._names = [*asking.blind_methods, SUPERVISED]
        self._read_already: set[str] = set()
        self.ranking: HeadRanking | None = None

    def choose_heads(self, study: Study, photos: list[Photo], label: str) -> None:
        sample, methods = _choosing_sample(study, photos), [] if self._asking.generates else self._blind

        def read(some: list[Photo], images: list[Encoded]) -> list[list[Reading]]:
            return self._mapper.read(some, images, [methods] * len(some), every_head=True)

        label = f"{label}, choosing heads"
        self._feed.finish(self._journal, sample, self._every_head_key, read, label, extras_of(methods))
        readings = ((one, self._every_head(one)) for one in sample)
        self.ranking = this_crew().lead(HeadRanking, study, readings, self._asking.heads)
        if not self._asking.generates:
            self._read_already = {photo.image_id for photo in sample}

    def finish(self, photos: list[Photo], label: str) -> None:
        left = [photo for photo in photos if photo.image_id not in self._read_already]
        self._feed.finish(self._journal, left, self._key, self._compute, label, extras_of(self._blind))

    def maps(self, photo: Photo) -> dict[str, Kept]:
        return self._journal.remember(self._key(photo), dict[str, Kept], lambda: self._from_every_head(photo))

    def _key(self, photo: Photo) -> str:
        ranking, image_id = self.ranking, photo.image_id
        heads = ranking and (ranking.best(image_id), ranking.best_of_each_layer(image_id))
        return f"{self._mapper.key(photo)} {heads}"

    def _methods(self, photo: Photo) -> list[Method]:
        return self._blind + ([self.ranking.method(photo.image_id)] if self.ranking else [])

    def _compute(self, photos: list[Photo], images: list[Encoded]) -> list[dict[str, Kept]]:
        mapper, methods = self._mapper, list(map(self._methods, photos))
        if self._asking.max_tokens is not None:
            kept = mapper.written(photos, images, methods, self._asking.max_tokens)
        else:
            kept = list(map(mapper.answered, photos, methods, mapper.read(photos, images, methods)))
        return [dict(zip(self._names, own)) for own in kept]

    def _from_every_head(self, photo: Photo) -> dict[str, Kept]:
        readings = self._every_head(photo)
        supervised = self._mapper.from_heads(photo, self._methods(photo)[-1], readings)
        return dict(zip(self._names, [*self._mapper.answered(photo, self._blind, readings), supervised]))

    def _every_head_key(self, photo: Photo) -> str:
        return f"{self._mapper.key(photo)} every head"

    def _every_head(self, photo: Photo) -> list[Reading]:
        return stored_result(self._journal, self._every_head_key(photo), list[Reading])


def _choosing_sample(study: Study, photos: list[Photo]) -> list[Photo]:
    """Photos with regions, in a fixed order that has nothing to do with the study's."""
    scorable, questions, sample = with_regions(study), 0, []
    for photo in sorted(photos, key=lambda photo: zlib.crc32(photo.image_id.encode())):
        if questions < CHOOSING_QUESTIONS and (more := len(scorable.intersection(photo.question_ids))):
            sample.append(photo)
            questions += more
    return sample


@spread
def attend_pretrained(
    model: Adapter | PathLike,
    study: StudyLike,
    out: PathLike,
    *,
    method: str | Sequence[str] = DEFAULT_METHOD,
    heads: int | None = None,
    layers: bool = False,
    step_maps: bool = True,
    generate: bool = False,
    max_tokens: int | None = None,
    resolution: int | None = None,
    instruction: str | None = None,
    precision: str | None = None,
    quantise: str | None = None,
    device: str | None = None,
    device_map: DeviceMap | None = None,
    batch_size: int | None = None,
    cache: float | None = None,
    limit: int | None = None,
    replace: bool = False,
) -> PretrainedAttention:
    """Write a pretrained model's maps, answers and probability of a right answer to `out`, an `.npz`.

    An interrupted run resumes. Under torchrun, the processes share the photos.

    Args:
        model: A model's or a PEFT adapter's Hugging Face name or folder, or what `load_pretrained` or
            `adapt` returned.
        study: Has the questions and their photos.
        method: How layers and heads become one map: `contrast`, `relative`, `mean` or `heads`; for short
            answers also `gradient` and `rollout`, and with `generate` also `lens`. Several share one pass
            over the model, and each goes to `OUT-METHOD.npz`.
        heads: How many heads the method `heads` takes.
        layers: Also keep each layer's map, as a frame.
        step_maps: Also keep a map for each step, from the words that name it.
        generate: Let the model reason, describe or think, and keep a map for each word that it writes.
            A step then gets the map of the words that mention it.
        max_tokens: The most that it may write with `generate`; by default 512.
        resolution, instruction, precision, quantise, device, device_map: See `load_pretrained`.
        batch_size: How many questions are asked at a time, about one photo or several.
        cache: Megabytes on disk for the photos' features, which later runs use again; by default 2048.
            With 0, none is read or kept. `air_eval.feature_cache()` says where they are.
        limit: Take only the first so many questions.
        replace: Overwrite `out`, and drop an unfinished run that had other options.
    """
    asking = Asking.checked(method, heads, layers, step_maps, generate, max_tokens, batch_size, cache)
    paths = this_crew().lead(_paths, out, asking.methods, replace)
    study = open_study(study)
    photos, left_out = gather_photos(study, limit)
    planned = as_blueprint(
        model,
        resolution=resolution,
        instruction=instruction,
        precision=precision,
        quantise=quantise,
        device=device,
        device_map=device_map,
    )
    return attend_photos(planned, photos, left_out, asking, paths, replace=replace)


def _paths(out: PathLike, methods: Sequence[str], replace: bool) -> dict[str, Path]:
    out = bundle_path(out, replace or len(methods) > 1)
    if len(methods) == 1:
        return {methods[0]: out}
    return {name: bundle_path(out.with_stem(f"{out.stem}-{name}"), replace) for name in methods}


def check_resumable(asking: Asking, paths: Mapping[str, Path], known: Mapping[str, str]) -> None:
    """Refuse an unfinished run with other settings, as far as they are `known` before the model loads."""
    of_model = {name: known[name] for name in _KNOWN_UNLOADED if name in known}
    check_journal(min(paths.values()), of_model | _run_settings(asking, known))


def _run_settings(asking: Asking, noted: Mapping[str, str]) -> dict[str, str]:
    files = {"files": noted["files"]} if noted.get("files") else {}
    return asking.settings(SUPERVISED) | {"method": ", ".join(sorted(asking.methods))} | files


def attend_photos(
    model: Adapter | Blueprint,
    photos: list[Photo],
    left_out: dict[str, int],
    asking: Asking,
    paths: dict[str, Path],
    *,
    replace: bool,
    label: str = "Attending",
    noted: Mapping[str, str] | None = None,
) -> PretrainedAttention:
    """Write each method's file. `noted` joins their settings."""
    study, first, crew = photos[0].study, asking.methods[0], this_crew()
    if isinstance(model, Blueprint):
        asking.fitted(model.shell, study)
        if crew.leads and not replace:
            check_resumable(asking, paths, noted or {})
        model = model.load()
    adapter = asking.fitted(model, study)
    misfits = {} if asking.generates else warn_for_each(adapter, photos, asking.methods)
    overlap = warn_of_overlap(adapter, photos)
    ids = [one for photo in photos for one in photo.question_ids]
    stored = stored_names(study, ids) if asking.step_maps else []
    names = dict(zip(ids, searchable(study, stored)))
    keys = list(map(steps_key, stored)) if asking.step_maps else [None] * len(ids)
    of_model = adapter.settings
    of_run = of_model | _run_settings(asking, noted or {})
    with leaders_journal(min(paths.values()), of_run, replace) as journal, ExitStack() as together:
        with Feed(adapter, asking.batch_size, asking.cache) as feed:
            run = _Run(Mapper(adapter, names, asking.layers, asking.batch_size), feed, journal, asking)
            if SUPERVISED in asking.methods:
                run.choose_heads(study, photos, label)
            # A file's description needs every reply, so the maps wait in the journal until then.
            run.finish(photos, label)
        if not crew.leads:
            return crew.told()
        said, reasons, mapped = zip(
            *(
                (record.answer, why, sum(one is not None for one in record.steps or ()))
                for photo in photos
                for record, why in run.maps(photo)[first]
            )
        )
        rights = [right for photo in photos for right in photo.answers]
        unanswered, warnings = count_unanswered(list(compress(reasons, rights)))
        for method, path in paths.items():
            settings = of_model | asking.settings(method) | dict(noted or {}) | overlap.settings
            if method == SUPERVISED and run.ranking:
                best = run.ranking.best()
                settings["heads"] = " ".join(f"{adapter.layers[layer]}.{head}" for layer, head in best)
            info = SourceInfo(
                frame_kind="layer",
                frame_labels=tuple(f"layer {layer}" for layer in adapter.layers if asking.layers),
                supervised=method == SUPERVISED or overlap.supervised > 0,
                settings={name: value for name, value in settings.items() if value},
                warnings=overlap.warnings + misfits.get(method, ()) + warnings,
            )
            records = (record for photo in photos for record, _ in run.maps(photo)[method])
            # No file appears before all are written, as the journal resumes only the same set of methods.
            staged = together.enter_context(replacing(path))
            write_bundle(staged, (with_fields(one, steps_key=key) for one, key in zip(records, keys)), info)
    codes = study.codes(ids)
    credits, steps = credit(study.catalog, codes, said), int(study.plan.step_counts[codes].sum())
    graded = int(np.isfinite(credits).sum())
    written = PretrainedAttention(
        paths[first], len(said), mean_credit(credits), left_out, graded, unanswered, steps, sum(mapped), paths
    )
    return crew.tell(written)
