"""The figure of attention along a reply."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from air_eval.analysis.results import Results
from air_eval.reporting.reply_labels import MEASURES
from air_eval.reporting.style import COLOURS, GREY, MARKERS, PAGE_WIDTH, paper_style, shortened, wrapped
from air_eval.reporting.table import marked

_SCALES = {"fifth": "Fifth of the reply (those that ended)", "word": "Word number (all replies)"}
_KEY = "Bars are 95% intervals; hollow points have none. Dashed: shuffled, with another image's maps."


@paper_style()
def positions_figure(positions: pd.DataFrame, sources: Sequence[Results], footnote: str) -> Figure | None:
    """A row of panels a measure, and a column a scale. None if no word has a value."""
    known = positions[positions["n"] > 0]
    measures = [name for name in ("evidence", "on_image") if (known["measure"] == name).any()]
    scales = [name for name in _SCALES if (known["scale"] == name).any()]
    if not measures:
        return None
    width = PAGE_WIDTH if len(scales) > 1 else 0.65 * PAGE_WIDTH
    footnote, across = wrapped(f"{_KEY} {footnote}", int(width * 22)), min(len(sources), len(scales) + 1)
    margins = 0.6 + 0.1 * footnote.count("\n") + 0.17 * np.ceil(len(sources) / across)
    figure = Figure(figsize=(width, 1.6 * len(measures) + margins))
    panels = figure.subplots(len(measures), len(scales), sharex="col", sharey="row", squeeze=False)
    looks = [(COLOURS[i % len(COLOURS)], MARKERS[i % len(MARKERS)]) for i in range(len(sources))]
    for column, scale in enumerate(scales):
        rows = positions[positions["scale"] == scale]
        for axes, measure in zip(panels[:, column], measures):
            for number, (source, look) in enumerate(zip(sources, looks)):
                shift = (number - (len(sources) - 1) / 2) * min(0.08, 0.6 / len(sources))
                _draw(axes, rows[rows["source"] == source.name], measure, shift, *look)
            axes.axhline(0, color=GREY, lw=0.4, zorder=0)
            axes.set_ylabel("" if column else MEASURES[measure])
        ticks = [label.removesuffix(" fifth") for label in rows["position"].unique()]
        panels[-1, column].set_xticks(range(len(ticks)), ticks, size=7 if len(ticks) < 7 else 5.5)
        panels[-1, column].set(xlabel=_SCALES[scale], xlim=(-0.5, len(ticks) - 0.5))
    handles = [Line2D([], [], color=colour, marker=marker) for colour, marker in looks]
    names = [marked(shortened(source.name, 28), source.marks) for source in sources]
    figure.legend(handles, names, loc="outside upper center", ncols=across, fontsize=7)
    figure.supxlabel(footnote, x=0.01, ha="left", size=5.5, color=GREY)
    return figure


def _draw(axes: Axes, rows: pd.DataFrame, measure: str, shift: float, colour: str, marker: str) -> None:
    own = rows[rows["measure"] == measure]
    x, is_bare = np.arange(len(own)) + shift, own["low"].isna().to_numpy()
    axes.vlines(x, own["low"], own["high"], colour, lw=0.9)
    axes.plot(x, own["mean"], marker=marker, color=colour)
    axes.plot(x[is_bare], own["mean"][is_bare], marker, color=colour, mfc="white", mew=0.7)
    if measure == "evidence":
        axes.plot(x, rows["mean"][rows["measure"] == "shuffled"], "--_", color=colour, lw=0.8)
