"""The heat map of a model's layers and heads, and the table of its best ones."""

import math
import textwrap
from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.reporting.style import PAGE_WIDTH, paper_style, shortened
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
def heads_figure(heads: pd.DataFrame, best_heads: pd.DataFrame, model: str) -> Figure:
    """One layer × head panel per operation, on one colour scale, with the best head marked."""
    panels = list(heads.groupby("operation", sort=False))
    rows = math.ceil(len(panels) / PANELS_IN_A_ROW)
    columns = math.ceil(len(panels) / rows)
    shape = min(max(heads["layer"].nunique() / heads["head"].nunique(), 1), 1.8)
    figure = Figure(figsize=(PAGE_WIDTH, 0.5 + rows * (0.4 + 1.1 * shape)))
    # An operation with a handful of steps has wild means, which must not set the scale for the rest.
    reach = heads.loc[heads["n"] >= min(10, heads["n"].max()), "air_e"].abs().max()
    for place, (operation, panel) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, place + 1)
        matrix = panel.pivot(index="layer", columns="head", values="air_e")
        picture = axes.imshow(matrix, cmap="RdBu_r", vmin=-reach, vmax=reach, origin="lower", aspect="auto")
        best = best_heads.set_index("operation").loc[operation]
        if best["images"] >= MIN_IMAGES:
            axes.plot(best["head"], best["layer"], "o", markerfacecolor="white", markeredgecolor="black")
        title = f"{shortened(str(operation), 30)} (n = {best['n']:,.0f})"
        axes.set_title(textwrap.fill(title, TITLE_LETTERS // columns))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    beyond = "both" if heads["air_e"].abs().max() > reach else "neither"
    figure.colorbar(picture, ax=figure.axes, label="Mean AiR-E of n steps", extend=beyond, aspect=30)
    figure.suptitle(f"{shortened(model, 60)}: every head, the best marked given {MIN_IMAGES} photos or more")
    figure.supxlabel("Head")
    figure.supylabel("Layer")
    return figure
