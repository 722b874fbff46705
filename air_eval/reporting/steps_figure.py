"""One question as a figure, with a column per step and a row per source, and as an animation over time."""

import io
import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from air_eval.reporting.overlay import PLAIN_GROUND, draw_regions, draw_scene, overlay
from air_eval.reporting.style import COLOURS, GREY, blank_figure, number, paper_style, shortened, wrapped
from air_eval.reporting.table import even_runs, marked
from air_eval.reporting.views import QuestionView, SourceView, StepView

FRAME_MILLISECONDS = 1000
_MOST_ACROSS = 9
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

    def write(self, left: float, top: float, text: str, **style: object) -> None:
        width, height = self._size
        self.figure.text(left / width, 1 - (self.top + top) / height, text, va="top").set(**style)

    def axes(self, left: float, top: float, wide: float, tall: float) -> Axes:
        width, height = self._size
        return self.figure.add_axes(
            (left / width, 1 - (self.top + top + tall) / height, wide / width, tall / height)
        )


@paper_style()
def steps_figure(question: QuestionView, footnote: str) -> Figure:
    """The regions alone on top; under them each source's heat map, with its AiR-E for the step."""
    wide, tall = _tile_size(question, _TILE if len(question.steps) > 1 else 2 * _TILE)
    across, down = max(wide, 1.3) + _GAP, max(tall, 0.6) + _LINE + _GAP
    heads = [_head(number, step, int(across * 15)) for number, step in enumerate(question.steps)]
    header = _LINE * (0.4 + max(sum(len(text.splitlines()) for text in head) for head in heads))
    bands, band_height = even_runs(len(heads), _MOST_ACROSS), header + down * (len(question.sources) + 1)
    width = max(_LABELS + across * len(bands[0]) + _GAP, 4)
    legend = (
        f"Numbers are AiR-E. Each map runs from its own minimum (dark) to its maximum (bright). {footnote}"
    )
    sheet = _Sheet(question, width, band_height * len(bands), legend)
    for position, band in enumerate(bands):
        start = position * band_height
        for column in band:
            left, top, step = _LABELS + (column - band.start) * across, start + 0.04, question.steps[column]
            for text, style in zip(heads[column], _HEAD_STYLES):
                sheet.write(left, top, text, **style)
                top += _LINE * len(text.splitlines())
            _draw_tile(sheet.axes(left, start + header, wide, tall), question, None, step)
            for row, source in enumerate(question.sources, start=1):
                top, heat = start + header + row * down, source.heat(column)
                _draw_tile(sheet.axes(left, top, wide, tall), question, heat, step)
                # Beneath the picture, where it hides no region.
                score = _score(source.scores[column]) + ", no map kept" * (heat is None)
                sheet.write(left, top + tall + 0.025, score)
        sheet.write(0.08, start + header, "Regions", weight="bold")
        for row, source in enumerate(question.sources, start=1):
            _write_label(sheet, start + header + row * down, source)
    return sheet.figure


def _head(number: int, step: StepView, letters: int) -> tuple[str, str, str]:
    """The texts above a step's column, in lines of about so many letters."""
    operation = wrapped(shortened(step.operation), max(letters - 9, 15))
    return f"{number}  {operation}", wrapped(step.words, letters, 3), wrapped(step.remark, letters + 6, 2)


def _write_label(sheet: _Sheet, top: float, source: SourceView) -> None:
    name = wrapped(source.name, 17, 3)
    sheet.write(0.08, top, name, weight="bold")
    about = "\n".join(wrapped(line, 23, 2) for line in (", ".join(source.marks), source.outcome) if line)
    sheet.write(0.08, top + _LINE * (name.count("\n") + 1), about, size=7, color=GREY)


def _draw_moment(
    sheet: _Sheet, top: float, tall: float, question: QuestionView, source: SourceView, frame: SourceView
) -> None:
    """One frame: its map with the regions of the step that it fits best, and each step's score."""
    best = int(np.nanargmax(frame.scores)) if np.isfinite(frame.scores).any() else None
    sheet.write(0.08, top, f"{marked(shortened(source.name), source.marks)}: {shortened(frame.name)}")
    tile = sheet.axes(0.08, top + 0.17, *_tile_size(question, 2.1))
    _draw_tile(tile, question, frame.heat(0), None if best is None else question.steps[best])

    axes = sheet.axes(4.25, top + 0.17, 2.2, tall - 0.3)
    positions = np.arange(len(question.steps))
    colours = [COLOURS[1] if position == best else "#B5B5B5" for position in positions]
    axes.barh(positions, np.nan_to_num(frame.scores), 0.6, color=colours)
    for position, score in zip(positions, frame.scores):
        axes.annotate(
            _score(score), (np.fmax(score, 0), position), (3, 0), textcoords="offset points", va="center"
        )
    everything = np.nan_to_num(np.concatenate([f.scores for s in question.sources for f in s.frames]))
    axes.set(
        xlim=(min(everything.min(), 0) * 1.1, max(everything.max(), 1) * 1.25),
        ylim=(len(positions) - 0.5, -0.5),
    )
    axes.set_yticks(
        positions,
        [wrapped(f"{s.operation}: {s.words}".removesuffix(": "), 28, 2) for s in question.steps],
        size=7,
    )
    axes.set_xlabel("AiR-E", labelpad=0, size=7)
    axes.tick_params(labelsize=7, pad=1.5)
    axes.axvline(0, color="black", lw=0.6)


@paper_style()
def steps_animation(question: QuestionView, footnote: str) -> bytes:
    """A GIF of the sources that have frames. Those with fewer than the others hold each for longer."""
    sources = [source for source in question.sources if source.frames]
    length = max(len(source.frames) for source in sources)
    tall = max(_tile_size(question, 2.1)[1], 0.3 + 0.25 * len(question.steps))
    legend = f"Outlined: the regions of the step that scores highest at this moment. {footnote}"
    pictures = []
    for moment in range(length):
        sheet = _Sheet(question, 6.6, len(sources) * (tall + 0.27), legend)
        for row, source in enumerate(sources):
            frame = source.frames[moment * len(source.frames) // length]
            _draw_moment(sheet, row * (tall + 0.27), tall, question, source, frame)
        sheet.figure.set_dpi(120)
        canvas = FigureCanvasAgg(sheet.figure)
        canvas.draw()
        picture = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        # Pillow dithers only when it is given the palette; without that, smooth maps turn to bands.
        pictures.append(picture.quantize(palette=picture.quantize(method=Image.Quantize.MAXCOVERAGE)))
    buffer = io.BytesIO()
    pictures[0].save(
        buffer, "GIF", save_all=True, append_images=pictures[1:], duration=FRAME_MILLISECONDS, loop=0
    )
    return buffer.getvalue()
