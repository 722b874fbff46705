"""The report's figures, drawn from its tables so that both always agree."""

import math
from collections.abc import Sequence
from itertools import cycle, groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from air_eval.reporting.style import (
    COLOURS,
    GREY,
    MARKERS,
    PAGE_WIDTH,
    blank_figure,
    number,
    paper_style,
    shortened,
    text_width,
    wrapped,
)
from air_eval.reporting.table import Block, Row, Table, even_runs, heading_lines, marked

MOST_FRAMES = 32
"""Of a source with more frames, this many are drawn, evenly spaced."""

# In inches. Placing by hand keeps cells the same size in every panel, and is quick.
_CELL_WIDTH, _CELL_HEIGHT, _SOURCE_GAP = 0.34, 0.165, 0.06
_ABOVE, _BELOW, _BETWEEN, _FOOT = 0.28, 0.42, 0.22, 0.2
_SMALL = 7
_BOLD = 1.15
"""How much wider bold text is."""
_HEAT = "viridis"


def _numbers(rows: Sequence[Row], field: str = "value") -> np.ndarray:
    return np.array([[getattr(cell, field) for cell in row.cells] for row in rows], float)


def _source_label(row: Row) -> str:
    return marked(shortened(row.label), row.marks)


def _part(row: Row) -> str:
    return shortened(row.part) + ("" if row.fewer is None else f" (n = {row.fewer:,})")


def _by_source(block: Block) -> list[list[Row]]:
    groups = [list(rows) for _, rows in groupby(block.rows, lambda row: row.label)]
    return [
        [rows[i] for i in np.linspace(0, len(rows) - 1, min(len(rows), MOST_FRAMES), dtype=int)]
        for rows in groups
    ]


def _matrix_height(groups: Sequence[Sequence[Row]]) -> float:
    return sum(map(len, groups)) * _CELL_HEIGHT + (len(groups) - 1) * _SOURCE_GAP


def _label_width(groups: Sequence[Sequence[Row]]) -> float:
    """The room for each source's name beside its frames' labels."""
    return 0.08 + max(
        text_width(f"{_source_label(rows[0])}   {_part(row)}".rstrip(), _SMALL)
        for rows in groups
        for row in rows
    )


def _draw_matrix(
    axes: Axes, groups: Sequence[Sequence[Row]], columns: Sequence[str], scale: Normalize
) -> None:
    """The axes count columns across and inches down."""
    left = -_label_width(groups) / _CELL_WIDTH
    top = 0.0
    for rows in groups:
        values, edges = _numbers(rows), top + _CELL_HEIGHT * np.arange(len(rows) + 1)
        axes.pcolormesh(
            np.arange(len(columns) + 1),
            edges,
            values,
            cmap=_HEAT,
            norm=scale,
            edgecolor="white",
            lw=0.4,
        )
        style = "italic" if rows[0].apart else "normal"
        axes.text(left, edges.mean(), _source_label(rows[0]), size=_SMALL, va="center", style=style)
        for row, row_values, y in zip(rows, values, edges):
            middle = y + _CELL_HEIGHT * 0.55
            axes.text(-0.12, middle, _part(row), size=_SMALL, ha="right", va="center", color=GREY)
            for x, value in enumerate(row_values):
                if math.isnan(value):
                    box = Rectangle((x, y), 1, _CELL_HEIGHT, fill=False, hatch="////", color="#C8C8C8", lw=0)
                    axes.add_artist(box)
                else:
                    ink = "black" if scale(float(value)) > 0.55 else "white"
                    axes.text(x + 0.5, middle, number(value), size=6, ha="center", va="center", color=ink)
        top = edges[-1] + _SOURCE_GAP
    axes.set(xlim=(0, len(columns)), ylim=(top - _SOURCE_GAP, 0), yticks=[], frame_on=False)
    axes.set_xticks([])
    if len(columns) > 1:
        axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
        axes.set_xlabel("Step depth", labelpad=2)
    axes.tick_params(length=0)


@paper_style()
def spatiotemporal_figure(table: Table, footnote: str) -> Figure:
    """A matrix of depth against time for each block of the table, all on one colour scale."""
    panels = [_by_source(block) for block in table.blocks]
    values = _numbers([row for groups in panels for rows in groups for row in rows])
    known = values[np.isfinite(values)]
    low, high = known.min(initial=0), known.max(initial=0)
    scale = Normalize(low, high if high > low else low + 1)

    labels, matrix = max(map(_label_width, panels)), _CELL_WIDTH * len(table.columns)
    titles = [shortened(block.label, 48) for block in table.blocks]
    labels = max(labels, *(_BOLD * text_width(title, 8) - matrix for title in titles))
    across = min(len(panels), 2 if len(panels) <= 4 else 3)
    lines = [range(start, min(start + across, len(panels))) for start in range(0, len(panels), across)]
    heights = [max(_matrix_height(panels[i]) for i in line) + _ABOVE + _BELOW for line in lines]
    width = across * (labels + matrix + _BETWEEN) + 0.65
    footnote = wrapped(f"Hatched cells have no scored step. {footnote}", int(width * 22))
    height = max(sum(heights), 1.5) + 0.1 * footnote.count("\n") + _FOOT
    figure = blank_figure(width, height)

    def place(left: float, top: float, wide: float, tall: float) -> Axes:
        return figure.add_axes((left / width, 1 - (top + tall) / height, wide / width, tall / height))

    for row, line in enumerate(lines):
        for column, i in enumerate(line):
            left = 0.08 + column * (labels + matrix + _BETWEEN) + labels
            axes = place(left, sum(heights[:row]) + _ABOVE, matrix, _matrix_height(panels[i]))
            _draw_matrix(axes, panels[i], table.columns, scale)
            axes.set_title(titles[i], loc="right", y=1, pad=4, weight="bold")
    bar = place(width - 0.62, _ABOVE, 0.11, min(max(heights[0] - _ABOVE - _BELOW, 0.9), 2.5))
    figure.colorbar(ScalarMappable(scale, _HEAT), bar, label="Mean AiR-E").outline.set_visible(False)
    figure.text(0.08 / width, 0.05 / height, footnote, size=5.5, color=GREY, va="bottom")
    return figure


def _draw_operations(axes: Axes, rows: Sequence[Row], columns: Sequence[str], room: int) -> list[Line2D]:
    """Gives each row's line; baselines must come last. The axes have `room` for so many columns."""
    positions = np.arange(len(columns))
    studied = [row for row in rows if not row.apart]
    offsets = (np.arange(len(studied)) - (len(studied) - 1) / 2) * min(0.16, 0.8 / max(len(studied), 1))
    handles = []
    for i, (row, offset) in enumerate(zip(studied, offsets)):
        colour, marker = COLOURS[i % len(COLOURS)], MARKERS[(i + i // len(COLOURS)) % len(MARKERS)]
        axes.vlines(positions + offset, _numbers([row], "low")[0], _numbers([row], "high")[0], colour, lw=0.9)
        values, is_bare = _numbers([row])[0], np.isnan(_numbers([row], "low")[0])
        handles += axes.plot(positions + offset, values, marker, color=colour)
        axes.plot((positions + offset)[is_bare], values[is_bare], marker, color=colour, mfc="white", mew=0.7)
    dashes = cycle(["-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1))])
    for row in (row for row in rows if row.apart):
        x = (positions[:, None] + [-0.44, 0.44, np.nan]).ravel()
        handles += axes.plot(x, _numbers([row])[0].repeat(3), ls=next(dashes), color=GREY, lw=0.8, zorder=1)
    for position in positions[1::2]:
        axes.axvspan(position - 0.5, position + 0.5, color="#F3F3F3", lw=0, zorder=0)
    axes.set(xlim=(-0.5, room - 0.5), ylabel="Mean AiR-E")
    axes.set_xticks(positions, columns)
    axes.tick_params(axis="x", length=0)
    return handles


@paper_style()
def operations_figure(panels: Sequence[tuple[str, Table]], footnote: str) -> Figure:
    """Each source's mean and interval by operation, on one scale: a panel per title and score table.

    A panel has as many strips as its operations' names need.
    """
    names = [heading_lines(shortened(column)) for column in panels[0][1].columns]
    slot = 0.06 + max(0.4, *(text_width(line, 8) for lines in names for line in lines))
    labels = [_source_label(row) for _, table in panels for row in table.blocks[0].rows]
    legend = 0.55 + max(text_width(label, _SMALL) for label in labels)
    width = min(max(PAGE_WIDTH, legend + 5), 0.55 + legend + 1.2 * (len(names) + 1))
    runs = even_runs(len(names), int((width - 0.55 - legend) / slot))
    below = 0.5 - _ABOVE + 0.125 * (max(map(len, names)) - 1)
    strips = [(title, table.blocks[0].rows, run) for title, table in panels for run in runs]
    heights = [1.5 if run.start else max(1.5, 0.135 * len(rows)) for _, rows, run in strips]
    footnote = wrapped(f"Bars are 95% intervals; hollow points have none. {footnote}", int(width * 22))
    height = sum(heights) + (_ABOVE + below) * len(strips) + 0.1 * footnote.count("\n") + _FOOT
    figure = blank_figure(width, height)
    top, first = 0.0, None
    for (title, rows, run), tall in zip(strips, heights):
        top += _ABOVE + tall
        box = (0.55 / width, 1 - top / height, 1 - (0.55 + legend) / width, tall / height)
        axes = figure.add_axes(box, sharey=first)
        own = [row.cut(run) for row in rows]
        handles = _draw_operations(axes, own, ["\n".join(names[i]) for i in run], len(runs[0]))
        if not run.start:
            texts = [_source_label(row) for row in rows]
            axes.legend(
                handles, texts, loc="upper left", bbox_to_anchor=(1, 1.04), fontsize=_SMALL, labelspacing=0.3
            )
            axes.set_title(shortened(title, 64), loc="left", y=1, pad=4, weight="bold")
        top, first = top + below, first or axes
    figure.text(0.08 / width, 0.05 / height, footnote, size=5.5, color=GREY, va="bottom")
    return figure
