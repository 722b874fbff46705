"""The heat map of a model's layers and heads, and the table of its best ones."""

import math
import textwrap
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.reporting.style import GREY, PAGE_WIDTH, paper_style, shortened, wrapped
from air_eval.reporting.table import Block, Cell, Row, Table

PANELS_IN_A_ROW = 5
TITLE_LETTERS = 90
"""How many fit across a row of panels."""


def best_heads_table(best: pd.DataFrame, scored: str, notes: Sequence[str], signature: str) -> Table:
    """`scored` says what the means are over."""
    rows = [
        Row(
            own.operation,
            [
                *map(Cell, (own.n, own.images, own.layer, own.head, own.air_e)),
                Cell(own.held_out, own.low, own.high),
            ],
        )
        for own in best.itertuples()
    ]
    return Table(
        f"The head with the highest mean AiR-E for each operation, over {scored}. "
        "Layers and heads count from 0.",
        "Operation",
        ["Steps", "Photos", "Layer", "Head", "AiR-E", "Held out"],
        [Block("", rows)],
        notes=[
            "Picking the best head inflates its AiR-E. Held out, each photo is scored with the head that "
            "is best on the others; its 95% interval resamples photos. "
            f"Under {MIN_IMAGES} photos there is no interval, and the best head may be chance.",
            *notes,
        ],
        signature=signature,
        digits=2,
    )


@paper_style()
def heads_figure(heads: pd.DataFrame, best_heads: pd.DataFrame, model: str, footnote: str = "") -> Figure:
    """One layer × head panel per operation, on one colour scale, with the best head marked."""
    panels = list(heads.groupby("operation", sort=False))
    rows = math.ceil(len(panels) / PANELS_IN_A_ROW)
    columns = math.ceil(len(panels) / rows)
    shape = min(max(heads["layer"].nunique() / heads["head"].nunique(), 1), 1.8)
    footnote = wrapped(footnote, int(PAGE_WIDTH * 22))
    figure = Figure(
        figsize=(PAGE_WIDTH, 0.5 + rows * (0.4 + 1.1 * shape) + 0.12 * len(footnote.splitlines()))
    )
    # A hybrid model has attention in some of its layers only.
    layers, head_numbers = sorted(heads["layer"].unique()), range(heads["head"].max() + 1)
    # An operation with a handful of steps has wild means, which must not set the scale for the rest.
    reach = heads.loc[heads["n"] >= min(10, heads["n"].max()), "air_e"].abs().max()
    for place, (operation, panel) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, place + 1)
        matrix = panel.pivot(index="layer", columns="head", values="air_e").reindex(
            index=layers, columns=head_numbers
        )
        picture = axes.imshow(matrix, cmap="RdBu_r", vmin=-reach, vmax=reach, origin="lower", aspect="auto")
        best = best_heads.set_index("operation").loc[operation]
        if best["images"] >= MIN_IMAGES:
            axes.plot(
                best["head"],
                layers.index(best["layer"]),
                "o",
                markerfacecolor="none",
                markersize=7,
                markeredgecolor="black",
            )
        title = f"{shortened(str(operation), 30)} (n = {best['n']:,.0f})"
        axes.set_title(textwrap.fill(title, TITLE_LETTERS // columns))
        axes.set_xlabel("Head" if place + columns >= len(panels) else "")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(lambda row, _: layers[int(row)] if 0 <= row < len(layers) else "")
    beyond = "both" if heads["air_e"].abs().max() > reach else "neither"
    figure.colorbar(picture, ax=figure.axes, label="Mean AiR-E of n steps", extend=beyond, aspect=30)
    figure.suptitle(f"{shortened(model, 60)}: every head, the best marked given {MIN_IMAGES} photos or more")
    figure.supxlabel(footnote, x=0.01, ha="left", size=5.5, color=GREY)
    figure.supylabel("Layer")
    return figure
