"""The heat map of a sweep over layers and heads."""

import math
import textwrap

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.reporting.style import PAGE_WIDTH, paper_style, shortened

PANELS_IN_A_ROW = 5
TITLE_LETTERS = 90
"""How many fit across a row of panels."""


@paper_style()
def sweep_figure(heads: pd.DataFrame, best_heads: pd.DataFrame, model: str) -> Figure:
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
            axis.set_major_locator(MaxNLocator(5, integer=True))
    beyond = "both" if heads["air_e"].abs().max() > reach else "neither"
    figure.colorbar(picture, ax=figure.axes, label="Mean AiR-E of n steps", extend=beyond, aspect=30)
    figure.suptitle(f"{shortened(model, 60)}: every head, the best marked given {MIN_IMAGES} photos or more")
    figure.supxlabel("Head")
    figure.supylabel("Layer")
    return figure
