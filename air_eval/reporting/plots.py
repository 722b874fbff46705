"""Plots on a user's own axes. Unlike the report's figures, they follow the user's style and pyplot."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from air_eval.errors import AirError
from air_eval.reporting.figures import draw_operations, source_label
from air_eval.reporting.style import GREY, shortened, wrapped
from air_eval.reporting.table import Row, heading_lines, warning_about


def axes_or_new(ax: Axes | None, width: float, height: float) -> Axes:
    if isinstance(ax, Axes):
        return ax
    if ax is not None:
        raise AirError(
            f"A plot takes one Matplotlib axes, not {type(ax).__name__}. Give any other argument by its name."
        )
    from matplotlib import pyplot

    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def annotate(ax: Axes, title: str, notes: Sequence[str]) -> None:
    """The title, and what must be said of the numbers, in lines that fit the axes."""
    inches = ax.bbox.width / ax.figure.dpi
    ax.set_title(wrapped(title, max(int(inches * 10), 20), 3), loc="left", size="medium", parse_math=False)
    foot = "\n".join(wrapped(text, max(int(inches * 15), 30), 8) for text in notes if text)
    ax.set_xlabel(foot, loc="left", size="x-small", color=GREY, parse_math=False, multialignment="left")


def plot_rows(
    ax: Axes | None, rows: Sequence[Row], columns: Sequence[str], title: str, value: str, notes: Sequence[str]
) -> Axes:
    """Each row's `value` in each column, with its interval. The last note should be the signature."""
    rows = sorted(rows, key=lambda row: row.apart)
    ax = axes_or_new(ax, min(max(7, 3.5 + 0.8 * len(columns)), 24), max(4, 1.5 + 0.2 * len(rows)))
    handles = draw_operations(ax, rows, [""] * len(columns), len(columns))
    names = ["\n".join(heading_lines(shortened(column), 9)) for column in columns]
    ax.set_xticks(range(len(columns)), names, parse_math=False)
    ax.set_ylabel(shortened(value), parse_math=False)
    ax.axhline(0, color=GREY, lw=0.4, zorder=0.5)
    labels = [source_label(row) + ("" if row.fewer is None else f", n = {row.fewer:,}") for row in rows]
    legend = ax.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)
    warnings = " ".join(warning_about(row.label, text) for row in rows for text in row.warnings)
    annotate(ax, title, ["Bars are 95% intervals; hollow points have none.", warnings, *notes])
    return ax
