"""Filling the explorer's gallery, with as many questions as its bounds allow."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise, repeat

import numpy as np

from air_eval.analysis.metrics import find_metric
from air_eval.analysis.results import Results, StepIndex
from air_eval.analysis.scoring import score_block
from air_eval.attention.maps import WHOLE, Maps
from air_eval.attention.raster import lay_over
from air_eval.errors import AirError
from air_eval.ragged import offsets_of
from air_eval.reporting.gallery import Gallery, SourcePictures
from air_eval.reporting.overlay import fit, heat_levels
from air_eval.reporting.packing import hundredths
from air_eval.reporting.views import ReplyView
from air_eval.study.decomposition_files import IMAGES
from air_eval.study.reply_files import WORD_MAPS
from air_eval.study.study import Study
from air_eval.study.word_maps import read_word_maps
from air_eval.text.words import word_spans
from air_eval.workflow.views import has_own_frames, read_photo, reply_views, source_maps, step_texts, words_of

MAP_SIDE = 64
PHOTO_SIDE, SIDE_OF_MANY, MANY_PHOTOS = 640, 400, 200
"""Pixels along the longer side."""
MOST_CELLS, CELLS_OF_MANY, MANY_QUESTIONS = 40_000_000, 15_000_000, 20_000
"""Of all maps. A study of many questions needs the time and the room for its scores."""
MOST_REPLY_LETTERS = 2000
_FIRST_BATCH, _LARGEST_BATCH = 40, 1000


def questions_with_photos(study: Study, index: StepIndex) -> np.ndarray:
    """Per question. No photo is opened."""
    names = study.table(IMAGES, ["image_id", "file"]).to_pydict().values()
    found = np.zeros(len(study.catalog.image_names), bool)
    if photos := study.photos:
        for image, (image_id, file) in enumerate(zip(*names)):
            with suppress(AirError):  # A name that two photos have is an error only if it is drawn.
                found[image] = photos.find(file or image_id) is not None
    return found[index.image]


def fill_gallery(
    study: Study, sources: Sequence[Results], wanted: np.ndarray, photos: int, *, is_bounded: bool
) -> Gallery:
    """With the first questions of `wanted`, which have so many `photos`; with all, unless `is_bounded`."""
    catalog, count = study.catalog, _FIRST_BATCH
    gallery = Gallery(MOST_CELLS if len(catalog.ids) <= MANY_QUESTIONS else CELLS_OF_MANY)
    photo_side, opened = PHOTO_SIDE if photos <= MANY_PHOTOS else SIDE_OF_MANY, set()
    # Each batch reads through every source's maps, so there are few: one to learn the size, and the rest.
    while len(codes := wanted[len(gallery.questions) :][:count]):
        before, plan = gallery.fullness, study.plan.take(codes)
        found = {source.name: _source_pictures(study, source, codes) for source in sources}
        shapes, firsts = plan.step_shapes(), offsets_of(plan.regions_per_step).tolist()
        regions = (shapes.take(np.arange(start, end)) for start, end in pairwise(firsts))
        for code, steps in zip(codes.tolist(), plan.step_counts.tolist()):
            size, image_id = tuple(catalog.sizes[code].tolist()), catalog.image_names[catalog.images[code]]
            if image_id not in opened:
                opened.add(image_id)
                if photo := read_photo(study, image_id, fit(size, min(photo_side, max(size)))):
                    gallery.add_photo(image_id, photo)
            own = {name: pictures[code] for name, pictures in found.items() if code in pictures}
            gallery.add(code, size, [next(regions) for _ in range(steps)], own)
            if is_bounded and gallery.fullness >= (0.9 if code == codes[-1] else 1):
                return gallery
        room = (1 - gallery.fullness) / max(gallery.fullness - before, 1e-9) if is_bounded else _LARGEST_BATCH
        count = min(math.ceil(room * len(codes)), _LARGEST_BATCH)
    return gallery


def _source_pictures(study: Study, source: Results, codes: np.ndarray) -> dict[int, SourcePictures]:
    """By the question's code."""
    found: dict[int, SourcePictures] = defaultdict(SourcePictures)
    if not (code_of := {study.catalog.ids[code]: code for code in codes[source.attended[codes]].tolist()}):
        return found
    ids, replies = list(code_of), reply_views(study, source, list(code_of))

    def keep(blocks: Iterable[Maps], of_a_step: str) -> None:
        for maps in blocks:
            key = "whole" if maps.frame == WHOLE else f"frame {maps.frame}"
            own = [code_of[question_id] for question_id in maps.question_ids]
            for code, levels in zip(own, _levels(maps, study.catalog.sizes[own])):
                found[code].maps[key if maps.step is None else f"{of_a_step} {maps.step}"] = levels

    keep(source_maps(study, source, ids, has_own_frames(study, source)), "whole")
    if "own_step" in source.scores:
        keep(study.step_maps(source.name, ids), "step")
        for code, pieces in step_texts(study, source, ids, replies).items():
            found[code].step_words = [words_of(step, pieces) for step in range(study.plan.step_counts[code])]
    for code, reply in replies.items():
        found[code].reply = reply.shortened(MOST_REPLY_LETTERS)
    if replies:
        _add_words(study, source, replies, found)
    return found


def _add_words(
    study: Study, source: Results, replies: Mapping[int, ReplyView], found: Mapping[int, SourcePictures]
) -> None:
    plan, sizes, is_flat = study.plan, study.catalog.sizes, study.manifest.conventions.zero_map_is_flat
    for table in study.extra_parts(source.name, WORD_MAPS):
        for code, grids in read_word_maps(table, np.array(list(replies))):
            spans, own = word_spans(replies[code].text), found[code]
            if not len(spans := spans[spans[:, 1] <= MOST_REPLY_LETTERS]):
                continue
            asked = np.full(len(spans), code)
            maps = Maps([study.catalog.ids[code]] * len(spans), grids[: len(spans)])
            scores = score_block(maps, asked, plan, sizes, [find_metric("air_e")], empty_is_flat=is_flat)
            own.spans, own.word_scores = (
                spans.tolist(),
                hundredths(scores.values.reshape(len(spans), -1)).tolist(),
            )
            own.maps |= {f"word {word}": levels for word, levels in enumerate(_levels(maps, sizes[asked]))}


def _levels(maps: Maps, sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Each map as bytes, on a grid that the page stretches over the scene. A small grid stays as it is."""
    rows = np.arange(len(sizes))
    if maps.centre_sigma is not None:
        blob = lay_over(maps, rows[:1], sizes[:1]).picture(0, MAP_SIDE // 2, MAP_SIDE // 2)
        return repeat(heat_levels(blob), len(rows))
    if maps.boxes is None and maps.fit == "stretch" and max(maps.values.shape[1:]) <= MAP_SIDE:
        return map(heat_levels, maps.values.astype(np.float64))
    field = lay_over(maps, rows, sizes)
    return (heat_levels(field.picture(row, *fit(size, MAP_SIDE))) for row, size in enumerate(sizes.tolist()))
