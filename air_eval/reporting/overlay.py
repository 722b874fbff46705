"""Heat maps and regions over a photo, or over a plain ground where there is none."""

import math

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from PIL import Image

from air_eval.attention.shapes import Shapes
from air_eval.reporting.outlines import mask_outlines

HEAT_COLOURS = "inferno"
HEAT_OPACITY = 0.55
REGION_COLOUR = "#3DF5FF"
PLAIN_GROUND = (150, 150, 150)
TINY_PHOTO = 100
"""A photo with no side over so many pixels is enlarged without smoothing."""
_MOST_EDGES = 10_000

Size = tuple[int, int]
"""Width and height in pixels."""


def fit(scene_size: Size, longest_side: int) -> Size:
    """The scene's shape at another size."""
    width, height = scene_size
    scale = longest_side / max(width, height)
    return max(round(width * scale), 1), max(round(height * scale), 1)


def heat_levels(heat: np.ndarray) -> np.ndarray:
    """A map as bytes, from 0 at its minimum to 255 at its maximum. A flat map is all 0."""
    span = np.ptp(heat)
    if not span > 1e-12 * np.abs(heat).max():
        return np.zeros(heat.shape, np.uint8)
    return np.rint((heat - heat.min()) / span * 255).astype(np.uint8)


def heat_palette() -> np.ndarray:
    """(256, 3): the RGB bytes of each level."""
    return colormaps[HEAT_COLOURS](np.arange(256), bytes=True)[:, :3]


def overlay(photo: Image.Image | None, heat: np.ndarray) -> Image.Image:
    """An (h, w) map in colour over the photo, at the photo's size; over plain grey at the map's, if none."""
    levels = Image.fromarray(heat_levels(heat))
    ground = photo.convert("RGB") if photo else Image.new("RGB", levels.size, PLAIN_GROUND)
    if max(ground.size) <= TINY_PHOTO:
        times = math.ceil(max(levels.size) / max(ground.size))
        ground = ground.resize((ground.width * times, ground.height * times), Image.Resampling.NEAREST)
    colours = heat_palette()[np.asarray(levels.resize(ground.size, Image.Resampling.BILINEAR))]
    return Image.blend(ground, Image.fromarray(colours), HEAT_OPACITY)


def draw_scene(axes: Axes, picture: Image.Image, scene_size: Size) -> None:
    """Fill the axes with a picture of any size, and make their coordinates the scene's pixels."""
    width, height = scene_size
    axes.imshow(picture, extent=(0, width, height, 0), interpolation="none")
    axes.set(xticks=[], yticks=[], frame_on=False)


def draw_regions(axes: Axes, regions: np.ndarray | Shapes, *, dashed: bool = False) -> None:
    """Outline masks, or (k, 4) boxes x0, y0, x1, y1, given in the scene's pixels."""
    shapes = Shapes.of(regions)
    cell, lines = mask_outlines(shapes, 1, _MOST_EDGES)
    corners = shapes.bounds[~shapes.is_mask][:, [[0, 1], [2, 1], [2, 3], [0, 3], [0, 1]]]
    path = Path.make_compound_path(*map(Path, [*corners, *(line * cell for line in lines)]))
    # Thinner for masks, whose lines would otherwise hide their small parts.
    width = 0.7 if lines else 1.1
    rim: list[patheffects.AbstractPathEffect] = [
        patheffects.withStroke(linewidth=2 * width, foreground="black")
    ]
    outline = PathPatch(path, fill=False, color=REGION_COLOUR, path_effects=rim, in_layout=False)
    outline.set(linewidth=width, linestyle="--" if dashed else "-", joinstyle="round")
    outline.set_capstyle("butt" if dashed else "round")
    axes.add_artist(outline)
