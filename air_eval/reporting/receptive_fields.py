"""The figure of effective receptive fields."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from air_eval.reporting.overlay import HEAT_COLOURS
from air_eval.reporting.style import GREY, paper_style, shortened


@paper_style()
def receptive_field_figure(fields: Mapping[str, np.ndarray], caption: str) -> Figure:
    """A panel for each layer, over the whole image and scaled to its own peak."""
    figure = Figure(figsize=(max(2.4 * len(fields) + 0.7, 4.5), 2.7))
    panels = figure.subplots(1, len(fields), squeeze=False)[0]
    for axes, (layer, field) in zip(panels, fields.items()):
        picture = axes.imshow(field / field.max(), cmap=HEAT_COLOURS, vmin=0, vmax=1)
        axes.set(title=shortened(layer), xticks=[], yticks=[], frame_on=False)
    figure.colorbar(picture, ax=list(panels), label="influence, relative to the peak")
    figure.supxlabel(shortened(caption, 90), color=GREY, fontsize=7)
    return figure
