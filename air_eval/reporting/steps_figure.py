"""One question as a figure, with a column per step and a row per source, and as an animation over time."""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image

from air_eval.parallel import in_parallel
from air_eval.reporting.notes import MAP_COLOURS, STEP_MAP_LEGEND
from air_eval.reporting.overlay import PLAIN_GROUND, draw_regions, draw_scene, overlay
from air_eval.reporting.style import (
    COLOURS,
    GREY,
    blank_figure,
    drawable,
    number,
    paper_style,
    shortened,
    text_width,
    wrapped,
)
from air_eval.reporting.table import even_runs, marked
from air_eval.reporting.views import QuestionView, ReplyView, SourceView, StepView

FRAME_MILLISECONDS = 1000
_FRAMES_AT_ONCE = 64
_MOST_ACROSS = 9
_MOST_REPLY_LETTERS = 1500
_NO_OWN_MAP = "no map of its own"
_PLAIN: dict[str, Any] = {"size": 7}
_REMARK: dict[str, Any] = {"size": 7, "color": GREY}
_MENTION: dict[str, Any] = {"size": 7, "bbox": {"facecolor": "#FFE9A0", "linewidth": 0, "pad": 0.8}}
_STEP_NUMBER: dict[str, Any] = {"size": 5.5, "weight": "bold", "color": COLOURS[0]}
_HEAD_STYLES: list[dict[str, object]] = [
    {"weight": "bold"},
    {"size": 7},
    {"size": 6, "color": GREY, "style": "italic"},
]

# In inches.
_TILE, _GAP, _LABELS, _LINE = 1.7, 0.05, 1.45, 0.14


def _score(value: float) -> str:
    return "no score" if math.isnan(value) else number(value)


def _tile_size(question: QuestionView, longest: float) -> tuple[float, float]:
    width, height = question.size
    scale = longest / max(width, height)
    return width * scale, height * scale


def _draw_tile(axes: Axes, question: QuestionView, heat: np.ndarray | None, step: StepView | None) -> None:
    ground = question.photo or Image.new("RGB", (1, 1), PLAIN_GROUND)
    draw_scene(axes, ground if heat is None else overlay(question.photo, heat), question.size)
    if step:
        draw_regions(axes, step.regions, dashed=step.stand_in)


def _draw_lacking(axes: Axes, question: QuestionView, step: StepView) -> None:
    """The tile of a step that has no map of its own: pale, so that it is not taken for a flat map."""
    _draw_tile(axes, question, None, step)
    axes.images[0].set_alpha(0.3)
    label = {"facecolor": "white", "edgecolor": GREY, "linewidth": 0.4, "pad": 2}
    axes.text(0.5, 0.5, _NO_OWN_MAP, size=7, ha="center", va="center", bbox=label, transform=axes.transAxes)


Line = list[tuple[float, str, dict[str, Any]]]
"""Texts, each with its place from the left and its style."""


def _reply_lines(reply: ReplyView | None, width: float) -> list[Line]:
    """A reply in lines of so many inches. Words that mention steps are marked, with the steps' numbers."""
    if reply is None:
        return []
    tokens = [("Reply:", _REMARK), (" ", _PLAIN)]
    for text, steps in reply.shortened(_MOST_REPLY_LETTERS).pieces:
        tokens += [(word, _MENTION if steps else _PLAIN) for word in re.findall(r"\s+|\S{1,20}", text)]
        tokens += [(",".join(map(str, steps)), _STEP_NUMBER)] * bool(steps)
    tokens += [(" ", _PLAIN), ("[cut off]", _REMARK)] * reply.is_cut_off
    lines: list[Line] = [[]]
    left, space = 0.0, 0.035
    for token, style in tokens:
        if token.isspace():
            left += space
            continue
        word = drawable(token)
        wide = text_width(word, style["size"]) + 0.02 * (style is _STEP_NUMBER) + 0.008
        is_attached = style is _STEP_NUMBER or (len(word) == 1 and not word.isalnum())
        if left + wide > width and not is_attached:
            lines.append([])
            left = 0
        lines[-1].append((left + 0.015 * (style is _STEP_NUMBER), word, style))
        left += wide
    return lines


class _Sheet:
    """A figure on which things are placed in inches from the top left, under the question's text."""

    def __init__(self, question: QuestionView, width: float, body: float, footnote: str) -> None:
        heading = wrapped(question.heading, int(width * 11.5), 8)
        footnote = wrapped(footnote, int(width * 21), 40)
        self.top = 0.3 + 0.17 * heading.count("\n")
        self._size = (width, self.top + body + 0.22 + 0.1 * footnote.count("\n"))
        self.figure = blank_figure(*self._size)
        self.write(0.08, 0.07 - self.top, heading, size=9, weight="bold")
        self.write(0.08, body + 0.05, footnote, size=5.5, color=GREY)

    def write(self, left: float, top: float, text: str, **style: object) -> Text:
        width, height = self._size
        written = self.figure.text(left / width, 1 - (self.top + top) / height, text, va="top")
        written.set(**style)
        return written

    def axes(self, left: float, top: float, wide: float, tall: float) -> Axes:
        width, height = self._size
        return self.figure.add_axes(
            (left / width, 1 - (self.top + top + tall) / height, wide / width, tall / height)
        )


def _write_own_scores(
    sheet: _Sheet, left: float, top: float, source: SourceView, step: int, letters: int
) -> None:
    """Under a tile: whose map it is, its scores, and the whole map's score on the same regions."""
    if own := source.own_maps[step]:
        kept = ", no map kept" * (own.heat is None)
        sheet.write(left, top, f"own step {_score(own.own_step)}{kept}")
        specificity = "none" if math.isnan(own.specificity) else number(own.specificity)
        sheet.write(left, top + _LINE, f"specificity {specificity}", **_PLAIN)
        if own.words:
            sheet.write(
                left, top + 2.7 * _LINE, f"“{wrapped(own.words, letters, 1)}”", **_PLAIN, style="italic"
            )
    sheet.write(left, top + 1.85 * _LINE * bool(own), f"whole map {_score(source.scores[step])}", **_REMARK)


def _caption_height(source: SourceView) -> float:
    lines = [3.8 if own.words else 2.95 for own in source.own_maps if own]
    return _LINE * max(lines, default=1)


@paper_style()
def steps_figure(question: QuestionView, footnote: str) -> Figure:
    """The regions alone on top; under them each source's heat maps, with their scores for the step.

    Where any source has step maps, a first column holds the whole question's maps.
    """
    lead = int(question.has_step_maps)
    wide, tall = _tile_size(question, _TILE if len(question.steps) + lead > 1 else 2 * _TILE)
    across, picture = max(wide, 1.3) + _GAP, max(tall, 0.6) + _GAP
    letters = int(across * 15)
    heads = [_head(number, step, letters) for number, step in enumerate(question.steps)]
    header = _LINE * (0.4 + max(sum(len(text.splitlines()) for text in head) for head in heads))
    bands, first = even_runs(len(heads), _MOST_ACROSS - lead), _LABELS + lead * (across + _GAP)
    width = max(first + across * len(bands[0]) + _GAP, 4)
    replies = [_reply_lines(source.reply, width - _LABELS - 0.2) for source in question.sources]
    heights = [picture + _caption_height(source) for source in question.sources]
    body = (header + picture + _LINE + sum(heights)) * len(bands)
    body += sum(_LINE * len(lines) + _GAP for lines in replies if lines)
    sheet = _Sheet(question, width, body, f"{_legend(question)} {footnote}")

    def draw_source(top: float, source: SourceView, band: range) -> None:
        _write_label(
            sheet, top, source, "no step maps" * (lead and not source.own_maps and len(source.heats) == 1)
        )
        if lead and len(source.heats) == 1:
            _draw_tile(sheet.axes(_LABELS, top, wide, tall), question, source.heat(0), None)
            sheet.write(_LABELS, top + tall + 0.025, "no map kept" * (source.heat(0) is None))
        for column in band:
            left, step = first + (column - band.start) * across, question.steps[column]
            # Scores stand beneath the picture, where they hide no region.
            axes, below = sheet.axes(left, top, wide, tall), top + tall + 0.025
            if not source.own_maps:
                _draw_tile(axes, question, heat := source.heat(column), step)
                sheet.write(left, below, _score(source.scores[column]) + ", no map kept" * (heat is None))
                continue
            if own := source.own_maps[column]:
                _draw_tile(axes, question, own.heat, step)
            else:
                _draw_lacking(axes, question, step)
            _write_own_scores(sheet, left, below, source, column, letters)

    top = 0.0
    for band in bands:
        sheet.write(0.08, top + header, "Regions", weight="bold")
        if lead:
            sheet.write(_LABELS, top + 0.04, "Whole map", weight="bold")
            _draw_tile(sheet.axes(_LABELS, top + header, wide, tall), question, None, None)
        for column in band:
            left, line = first + (column - band.start) * across, top + 0.04
            for text, style in zip(heads[column], _HEAD_STYLES):
                sheet.write(left, line, text, **style)
                line += _LINE * len(text.splitlines())
            _draw_tile(sheet.axes(left, top + header, wide, tall), question, None, question.steps[column])
        top += header + picture + _LINE
        for source, height, lines in zip(question.sources, heights, replies):
            draw_source(top, source, band)
            top += height
            if lines and band is bands[0]:
                _write_reply(sheet, top, lines)
                top += _LINE * len(lines) + _GAP
    return sheet.figure


def _legend(question: QuestionView) -> str:
    parts = ["Numbers are AiR-E.", *[STEP_MAP_LEGEND] * question.has_step_maps, MAP_COLOURS]
    if any(source.reply for source in question.sources):
        parts.append("Marked words of a reply mention the steps whose numbers follow them.")
    return " ".join(parts)


def _write_reply(sheet: _Sheet, top: float, lines: Sequence[Line]) -> None:
    for row, line in enumerate(lines):
        for left, word, style in line:
            baseline = top + (row + 0.65) * _LINE - 0.03 * (style is _STEP_NUMBER)
            sheet.write(_LABELS + left, baseline, word, va="baseline", **style)


def _head(number: int, step: StepView, letters: int) -> tuple[str, str, str]:
    """The texts above a step's column, in lines of about so many letters."""
    operation = wrapped(shortened(step.operation), max(letters - 9, 15))
    return f"{number}  {operation}", wrapped(step.words, letters, 3), wrapped(step.remark, letters + 6, 2)


def _write_label(sheet: _Sheet, top: float, source: SourceView, remark: str) -> None:
    name = wrapped(source.name, 17, 3)
    sheet.write(0.08, top, name, weight="bold")
    about = "\n".join(
        wrapped(line, 23, 2) for line in (", ".join(source.marks), source.outcome, remark) if line
    )
    sheet.write(0.08, top + _LINE * (name.count("\n") + 1), about, size=7, color=GREY)


@dataclass(frozen=True)
class _Moment:
    label: str
    heat: np.ndarray | None
    scores: np.ndarray
    step: int | None
    """The one that is outlined."""
    exists: bool = True


def _tracks(source: SourceView) -> list[list[_Moment]]:
    """A source's rows of the animation: its frames, and its step maps."""
    name = marked(shortened(source.name), source.marks)
    frames = [
        _Moment(
            f"{name}: {shortened(frame.name)}",
            frame.heat(0),
            frame.scores,
            int(np.nanargmax(frame.scores)) if np.isfinite(frame.scores).any() else None,
        )
        for frame in source.frames
    ]
    steps = [
        _Moment(
            f"{name}: map of step {i}{f', “{shortened(own.words)}”' * bool(own.words)}",
            own.heat,
            own.scores,
            i,
        )
        if own
        else _Moment(f"{name}: step {i}", None, np.full(len(source.scores), np.nan), i, exists=False)
        for i, own in enumerate(source.own_maps)
    ]
    return [track for track in (frames, steps) if any(moment.heat is not None for moment in track)]


def can_animate(question: QuestionView) -> bool:
    return any(map(_tracks, question.sources))


class _Row:
    """A track's place in the animation: one map with a step's regions, and each step's score as a bar.

    The bars' scale holds `everything`. What changes is marked as animated, so the rest is drawn only once.
    """

    def __init__(
        self, sheet: _Sheet, top: float, tall: float, question: QuestionView, everything: np.ndarray
    ) -> None:
        self._question, self._label = question, sheet.write(0.08, top, "", animated=True)
        self._tile = sheet.axes(0.08, top + 0.17, *_tile_size(question, 2.1))
        self._tile.set_animated(True)
        axes, positions = sheet.axes(4.25, top + 0.17, 2.2, tall - 0.3), np.arange(len(question.steps))
        self._bars = axes.barh(positions, 0, 0.6, animated=True)
        self._scores = [
            axes.annotate("", (0, position), (3, 0), textcoords="offset points", va="center", animated=True)
            for position in positions
        ]
        axes.set(
            xlim=(min(everything.min(), 0) * 1.1, max(everything.max(), 1) * 1.25),
            ylim=(len(positions) - 0.5, -0.5),
        )
        names = (f"{i} {s.operation}: {s.words}".removesuffix(": ") for i, s in enumerate(question.steps))
        axes.set_yticks(positions, [wrapped(name, 28, 2) for name in names], size=7)
        axes.set_xlabel("AiR-E", labelpad=0, size=7)
        axes.tick_params(labelsize=7, pad=1.5)
        self._over_bars = [axes.axvline(0, color="black", lw=0.6), axes.spines["left"], axes.spines["bottom"]]
        for line in self._over_bars:
            line.set_animated(True)

    def artists(self, moment: _Moment) -> list[Artist]:
        """Those that show a moment, in the order in which to draw them."""
        question, tile = self._question, self._tile
        self._label.set_text(moment.label + ", no map kept" * (moment.exists and moment.heat is None))
        for artist in (*tile.images, *tile.patches, *tile.texts):
            artist.remove()
        step = None if moment.step is None else question.steps[moment.step]
        if step and not moment.exists:
            _draw_lacking(tile, question, step)
        else:
            _draw_tile(tile, question, moment.heat, step)
        for position, (bar, text, score) in enumerate(zip(self._bars, self._scores, moment.scores)):
            bar.set(
                width=np.nan_to_num(score), facecolor=COLOURS[1] if position == moment.step else "#B5B5B5"
            )
            text.set_text(_score(score))
            text.xy = np.fmax(score, 0), position
        return [tile, *self._bars, *self._over_bars, *self._scores, self._label]


@paper_style()
def steps_animation(question: QuestionView, footnote: str) -> bytes:
    """A GIF of the sources' frames and step maps. Rows with fewer than the others hold each for longer."""
    tracks = [track for source in question.sources for track in _tracks(source)]
    length = max(map(len, tracks))
    everything = np.nan_to_num(np.concatenate([moment.scores for track in tracks for moment in track]))
    tall = max(_tile_size(question, 2.1)[1], 0.3 + 0.25 * len(question.steps))
    outlined = ["the step that scores highest at this moment"] * any(s.frames for s in question.sources)
    outlined += ["the step that a step map belongs to"] * question.has_step_maps
    legend = f"Outlined: the regions of {', or of '.join(outlined)}. {footnote}"

    def draw(times: range) -> list[Image.Image]:
        sheet = _Sheet(question, 6.6, len(tracks) * (tall + 0.27), legend)
        rows = [_Row(sheet, row * (tall + 0.27), tall, question, everything) for row in range(len(tracks))]
        sheet.figure.set_dpi(120)
        canvas, drawn = FigureCanvasAgg(sheet.figure), []
        canvas.draw()
        ground = canvas.copy_from_bbox(sheet.figure.bbox)
        for time in times:
            canvas.restore_region(ground)
            for row, track in zip(rows, tracks):
                for artist in row.artists(track[time * len(track) // length]):
                    sheet.figure.draw_artist(artist)
            picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
            # Pillow dithers only when it is given the palette; without that, smooth maps turn to bands.
            drawn.append(picture.quantize(palette=picture.quantize(method=Image.Quantize.MAXCOVERAGE)))
        return drawn

    pictures = list(chain.from_iterable(in_parallel(draw, even_runs(length, _FRAMES_AT_ONCE))))
    buffer = io.BytesIO()
    pictures[0].save(
        buffer, "GIF", save_all=True, append_images=pictures[1:], duration=FRAME_MILLISECONDS, loop=0
    )
    return buffer.getvalue()
