"""The figure of `air look`: the question and the reply, over the photo and its most telling maps."""

import math
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL.Image import Image

from air_eval.attention.field import ratio
from air_eval.attention.grids import Grids
from air_eval.reporting.look_view import LookView, MapView
from air_eval.reporting.overlay import REGION_COLOUR, draw_regions, draw_scene, fit, overlay
from air_eval.reporting.style import (
    COLOURS,
    GREY,
    number,
    paper_style,
    shortened,
    text_width,
    wrapped,
)
from air_eval.text import lexicon
from air_eval.text.meanings import entries

DPI = 170
_WIDTH, _MARGIN, _GAP, _INDENT, _TALLEST, _NARROWEST = 9.0, 0.16, 0.08, 0.95, 2.6, 1.5
"""Inches."""
_ROOM = _WIDTH - 2 * _MARGIN
_COLUMNS, _MOST_WORDS, _MOST_LINES, _MOST_SCORES = 6, 8, 6, 2
_PANEL_SIDE = 480
_COLOURS = {"question": COLOURS[0], "reply": COLOURS[1]}
_FUNCTION_WORDS = set(chain.from_iterable(entries(f"{lexicon.FUNCTION_WORDS}, {lexicon.PHOTO}, can, see")))


@dataclass
class _Sheet:
    """What is to be drawn, in inches from the top left, since the figure's height is known last."""

    top: float = _MARGIN
    texts: list[tuple[float, float, str, dict[str, Any]]] = field(default_factory=list)
    pictures: list[tuple[tuple[float, float, float, float], Image]] = field(default_factory=list)

    def write(self, left: float, down: float, line: str, **style: Any) -> None:
        self.texts.append((left, self.top + down, line, style))


def telling_words(view: LookView) -> list[MapView]:
    """Some words, in their order. The two texts take turns, since their maps need not be on one scale."""
    parts = view.passages if view.reply_has_own_maps else ["question"]
    ranked = [_most_telling([one for one in view.maps if one.part == part]) for part in parts]
    chosen = list(filter(None, chain.from_iterable(zip_longest(*ranked))))[:_MOST_WORDS]
    return sorted(chosen, key=lambda one: (one.part, one.position))


def _most_telling(words: list[MapView]) -> list[MapView]:
    """Distinct words whose maps peak high. One counts for less the more its map is like an earlier choice."""
    words = [one for one in words if one.label.casefold() not in _FUNCTION_WORDS] or words
    if not words:
        return []
    grids = np.array([one.grid.ravel() for one in words], float)
    peaks, names = np.ptp(grids, axis=1), np.array([one.label.casefold() for one in words])
    grids -= grids.mean(axis=1, keepdims=True)
    grids = ratio(grids, np.linalg.norm(grids, axis=1, keepdims=True), 0)
    chosen: list[MapView] = []
    likeness, is_left = np.zeros(len(words)), np.ones(len(words), bool)
    while is_left.any() and len(chosen) < _MOST_WORDS:
        best = np.where(is_left, peaks * (1 - likeness), -np.inf).argmax()
        chosen.append(words[best])
        likeness = np.maximum(likeness, grids @ grids[best])
        is_left &= names != names[best]
    return chosen


@paper_style()
def look_figure(view: LookView) -> Figure:
    words, sheet = telling_words(view), _Sheet()
    _add_texts(sheet, view)
    _add_panels(sheet, view, [None, view.maps[0], *words])
    sheet.top += 0.08
    for line in _fitted(_footnote(view, len(words)), 7.5, _ROOM, None):
        sheet.top += 0.14
        sheet.write(_MARGIN, 0, line, size=7.5, color=GREY)

    bottom = sheet.top + _MARGIN
    figure = Figure(figsize=(_WIDTH, bottom))
    figure.set_layout_engine("none")  # Unlike `layout=`, this outlasts the first saving.
    for x, y, line, style in sheet.texts:
        figure.text(x, bottom - y, line, transform=figure.dpi_scale_trans, **style)
    for (x, y, width, height), picture in sheet.pictures:
        place = x / _WIDTH, 1 - (y + height) / bottom, width / _WIDTH, height / bottom
        draw_scene(axes := figure.add_axes(place, anchor="W"), picture, view.size)
        _draw_boxes(axes, view.boxes)
    return figure


def _add_texts(sheet: _Sheet, view: LookView) -> None:
    for part, passage in view.passages.items():
        text = passage.text.strip() + " … (cut off)" * passage.is_cut_off or "(nothing)"
        points = 13 if len(text) < 150 else 10
        sheet.top += points / 72
        sheet.write(_MARGIN, 0, view.headings[part], size=9, color=_COLOURS[part], weight="bold")
        for line in _fitted(text, points, _ROOM - _INDENT, _MOST_LINES):
            sheet.write(_MARGIN + _INDENT, 0, line, size=points)
            sheet.top += points / 72 * 1.35
        sheet.top -= points / 72 * 0.8


def _add_panels(sheet: _Sheet, view: LookView, panels: list[MapView | None]) -> None:
    """None stands for the bare photo."""
    columns = math.ceil(len(panels) / math.ceil(len(panels) / _COLUMNS))
    shape, size = view.size[1] / view.size[0], fit(view.size, _PANEL_SIDE)
    width = min((_ROOM + _GAP) / columns - _GAP, max(_TALLEST / shape, _NARROWEST))
    height = min(width * shape, _TALLEST)
    photo = view.photo.resize(size) if max(view.size) > _PANEL_SIDE else view.photo
    for first in range(0, len(panels), columns):
        sheet.top += 0.3
        for column, one in enumerate(panels[first : first + columns]):
            left, picture = _MARGIN + column * (width + _GAP), photo
            if one:
                picture = overlay(photo, Grids(one.grid[None], np.array([view.size])).picture(0, *size))
            sheet.pictures.append(((left, sheet.top, width, height), picture))
            style = {"color": _COLOURS[one.part], "weight": "bold"} if one and one.part in _COLOURS else {}
            sheet.write(left, -0.07, shortened(one.label, 17) if one else "Photo", size=9, **style)
            if len(view.boxes):
                sheet.write(left, height + 0.15, _scores(one, view), size=8)
        sheet.top += height + 0.16 * bool(len(view.boxes))


def _fitted(text: str, points: float, inches: float, most_lines: int | None) -> list[str]:
    """Lines of as many characters as fit, however wide its letters are."""
    letters, inches = int(inches * 72 / points * 2), 0.96 * inches  # Hinting widens letters.
    while True:
        lines = wrapped(text, letters, most_lines).splitlines()
        if (widest := max(text_width(line, points) for line in lines)) <= inches:
            return lines
        letters = min(letters - 1, int(letters * inches / widest))


def _scores(one: MapView | None, view: LookView) -> str:
    scores = one.scores if one else view.centre_scores
    listed = ", ".join("–" if math.isnan(score) else number(score) for score in scores[:_MOST_SCORES])
    return f"{'AiR-E' if one else 'center'} {listed}{', …' * (len(scores) > _MOST_SCORES)}"


def _draw_boxes(axes: Axes, boxes: np.ndarray) -> None:
    if len(boxes):
        draw_regions(axes, boxes)
    for label, (x, y) in enumerate(boxes[:, :2] if len(boxes) > 1 else (), 1):
        ground = {"facecolor": REGION_COLOUR, "linewidth": 0, "pad": 1}
        axes.annotate(str(label), (x, y), (1, -1), textcoords="offset points", va="top", size=7, bbox=ground)


def _footnote(view: LookView, shown: int) -> str:
    total = len(view.maps) - 1
    notes = [f"{view.signature}.", view.caveat]
    if shown < total:
        notes.append(f"Shown are {shown} of {total} words; the page has them all.")
    if len(view.boxes):
        notes.append("Scores are on the boxes; center is a blob in the middle of the photo.")
    return " ".join(notes)
