"""The figure of `air look`: the question and the reply, over the photo and its most telling maps."""

import math
from itertools import chain, zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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

DPI = 170
_WIDTH, _MARGIN, _GAP, _INDENT, _TALLEST = 9.0, 0.16, 0.08, 0.95, 2.6
"""Inches."""
_COLUMNS, _MOST_WORDS, _MOST_LINES, _MOST_SCORES = 5, 8, 6, 3
_PANEL_SIDE = 480
_COLOURS = {"whole": "black", "question": COLOURS[0], "reply": COLOURS[1]}
_FUNCTION_WORDS = frozenset(
    """a an the this that these those it its he his him she her they their them there i you we what which who
    whose where when why how is are was were be been being has have had do does did can could of in on at to
    for from with by as and or but also image photo picture""".split()  # noqa: SIM905
)


def telling_words(view: LookView) -> list[MapView]:
    """Distinct words with the highest peaks, in their order. The two texts take turns, since their maps
    need not be on one scale."""
    ranked = []
    for part in view.passages:
        words = [one for one in view.maps if one.part == part]
        words = [one for one in words if one.label.casefold() not in _FUNCTION_WORDS] or words
        best: dict[str, MapView] = {}
        for one in sorted(words, key=lambda one: -np.ptp(one.grid)):
            best.setdefault(one.label.casefold(), one)
        ranked.append(best.values())
    chosen = list(filter(None, chain.from_iterable(zip_longest(*ranked))))[:_MOST_WORDS]
    return sorted(chosen, key=lambda one: (one.part, one.position))


@paper_style()
def look_figure(view: LookView) -> Figure:
    words = telling_words(view)
    panels = [None, view.maps[0], *words]
    rows = math.ceil(len(panels) / _COLUMNS)
    columns, room = math.ceil(len(panels) / rows), _WIDTH - 2 * _MARGIN
    shape = view.size[1] / view.size[0]
    cell = (room - _GAP * (columns - 1)) / columns
    height = min(cell * shape, _TALLEST)
    cell = min(cell, max(height / shape, 1.5))

    # Everything is placed in inches from the top left, since the figure's height is not yet known.
    top = _MARGIN
    texts: list[tuple[float, float, str, dict]] = []
    for part, passage in view.passages.items():
        text = passage.text.strip() + " … (cut off)" * passage.is_cut_off or "(nothing)"
        points = 13 if len(text) < 150 else 10
        text = _fitted(text, points, room - _INDENT, _MOST_LINES)
        top += points / 72
        texts.append(
            (_MARGIN, top, view.headings[part], {"color": _COLOURS[part], "weight": "bold", "size": 9})
        )
        for line in text:
            texts.append((_MARGIN + _INDENT, top, line, {"size": points}))
            top += points / 72 * 1.35
        top -= points / 72 * 0.8

    places = []
    for row in range(rows):
        top += 0.3
        own = panels[row * columns : (row + 1) * columns]
        for column, one in enumerate(own):
            left = _MARGIN + column * (cell + _GAP)
            places.append((left, top, one))
            style = {"size": 10, "color": _COLOURS[one.part] if one else "black"}
            style["weight"] = "bold" if one and one.part != "whole" else "normal"
            texts.append((left, top - 0.07, shortened(one.label, 17) if one else "Photo", style))
            if len(view.boxes):
                texts.append((left, top + height + 0.15, _scores(one, view), {"size": 8}))
        top += height + 0.16 * bool(len(view.boxes))

    top += 0.08
    for line in _fitted(_footnote(view, len(words)), 7.5, room, None):
        top += 0.14
        texts.append((_MARGIN, top, line, {"size": 7.5, "color": GREY}))
    bottom = top + _MARGIN
    figure = Figure(figsize=(_WIDTH, bottom))
    figure.set_layout_engine("none")  # Unlike `layout=`, this outlasts the first saving.
    for x, y, line, style in texts:
        figure.text(x, bottom - y, line, transform=figure.dpi_scale_trans, **style)
    photo = view.photo.resize(fit(view.size, _PANEL_SIDE)) if max(view.size) > _PANEL_SIDE else view.photo
    for x, y, one in places:
        axes = figure.add_axes(
            (x / _WIDTH, 1 - (y + height) / bottom, cell / _WIDTH, height / bottom), anchor="W"
        )
        draw_scene(axes, overlay(photo, _stretched(one.grid, view)) if one else photo, view.size)
        _draw_boxes(axes, view.boxes)
    return figure


def _stretched(grid: np.ndarray, view: LookView) -> np.ndarray:
    return Grids(grid[None], np.array([view.size])).picture(0, *fit(view.size, _PANEL_SIDE))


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
