"""Gathering what there is to see of some questions: steps, regions, photos, maps and answers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
from PIL import Image

from air_eval.analysis.results import Results, spread
from air_eval.attention.maps import WHOLE, Maps
from air_eval.attention.raster import render
from air_eval.errors import AirError, log
from air_eval.formats.photos import read_photo
from air_eval.reporting.notes import SYNTHETIC, origin_notes, warning_notes
from air_eval.reporting.overlay import Size, fit
from air_eval.reporting.views import FrameView, QuestionView, SourceView, StepView
from air_eval.study.study import Study
from air_eval.workflow.baselines import CENTRE_SIGMA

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


def _maps(study: Study, source: Results, question_ids: list[str], frames: bool) -> Iterator[Maps]:
    """A source's kept maps, or those of a default baseline, which the study does not store."""
    if source.is_stored:
        yield from study.maps(source.name, question_ids, frames)
    elif source.baseline == "center":
        yield Maps(question_ids, np.ones((len(question_ids), 1, 1)), centre_sigma=CENTRE_SIGMA)
    else:
        missing = set(question_ids)
        for name in source.made_from:
            for maps in study.proposals(name, missing):
                missing -= set(maps.question_ids)
                yield maps


def _heats(study: Study, source: Results, sizes: Mapping[str, Size], side: int, frames: bool) -> Heats:
    return {
        (question_id, maps.frame, maps.step): render(
            maps, i, sizes[question_id], fit(sizes[question_id], side)
        )
        for maps in _maps(study, source, list(sizes), frames)
        for i, question_id in enumerate(maps.question_ids)
    }


def _outcome(source: Results, code: int, prediction: str) -> str:
    performance, right = source.performance[code], source.right[code]
    if source.all_were_right is not None:
        return f"those who were {'right' if right else 'wrong'}"
    if source.performance_kind == "share":
        return "" if np.isnan(performance) else f"{performance:.0%} were right"
    verdict = ("right" if right else "wrong") + (f": “{prediction}”" if prediction else "")
    is_likely = source.performance_kind == "probability" and not np.isnan(performance)
    return ", ".join([verdict] * (not np.isnan(right)) + [f"p(right)={performance:.2f}"] * is_likely)


def _viewer(
    study: Study, source: Results, codes: np.ndarray, heats: Heats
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
        is_right = None if np.isnan(source.right[code]) else bool(source.right[code])
        per_step = [heats.get((question_id, WHOLE, step)) for step in range(len(rows))]
        return SourceView(
            source.name,
            source.marks,
            source.scores["air_e"][rows],
            per_step
            if any(heat is not None for heat in per_step)
            else [heats.get((question_id, WHOLE, None))],
            [frame_view(question_id, frame, rows) for frame in frames if (question_id, frame, None) in heats],
            _outcome(source, code, predictions.get(code, "")),
            is_right,
        )

    return view


def footnote(study: Study, sources: Sequence[Results]) -> str:
    """What a figure of these sources says at its foot."""
    stored = origin_notes([source for source in sources if source.is_stored])
    return " ".join(
        [
            *warning_notes(sources),
            *stored,
            *[SYNTHETIC] * study.manifest.conventions.synthetic,
            study.signature,
        ]
    )


def question_views(
    study: Study,
    sources: Sequence[Results],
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
        _viewer(study, source, codes, _heats(study, source, sizes, map_side, frames)) for source in sources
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
                if source.attended[code]
            ],
        )
