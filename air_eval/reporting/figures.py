"""The figure of operations, drawn from the report's tables so that both always agree."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from air_eval.reporting.style import (
    COLOURS,
    GREY,
    MARKERS,
    PAGE_WIDTH,
    blank_figure,
    paper_style,
    shortened,
    text_width,
    wrapped,
)
from air_eval.reporting.table import Row, even_runs, heading_lines, marked

# In inches.
ABOVE, FOOT = 0.28, 0.2
SMALL = 7


def cell_numbers(rows: Sequence[Row], field: str = "value") -> np.ndarray:
    return np.array([[getattr(cell, field) for cell in row.cells] for row in rows], float)


def source_label(row: Row) -> str:
    return marked(shortened(row.label), row.marks)


def draw_operations(axes: Axes, rows: Sequence[Row], columns: Sequence[str], room: int) -> list[Line2D]:
    """Gives each row's line; baselines must come last. The axes have `room` for so many columns."""
    positions = np.arange(len(columns))
    studied = [row for row in rows if not row.apart]
    offsets = (np.arange(len(studied)) - (len(studied) - 1) / 2) * min(0.16, 0.8 / max(len(studied), 1))
    handles = []
    for i, (row, offset) in enumerate(zip(studied, offsets)):
        colour, marker = COLOURS[i % len(COLOURS)], MARKERS[(i + i // len(COLOURS)) % len(MARKERS)]
        axes.vlines(
            positions + offset, cell_numbers([row], "low")[0], cell_numbers([row], "high")[0], colour, lw=0.9
        )
        values, is_bare = cell_numbers([row])[0], np.isnan(cell_numbers([row], "low")[0])
        handles += axes.plot(positions + offset, values, marker, color=colour)
        axes.plot((positions + offset)[is_bare], values[is_bare], marker, color=colour, mfc="white", mew=0.7)
    dashes = cycle(["-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1))])
    for row in (row for row in rows if row.apart):
        x = (positions[:, None] + [-0.44, 0.44, np.nan]).ravel()
        handles += axes.plot(
            x, cell_numbers([row])[0].repeat(3), ls=next(dashes), color=GREY, lw=0.8, zorder=1
        )
    for position in positions[1::2]:
        axes.axvspan(position - 0.5, position + 0.5, color="#F3F3F3", lw=0, zorder=0)
    axes.set(xlim=(-0.5, room - 0.5), ylabel="Mean AiR-E")
    axes.set_xticks(positions, columns)
    axes.tick_params(axis="x", length=0)
    return handles


@paper_style()
def operations_figure(
    panels: Sequence[tuple[str, Sequence[Row]]], columns: Sequence[str], footnote: str
) -> Figure:
    """Each source's mean and interval by operation, on one scale: a panel per title and its rows.

    A panel has as many strips as its operations' names need.
    """
    names = [heading_lines(shortened(column)) for column in columns]
    slot = 0.06 + max(0.4, *(text_width(line, 8) for lines in names for line in lines))
    labels = [source_label(row) for _, rows in panels for row in rows]
    legend = 0.55 + max(text_width(label, SMALL) for label in labels)
    width = min(max(PAGE_WIDTH, legend + 5), 0.55 + legend + 1.2 * (len(names) + 1))
    runs = even_runs(len(names), int((width - 0.55 - legend) / slot))
    below = 0.5 - ABOVE + 0.125 * (max(map(len, names)) - 1)
    strips = [(title, sorted(rows, key=lambda row: row.apart), run) for title, rows in panels for run in runs]
    heights = [1.5 if run.start else max(1.5, 0.135 * len(rows)) for _, rows, run in strips]
    footnote = wrapped(f"Bars are 95% intervals; hollow points have none. {footnote}", int(width * 22))
    height = sum(heights) + (ABOVE + below) * len(strips) + 0.1 * footnote.count("\n") + FOOT
    figure = blank_figure(width, height)
    top, first = 0.0, None
    for (title, rows, run), tall in zip(strips, heights):
        top += ABOVE + tall
        box = (0.55 / width, 1 - top / height, 1 - (0.55 + legend) / width, tall / height)
        axes = figure.add_axes(box, sharey=first)
        own = [row.cut(run) for row in rows]
        handles = draw_operations(axes, own, ["\n".join(names[i]) for i in run], len(runs[0]))
        if not run.start:
            texts = [source_label(row) for row in rows]
            axes.legend(
                handles, texts, loc="upper left", bbox_to_anchor=(1, 1.04), fontsize=SMALL, labelspacing=0.3
            )
            axes.set_title(shortened(title, 64), loc="left", y=1, pad=4, weight="bold")
        top, first = top + below, first or axes
    figure.text(0.08 / width, 0.05 / height, footnote, size=5.5, color=GREY, va="bottom")
    return figure
