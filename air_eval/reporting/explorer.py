"""The report as one HTML file that needs no other file and no network."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from air_eval.analysis.results import Results
from air_eval.reporting.notes import MAP_COLOURS, STEP_MAP_LEGEND
from air_eval.reporting.outlines import mask_outlines
from air_eval.reporting.overlay import (
    HEAT_OPACITY,
    PLAIN_GROUND,
    REGION_COLOUR,
    TINY_PHOTO,
    Size,
    heat_levels,
    heat_palette,
)
from air_eval.reporting.section import Section
from air_eval.reporting.single_file import data_url, jpeg_url, render_template
from air_eval.reporting.table import Table, detail_lines, heading_lines
from air_eval.reporting.text import to_csv, to_latex, to_markdown
from air_eval.reporting.views import OwnMap, QuestionView, SourceView, StepView

PHOTO_SIDE = 320
MAP_SIDE = 64
"""Pixels along the longer side of what the page embeds."""
MOST_QUESTIONS = 400
MOST_MAPS = 6000
MOST_EDGES = 1500
MOST_REPLY_LETTERS = 2000
"""What bounds the page's size, whatever the study's. The edges are those of one step's masks."""


@dataclass(frozen=True)
class Picture:
    stem: str
    png: bytes
    pdf: bytes
    caption: str


@dataclass(frozen=True)
class Page:
    name: str
    signature: str
    facts: Sequence[str]
    findings: Sequence[str]
    """Plain sentences, with which the page opens."""
    warnings: Sequence[str]
    sections: Mapping[str, Mapping[str, Table]]
    """`results`, `breakdowns` and `sources`, each with its tables by file stem."""
    further: Sequence[Section]
    """Those that only some studies have."""
    figures: Mapping[str, Sequence[Picture]]
    """By their section's folder, which is empty for the main ones."""
    questions: Iterable[QuestionView]
    total_questions: int
    """How many questions the listed ones were chosen from."""
    sources: Sequence[Results]
    human: str | None
    """The source that gaps are measured to."""


def _heat(heat: np.ndarray | None) -> str | None:
    """Grey, since that is a third of the size; the page colours it."""
    return None if heat is None else jpeg_url(Image.fromarray(heat_levels(heat)), 85)


def _photo(photo: Image.Image) -> tuple[str, bool]:
    """Its address, and whether it is to be enlarged without smoothing."""
    if max(photo.size) > TINY_PHOTO:
        return jpeg_url(photo, 65), False
    photo.save(buffer := io.BytesIO(), "PNG")
    return data_url(buffer.getvalue(), "image/png"), True


def _step_record(step: StepView, size: Size) -> dict[str, Any]:
    shapes = step.regions
    cell, lines = mask_outlines(shapes, max(max(size) // PHOTO_SIDE, 1), MOST_EDGES)
    return {
        "operation": step.operation,
        "words": step.words,
        "remark": step.remark,
        "standIn": step.stand_in,
        "boxes": shapes.bounds[~shapes.is_mask].tolist(),
    } | ({"outline": "".join(map(_svg_line, lines)), "cell": cell} if lines else {})


def _svg_line(line: np.ndarray) -> str:
    moves = (f"v{y}" if y else f"h{x}" for x, y in np.diff(line, axis=0).tolist())
    return f"M{line[0, 0]} {line[0, 1]}{''.join(moves)}"


def _rounded(score: float) -> float | None:
    return None if math.isnan(score) else round(score, 4)


def _own_record(own: OwnMap) -> dict[str, Any]:
    scores = {"score": _rounded(own.own_step), "specificity": _rounded(own.specificity)}
    return scores | {"heat": _heat(own.heat), "words": own.words}


def _source_record(source: SourceView) -> dict[str, Any]:
    record: dict[str, Any] = {
        "name": source.name,
        "marks": source.marks,
        "scores": list(map(_rounded, source.scores.tolist())),
        "heats": list(map(_heat, source.heats)),
        "outcome": source.outcome,
        "right": source.right,
    }
    if source.own_maps:
        record["own"] = [own and _own_record(own) for own in source.own_maps]
    if source.reply:
        record["reply"] = source.reply.shortened(MOST_REPLY_LETTERS).pieces
        record["isCutOff"] = bool(source.reply.is_cut_off)
    return record


def _question_record(question: QuestionView) -> dict[str, Any]:
    steps = [_step_record(step, question.size) for step in question.steps]
    sources = list(map(_source_record, question.sources))
    return {
        "id": question.question_id,
        "image": question.image_id,
        "text": question.text,
        "answer": question.answer,
        "tags": list(question.tags.items()),
        "size": question.size,
        "steps": steps,
        "sources": sources,
    }


def _downloads(table: Table) -> dict[str, str]:
    texts = {"md": to_markdown(table), "tex": to_latex(table), "csv": to_csv(table)}
    return {ending: data_url(text.encode(), "text/plain") for ending, text in texts.items()}


def render_page(page: Page) -> bytes:
    records, photos = [], {}
    for question in page.questions:
        records.append(_question_record(question))
        if question.photo and question.image_id not in photos:
            photos[question.image_id] = _photo(question.photo)
    with_step_maps = [source.name for source in page.sources if "own_step" in source.scores]
    channels = heat_palette()[::15].T / 255
    html = render_template(
        "index.html",
        page=page,
        listed=len(records),
        has_answers=any(source.performance_kind for source in page.sources),
        has_step_maps=bool(with_step_maps),
        legends={"colours": MAP_COLOURS, "step_maps": STEP_MAP_LEGEND},
        has_stand_ins=any(step["standIn"] for record in records for step in record["steps"]),
        # Pairs rather than objects: a user's name such as `__proto__` is no safe key in JavaScript.
        data={
            "questions": records,
            "photos": list(photos.items()),
            "sources": [source.name for source in page.sources],
            "crowds": [s.name for s in page.sources if s.info.kind == "human" and s.has_own_answers],
            "warnings": [(s.name, s.info.warnings) for s in page.sources if s.info.warnings],
            "withStepMaps": with_step_maps,
            "human": page.human,
        },
        palette=[" ".join(f"{level:.3f}" for level in channel) for channel in channels],
        look={"opacity": HEAT_OPACITY, "region": REGION_COLOUR, "ground": f"rgb{PLAIN_GROUND}"},
        details=detail_lines,
        heading_lines=heading_lines,
        downloads=_downloads,
        data_url=data_url,
    )
    return html.encode()
