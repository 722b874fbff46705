"""Gathering what there is to see of some questions: steps, regions, photos, maps and answers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pandas as pd
from PIL import Image

from air_eval.analysis.results import Results, spread
from air_eval.attention.maps import WHOLE, Maps
from air_eval.attention.raster import render
from air_eval.errors import AirError, log
from air_eval.formats.photos import read_photo
from air_eval.reporting.overlay import Size, fit
from air_eval.reporting.result_tables import SYNTHETIC
from air_eval.reporting.views import FrameView, QuestionView, SourceView, StepView
from air_eval.study.baselines import CENTRE_SIGMA
from air_eval.study.study import Study

Heats = dict[tuple[str, int, int | None], np.ndarray]
"""Maps as pictures, by question id, frame, and the step if the map is for one alone."""


def _text(value: object) -> str:
    return "" if pd.isna(value) else str(value)


def _photo(study: Study, image_id: str, size: Size) -> Image.Image | None:
    """The photo in its scene's shape, whatever its own."""
    path = study.photo(image_id)
    try:
        return read_photo(path).resize(size, Image.Resampling.BICUBIC, reducing_gap=2) if path else None
    except AirError as error:
        log.warning("%s A plain ground is drawn in its place.", error)
        return None


def _maps(study: Study, name: str, question_ids: list[str], frames: bool) -> Iterator[Maps]:
    """A source's kept maps, or those of a default baseline, which the study does not store."""
    if name in study.sources:
        yield from study.maps(name, question_ids, frames)
    elif name.startswith("center"):
        yield Maps(question_ids, np.ones((len(question_ids), 1, 1)), centre_sigma=CENTRE_SIGMA)
    else:
        detected = [
            n for n, record in study.sources.items() if record.uses_boxes and record.info.kind != "baseline"
        ]
        owner = name.removeprefix("proposals of ")
        for source in [owner] if owner in detected else detected:
            for maps in study.maps(source, question_ids):
                yield replace(maps, values=np.ones(maps.values.shape))


def _heats(study: Study, source: Results, sizes: Mapping[str, Size], side: int, frames: bool) -> Heats:
    return {
        (question_id, maps.frame, maps.step): render(
            maps, i, sizes[question_id], fit(sizes[question_id], side)
        )
        for maps in _maps(study, source.name, list(sizes), frames)
        for i, question_id in enumerate(maps.question_ids)
    }


def _outcome(source: Results, code: int, right: bool | None, prediction: str) -> str:
    performance = source.performance[code]
    if right is None:
        return ""
    if source.performance_kind == "share":
        return f"{performance:.0%} of all were right"
    verdict = ("right" if right else "wrong") + (f": “{prediction}”" if prediction else "")
    if source.performance_kind == "correct":
        return verdict
    return f"{verdict}, " * bool(prediction) + f"p(right)={performance:.2f}"


def _viewer(
    study: Study, source: Results, right: np.ndarray, codes: np.ndarray, heats: Heats
) -> Callable[[int, str, np.ndarray], SourceView]:
    """What makes the source's view of a question, given its code, its id and its steps' rows."""
    predictions: dict[int, str] = {}
    if source.performance_kind and (answers := study.answers(source.name)) is not None:
        answers = answers[answers["question"].isin(codes)]
        predictions = dict(zip(answers["question"], map(_text, answers["prediction"])))
    frames = sorted({frame for _, frame, _ in heats} - {WHOLE})
    frame_scores = study.frame_scores(source.name) if frames else pd.DataFrame()

    def frame_view(question_id: str, frame: int, rows: np.ndarray) -> FrameView:
        scores = frame_scores[frame_scores["row"].isin(rows) & (frame_scores["frame"] == frame)]
        per_step = spread(scores["air_e"], scores["row"] - rows[0], len(rows))
        return FrameView(source.frame_label(frame), heats[question_id, frame, None], per_step)

    def view(code: int, question_id: str, rows: np.ndarray) -> SourceView:
        is_right = None if np.isnan(right[code]) else bool(right[code])
        per_step = [heats.get((question_id, WHOLE, step)) for step in range(len(rows))]
        return SourceView(
            source.name,
            source.marks,
            source.scores["air_e"][rows],
            per_step
            if any(heat is not None for heat in per_step)
            else [heats.get((question_id, WHOLE, None))],
            [frame_view(question_id, frame, rows) for frame in frames if (question_id, frame, None) in heats],
            _outcome(source, code, is_right, predictions.get(code, "")),
            is_right,
        )

    return view


def footnote(study: Study) -> str:
    """What every figure of the study says at its foot."""
    return f"{SYNTHETIC} " * study.manifest.synthetic + study.signature


def question_views(
    study: Study,
    sources: Sequence[Results],
    right: Mapping[str, np.ndarray],
    codes: np.ndarray,
    *,
    photo_side: int,
    map_side: int,
    frames: bool = False,
) -> Iterator[QuestionView]:
    """The questions with these codes, each with the sources that attend to it."""
    questions = study.questions.iloc[codes]
    sizes = {row.question_id: (int(row.width), int(row.height)) for row in questions.itertuples()}
    viewers = [
        _viewer(study, source, right[source.name], codes, _heats(study, source, sizes, map_side, frames))
        for source in sources
    ]
    steps: dict[int, list] = {code: [] for code in codes.tolist()}
    for step in study.steps[study.steps["question"].isin(codes)].itertuples():
        steps[step.question].append(step)
    photo = lru_cache(maxsize=None)(lambda image_id, size: _photo(study, image_id, fit(size, photo_side)))
    for code, question in zip(codes.tolist(), questions.itertuples()):
        question_id, rows = question.question_id, np.array([step.Index for step in steps[code]], int)
        yield QuestionView(
            question_id,
            question.image_id,
            _text(question.question),
            _text(question.answer),
            _text(question.type),
            sizes[question_id],
            photo(question.image_id, sizes[question_id]),
            [
                StepView(
                    s.operation,
                    _text(s.attribute),
                    _text(s.category),
                    s.depth,
                    boxes,
                    s.stand_in,
                    _text(s.no_region),
                )
                for s, boxes in zip(steps[code], study.regions(question_id))
            ],
            [
                view(code, question_id, rows)
                for source, view in zip(sources, viewers)
                if source.questions[code]
            ],
        )
