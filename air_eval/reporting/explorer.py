"""The report as one HTML file that needs no other file and no network."""

import base64
import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from air_eval.analysis.results import Results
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
from air_eval.reporting.table import Cell, Table, heading_lines
from air_eval.reporting.text import to_csv, to_latex, to_markdown
from air_eval.reporting.views import QuestionView, StepView

PHOTO_SIDE = 320
MAP_SIDE = 64
"""Pixels along the longer side of what the page embeds."""
MOST_QUESTIONS = 400
MOST_MAPS = 6000
MOST_EDGES = 1500
"""What bounds the page's size, whatever the study's. The edges are those of one step's masks."""


@dataclass(frozen=True)
class Picture:
    png: bytes
    caption: str


@dataclass(frozen=True)
class Page:
    name: str
    signature: str
    facts: Sequence[str]
    warnings: Sequence[str]
    sections: Mapping[str, Mapping[str, Table]]
    """`results`, `breakdowns` and `sources`, each with its tables by file stem."""
    figures: Sequence[Picture]
    questions: Iterable[QuestionView]
    total_questions: int
    """How many questions the listed ones were chosen from."""
    sources: Sequence[Results]
    human: str | None
    """The source that gaps are measured to."""


def _data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _jpeg(picture: Image.Image, quality: int) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality, optimize=True)
    return _data_url(buffer.getvalue(), "image/jpeg")


def _heat(heat: np.ndarray | None) -> str | None:
    """Grey, since that is a third of the size; the page colours it."""
    return None if heat is None else _jpeg(Image.fromarray(heat_levels(heat)), 85)


def _photo(photo: Image.Image) -> tuple[str, bool]:
    """Its address, and whether it is to be enlarged without smoothing."""
    if max(photo.size) > TINY_PHOTO:
        return _jpeg(photo, 65), False
    photo.save(buffer := io.BytesIO(), "PNG")
    return _data_url(buffer.getvalue(), "image/png"), True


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


def _question_record(question: QuestionView) -> dict[str, Any]:
    steps = [_step_record(step, question.size) for step in question.steps]
    sources = [
        {
            "name": source.name,
            "marks": source.marks,
            "scores": [None if math.isnan(score) else round(score, 4) for score in source.scores.tolist()],
            "heats": [_heat(heat) for heat in source.heats],
            "outcome": source.outcome,
            "right": source.right,
        }
        for source in question.sources
    ]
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


def _details(cell: Cell) -> list[str]:
    """The lines under a value."""
    details = cell.details
    lines = [f"n {details['n']:,}"] if "n" in details else []
    if not math.isnan(details.get("p", math.nan)):
        p, adjusted = (
            f"{value:.3f}" if value >= 0.001 else "<.001" for value in (details["p"], details["p_holm"])
        )
        lines += [f"p {p}", f"Holm {adjusted}", f"rho {details['rho']:z.3f}"]
    return lines


def _downloads(table: Table) -> dict[str, str]:
    texts = {"md": to_markdown(table), "tex": to_latex(table), "csv": to_csv(table)}
    return {ending: _data_url(text.encode(), "text/plain") for ending, text in texts.items()}


def render_page(page: Page) -> bytes:
    records, photos = [], {}
    for question in page.questions:
        records.append(_question_record(question))
        if question.photo and question.image_id not in photos:
            photos[question.image_id] = _photo(question.photo)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("air_eval.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_function"] = lambda data, **_: json.dumps(data, separators=(",", ":"))
    channels = heat_palette()[::15].T / 255
    html = environment.get_template("index.html").render(
        page=page,
        listed=len(records),
        has_answers=any(source.performance_kind for source in page.sources),
        has_stand_ins=any(step["standIn"] for record in records for step in record["steps"]),
        # Pairs rather than objects: a user's name such as `__proto__` is no safe key in JavaScript.
        data={
            "questions": records,
            "photos": list(photos.items()),
            "sources": [source.name for source in page.sources],
            "crowds": [s.name for s in page.sources if s.info.kind == "human" and s.has_own_answers],
            "warnings": [(s.name, s.info.warnings) for s in page.sources if s.info.warnings],
            "human": page.human,
        },
        palette=[" ".join(f"{level:.3f}" for level in channel) for channel in channels],
        look={"opacity": HEAT_OPACITY, "region": REGION_COLOUR, "ground": f"rgb{PLAIN_GROUND}"},
        details=_details,
        heading_lines=heading_lines,
        downloads=_downloads,
        data_url=_data_url,
    )
    return html.encode()
