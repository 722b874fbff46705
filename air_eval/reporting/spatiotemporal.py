"""The spatiotemporal figure: matrices of maps against steps, drawn from the report's tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.reporting.figures import ABOVE, FOOT, SMALL, cell_numbers, source_label
from air_eval.reporting.style import GREY, blank_figure, number, paper_style, shortened, text_width, wrapped
from air_eval.reporting.table import Row, Table

MOST_FRAMES = 32
"""Of a source with more frames, this many are drawn, evenly spaced."""

# In inches. Placing by hand keeps cells the same size in every panel, and is quick.
_CELL, _COUNTED_CELL, _SOURCE_GAP = (0.34, 0.165), (0.44, 0.26), 0.06
_BELOW, _BETWEEN, _BAR = 0.42, 0.22, 0.65
_BOLD = 1.15
"""How much wider bold text is."""
_HEAT, _SIGNED = "viridis", "RdBu_r"
_STEP_LEGEND = (
    "Step maps: framed cells are a map on its own step. Each cell is on the n questions that have that map "
    "and that step, so cells are on different questions; the differences from the whole map are paired. "
    f"Grey cells are on under {MIN_IMAGES} images."
)


def _part(row: Row) -> str:
    return shortened(row.part) + ("" if row.fewer is None else f" (n = {row.fewer:,})")


def _by_source(rows: Sequence[Row]) -> list[list[Row]]:
    groups = [list(own) for _, own in groupby(rows, lambda row: row.label)]
    return [
        [own[i] for i in np.linspace(0, len(own) - 1, min(len(own), MOST_FRAMES), dtype=int)]
        for own in groups
    ]


@dataclass(frozen=True)
class _Panel:
    """One matrix: a group of rows for each source."""

    title: str
    groups: Sequence[Sequence[Row]]
    columns: Sequence[str]
    of_steps: bool = False
    """Its rows are one source's step maps. Its cells are on different questions, and so give their counts."""

    @property
    def cell(self) -> tuple[float, float]:
        return _COUNTED_CELL if self.of_steps else _CELL

    @property
    def width(self) -> float:
        return self.cell[0] * len(self.columns)

    @property
    def height(self) -> float:
        return sum(map(len, self.groups)) * self.cell[1] + (len(self.groups) - 1) * _SOURCE_GAP

    def name(self, row: Row) -> str:
        return "" if self.of_steps else source_label(row)

    @cached_property
    def label_width(self) -> float:
        """The room for each source's name beside its frames' labels."""
        labels = (f"{self.name(row)}   {_part(row)}".strip() for rows in self.groups for row in rows)
        return 0.08 + max(text_width(label, SMALL) for label in labels)

    @property
    def margin(self) -> float:
        return max(self.label_width, _BOLD * text_width(self.title, 8) - self.width)

    def coloured(self, rows: Sequence[Row]) -> np.ndarray:
        """The values, with NaN for those on too few images to be given a colour."""
        images = np.array([[cell.details["images"] for cell in row.cells] for row in rows])
        return np.where(self.of_steps & (images < MIN_IMAGES), np.nan, cell_numbers(rows))

    def draw(self, axes: Axes, colours: ScalarMappable) -> None:
        """The axes count columns across and inches down."""
        (wide, tall), count, top = self.cell, len(self.columns), 0.0
        for rows in self.groups:
            values, edges = self.coloured(rows), top + tall * np.arange(len(rows) + 1)
            shades = colours.to_rgba(values)
            axes.pcolormesh(np.arange(count + 1), edges, shades, edgecolor="white", lw=0.4)
            style = "italic" if rows[0].apart else "normal"
            left = -self.label_width / wide
            axes.text(left, edges.mean(), self.name(rows[0]), size=SMALL, va="center", style=style)
            is_light = shades[..., :3] @ [0.3, 0.59, 0.11] > 0.455
            for position, (row, y) in enumerate(zip(rows, edges)):
                axes.text(-0.12, y + tall * 0.55, _part(row), size=SMALL, ha="right", va="center", color=GREY)
                for x, (cell, value) in enumerate(zip(row.cells, cell_numbers([row])[0])):
                    box = Rectangle((x, y), 1, tall, fill=False, lw=0)
                    if math.isnan(value):
                        axes.add_artist(box).set(hatch="////", color="#C8C8C8")
                        continue
                    ink = "black" if is_light[position, x] else "white"
                    if math.isnan(values[position, x]):
                        axes.add_artist(box).set(fill=True, facecolor="#EDEDED", edgecolor="white", lw=0.4)
                        ink = GREY
                    middle = y + tall * (0.36 if self.of_steps else 0.55)
                    axes.text(x + 0.5, middle, number(value), size=6, ha="center", va="center", color=ink)
                    if self.of_steps:
                        below, n = y + tall * 0.76, f"n {cell.details['n']:,}"
                        axes.text(x + 0.5, below, n, size=5, ha="center", va="center", color=ink)
                if self.of_steps:
                    axes.add_artist(
                        Rectangle((position, y), 1, tall, fill=False, lw=0.9, clip_on=False, zorder=2)
                    )
            top = edges[-1] + _SOURCE_GAP
        axes.set(xlim=(0, count), ylim=(top - _SOURCE_GAP, 0), xticks=[], yticks=[], frame_on=False)
        if count > 1:
            axes.set_xticks(np.arange(count) + 0.5, self.columns)
            axes.set_xlabel("On the regions of step" if self.of_steps else "Step depth", labelpad=2)
        axes.tick_params(length=0)
        axes.set_title(self.title, loc="right", y=1, pad=4, weight="bold")


def _colours(panels: Sequence[_Panel], is_signed: bool) -> ScalarMappable:
    """One scale for all the panels, which holds 0: in its middle, if it is signed."""
    values = np.concatenate([panel.coloured(rows).ravel() for panel in panels for rows in panel.groups])
    known = values[np.isfinite(values)]
    if is_signed:
        return ScalarMappable(CenteredNorm(halfrange=np.abs(known).max(initial=0.1)), colormaps[_SIGNED])
    low, high = known.min(initial=0), known.max(initial=0)
    return ScalarMappable(Normalize(low, high if high > low else low + 1), colormaps[_HEAT])


@paper_style()
def spatiotemporal_figure(over_time: Table | None, of_steps: Sequence[Table], footnote: str) -> Figure:
    """On top, a matrix of time against depth for each block of `over_time`.

    Under those, maps against steps for each source of `of_steps`: as scored, then minus the whole map.
    """
    storeys = []
    if over_time:
        panels = [
            _Panel(shortened(b.label, 48), _by_source(b.rows), over_time.columns) for b in over_time.blocks
        ]
        storeys.append((panels, _colours(panels, False), "Mean AiR-E"))
    for table, (ending, label) in zip(
        of_steps, [(", step maps", "Mean AiR-E"), (", minus whole map", "Difference")]
    ):
        panels = [
            _Panel(source_label(rows[0]) + ending, [rows], table.columns, of_steps=True)
            for rows in _by_source(table.rows)
        ]
        storeys.append((panels, _colours(panels, label == "Difference"), label))

    everything = [panel for panels, _, _ in storeys for panel in panels]
    slot = max(panel.margin + panel.width for panel in everything) + _BETWEEN
    most = max(len(panels) for panels, _, _ in storeys)
    across = min(most, 2 if most <= 4 else 3)
    width, top = across * slot + _BAR + 0.15 * bool(of_steps), 0.0
    placed, bars = [], []
    for panels, colours, label in storeys:
        lines = [panels[start : start + across] for start in range(0, len(panels), across)]
        bar = min(max(0.9, *(panel.height for panel in lines[0])), 2.5)
        bars.append(((len(lines[0]) * slot + 0.03, top + ABOVE, 0.11, bar), colours, label))
        for line in lines:
            for column, panel in enumerate(line, start=1):
                left = 0.08 + column * slot - _BETWEEN - panel.width
                placed.append(((left, top + ABOVE, panel.width, panel.height), colours, panel))
            top += max(0.8, *(panel.height for panel in line)) + ABOVE + _BELOW
    legend = " ".join(["Hatched cells have no scored step.", *[_STEP_LEGEND] * bool(of_steps), footnote])
    legend = wrapped(legend, int(width * 22))
    height = top + 0.1 * legend.count("\n") + FOOT
    figure = blank_figure(width, height)

    def place(left: float, top: float, wide: float, tall: float) -> Axes:
        return figure.add_axes((left / width, 1 - (top + tall) / height, wide / width, tall / height))

    for box, colours, panel in placed:
        panel.draw(place(*box), colours)
    for box, colours, label in bars:
        figure.colorbar(colours, place(*box), label=label).outline.set_visible(False)
    figure.text(0.08 / width, 0.05 / height, legend, size=5.5, color=GREY, va="bottom")
    return figure
