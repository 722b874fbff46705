"""Gathering what there is to see of some questions: steps, regions, photos, maps and answers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from air_eval.analysis.results import Results, StepIndex, spread
from air_eval.attention.maps import DONE_TO_PHOTOS, WHOLE, Maps
from air_eval.attention.raster import render
from air_eval.attention.shapes import Shapes
from air_eval.errors import AirError, log
from air_eval.reporting.escape import one_line
from air_eval.reporting.notes import origin_notes, warning_notes
from air_eval.reporting.overlay import TINY_PHOTO, Size, fit
from air_eval.reporting.views import OwnMap, Pieces, QuestionView, ReplyView, SourceView, StepView
from air_eval.study.decomposition_files import QUESTIONS
from air_eval.study.step_names import step_names
from air_eval.study.study import Study
from air_eval.text.alignment import naming_words
from air_eval.text.words import word_spans
from air_eval.workflow.baselines import CENTRE_SIGMA
from air_eval.workflow.inventory import synthetic_notes

Heats = dict[tuple[str, int, int | None], np.ndarray]
"""Maps as pictures, by question id, frame, and the step if the map is for one alone."""


def as_text(value: object) -> str:
    return "" if pd.isna(value) else str(value)


def read_photo(study: Study, image_id: str, size: Size) -> Image.Image | None:
    """The photo in its scene's shape, whatever its own. A tiny one keeps its pixels."""
    if not study.photo(image_id):
        return None
    try:
        photo = study.picture(image_id)
    except AirError as error:
        log.warning("%s A plain ground is drawn in its place.", error)
        return None
    if photo is None or max(photo.size) <= TINY_PHOTO:
        return photo
    return photo.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)


def source_maps(study: Study, source: Results, question_ids: list[str], frames: bool) -> Iterator[Maps]:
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


def _heats(blocks: Iterable[Maps], sizes: Mapping[str, Size], side: int) -> Heats:
    return {
        (question_id, maps.frame, maps.step): render(
            maps, i, sizes[question_id], fit(sizes[question_id], side)
        )
        for maps in blocks
        for i, question_id in enumerate(maps.question_ids)
    }


def _cut(text: str, spans: np.ndarray, steps: Iterable[Iterable[int]]) -> Pieces:
    """`steps` holds those of each word. Neighbouring words of the same steps make one piece."""
    pieces: list[tuple[str, Sequence[int]]] = []
    done = 0
    for own, words in groupby(zip(spans.tolist(), map(tuple, steps)), lambda word: word[1]):
        run = [span for span, _ in words]
        if own:
            pieces += [(text[done : run[0][0]], ()), (text[run[0][0] : run[-1][1]], tuple(map(int, own)))]
            done = run[-1][1]
    return [piece for piece in [*pieces, (text[done:], ())] if piece[0]]


def words_of(step: int, pieces: Pieces) -> str:
    """The distinct phrases that name a step."""
    phrases = [""]
    for text, steps in pieces:
        if step in steps or text.isspace():
            phrases[-1] += text
        else:
            phrases.append("")
    return ", ".join(dict.fromkeys(filter(None, map(one_line, phrases))))


def _named_questions(study: Study, question_ids: list[str]) -> dict[int, Pieces]:
    """Each question's text, cut at the words that name its steps. By the question's code."""
    named = {}
    for code, steps in zip(study.codes(question_ids).tolist(), step_names(study, question_ids)):
        text = as_text(study.questions["question"].iloc[code])
        spans, words = word_spans(text), naming_words(text, steps)
        of_words = ([i for i, own in enumerate(words) if row in own] for row in range(len(spans)))
        named[code] = _cut(text, spans, of_words)
    return named


def reply_views(study: Study, source: Results, question_ids: list[str]) -> dict[int, ReplyView]:
    """By the question's code."""
    if not source.is_stored or (replies := study.replies(source.name)) is None:
        return {}
    words, views = study.words(source.name, question_ids), {}
    assert words is not None
    rows = words.groupby("question").indices
    spans, steps = words[["start", "end"]].to_numpy(), words["steps"].to_numpy()
    for reply in replies[replies["question_id"].isin(question_ids)].itertuples():
        own = rows.get(reply.question, [])
        views[reply.question] = ReplyView(_cut(reply.text, spans[own], steps[own]), reply.is_cut_off)
    return views


def step_texts(
    study: Study, source: Results, question_ids: list[str], replies: Mapping[int, ReplyView]
) -> dict[int, Pieces]:
    """The texts whose words a source's step maps are of, by the question's code."""
    made_from = None if source.is_baseline else source.info.settings.get("step maps")
    if made_from == "question":
        return _named_questions(study, question_ids)
    return {code: reply.pieces for code, reply in replies.items() if made_from == "reply"}


def has_own_frames(study: Study, source: Results) -> bool:
    """Whether it has several frames, which are not its step maps over again."""
    repeats_steps = source.info.frame_kind == "step" and "own_step" in source.scores
    return source.is_stored and study.sources[source.name].frames > 1 and not repeats_steps


def steps_with_maps(study: Study, index: StepIndex, source: Results) -> np.ndarray:
    """Per step, whether the source has a map of its own for it."""
    crossed, has_map = study.step_map_scores(source.name), np.zeros(len(index.question), bool)
    has_map[crossed["row"][crossed["frame"] == crossed["step"]]] = True
    return has_map


def _own_maps(
    study: Study, source: Results, sizes: Mapping[str, Size], side: int, replies: Mapping[int, ReplyView]
) -> dict[int, list[OwnMap | None]]:
    """By the question's code, for a source that has step maps."""
    if "own_step" not in source.scores:
        return {}
    codes, counts = study.codes(sizes).tolist(), study.plan.step_counts
    heats = _heats(study.step_maps(source.name, list(sizes)), sizes, side)
    texts = step_texts(study, source, list(sizes), replies)
    found: dict[int, list[OwnMap | None]] = {code: [None] * counts[code] for code in codes}
    table = study.step_map_scores(source.name)
    for code, own in table[table["question"].isin(codes)].groupby("question"):
        owner, on, values = (own[key].to_numpy() for key in ("frame", "step", "air_e"))
        for step in np.unique(owner).tolist():
            row = study.plan.offsets["step_counts"][code] + step
            found[code][step] = OwnMap(
                heats.get((study.catalog.ids[code], WHOLE, step)),
                spread(values[owner == step], on[owner == step], counts[code]),
                float(source.scores["own_step"][row]),
                float(source.scores["specificity"][row]),
                words_of(step, texts.get(code, ())),
            )
    return found


def predictions(study: Study, source: Results) -> pd.Series:
    """What a source answered, by the question's code."""
    if not source.performance_kind or (answers := study.answers(source.name)) is None:
        return pd.Series([], dtype=object)
    return answers.drop_duplicates("question", keep="last").set_index("question")["prediction"]


def verdict(source: Results, right: float, prediction: object) -> str:
    if np.isnan(right):
        return ""
    word, said = "right" if right else "wrong", as_text(prediction)
    if source.all_were_right is not None:
        return f"those who were {word}"
    return "" if source.performance_kind == "share" else word + f": “{said}”" * bool(said)


def likelihood(source: Results, performance: float) -> str:
    if np.isnan(performance) or source.all_were_right is not None:
        return ""
    texts = {"share": f"{performance:.0%} were right", "probability": f"p(right)={performance:.2f}"}
    return texts.get(source.performance_kind or "", "")


def _frame_scores(study: Study, source: Results, rows: list[np.ndarray]) -> dict[Any, Sequence[np.ndarray]]:
    """Each frame's AiR-E on some groups of steps."""
    table = study.frame_scores(source.name)
    table = table[table["row"].isin(np.concatenate(rows))]
    scores = table.pivot(index="frame", columns="row", values="air_e")
    return dict(zip(scores.index, zip(*(scores.reindex(columns=own).to_numpy(float) for own in rows))))


def _source_views(
    study: Study, source: Results, sizes: Mapping[str, Size], side: int, frames: bool
) -> Iterator[SourceView | None]:
    """For each of the questions, None where the source has no map for it."""
    codes, heats = study.codes(sizes), _heats(source_maps(study, source, list(sizes), frames), sizes, side)
    replies = reply_views(study, source, list(sizes))
    own_maps = _own_maps(study, source, sizes, side, replies)
    said = predictions(study, source)
    rows = np.split(study.plan.step_rows(codes), np.cumsum(study.plan.step_counts[codes])[:-1])
    has_frames = any(frame != WHOLE for _, frame, _ in heats)
    frame_scores = _frame_scores(study, source, rows) if has_frames else {}
    for position, (code, own) in enumerate(zip(codes.tolist(), rows)):
        if not source.attended[code]:
            yield None
            continue
        question_id = study.catalog.ids[code]
        per_step = [heats.get((question_id, WHOLE, step)) for step in range(len(own))]
        is_per_step = any(heat is not None for heat in per_step)
        repeats_steps = source.info.frame_kind == "step" and any(own_maps.get(code, ()))
        outcome = (
            verdict(source, source.right[code], said.get(code)),
            likelihood(source, source.performance[code]),
        )
        yield SourceView(
            source.name,
            source.scores["air_e"][own],
            per_step if is_per_step else [heats.get((question_id, WHOLE, None))],
            source.marks,
            [
                SourceView(source.frame_label(frame), scores[position], [heats[question_id, frame, None]])
                for frame, scores in frame_scores.items()
                if (question_id, frame, None) in heats and not repeats_steps
            ],
            ", ".join(filter(None, outcome)),
            None if np.isnan(source.right[code]) else bool(source.right[code]),
            own_maps.get(code, ()),
            replies.get(code),
        )


def step_words(words: str, attribute: str, category: str) -> str:
    """What a step is about: its own words, or else its attribute and category."""
    if not words:
        return ", ".join(filter(None, (attribute, category)))
    return words if category.casefold() in words.casefold() else f"{words} ({category})"


def _step_view(step: Any, regions: Shapes) -> StepView:
    words = step_words(*map(as_text, (step.words, step.attribute, step.category)))
    return StepView(step.operation, words, regions, step.stand_in, as_text(step.no_region))


def footnote(study: Study, sources: Sequence[Results]) -> str:
    """What a figure of these sources says at its foot."""
    stored = origin_notes([source for source in sources if source.is_stored])
    fits = [
        f"{source.name} is read as grids of {DONE_TO_PHOTOS[fit]} photos."
        for source in sources
        if source.is_stored and (fit := study.source(source.name).fit) != "stretch"
    ]
    return " ".join([*warning_notes(sources), *stored, *fits, *synthetic_notes(study), study.signature])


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
    questions = study.table(QUESTIONS, ["question_id", "image_id", "question"], codes).to_pandas()
    sizes = dict(zip(questions["question_id"], zip(*study.catalog.sizes[codes].T.tolist())))
    views = [_source_views(study, source, sizes, map_side, frames) for source in sources]
    steps = study.steps_of(codes).itertuples()
    photo = lru_cache(maxsize=None)(lambda image_id, size: read_photo(study, image_id, fit(size, photo_side)))
    for code, question, *seen in zip(codes.tolist(), questions.itertuples(), *views):
        question_id = question.question_id
        yield QuestionView(
            question_id,
            question.image_id,
            as_text(question.question),
            list(dict.fromkeys(study.catalog.accepted[code])),
            study.tags.iloc[code].dropna().to_dict(),
            sizes[question_id],
            photo(question.image_id, sizes[question_id]),
            [_step_view(next(steps), regions) for regions in study.shapes(question_id)],
            [view for view in seen if view],
        )
