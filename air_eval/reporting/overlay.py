"""Heat maps and regions over a photo, or over a plain ground where there is none."""

import numpy as np
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from PIL import Image

HEAT_COLOURS = "inferno"
HEAT_OPACITY = 0.55
REGION_COLOUR = "#3DF5FF"
PLAIN_GROUND = (150, 150, 150)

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
    colours = heat_palette()[np.asarray(levels.resize(ground.size, Image.Resampling.BILINEAR))]
    return Image.blend(ground, Image.fromarray(colours), HEAT_OPACITY)


def draw_scene(axes: Axes, picture: Image.Image, scene_size: Size) -> None:
    """Fill the axes with a picture of any size, and make their coordinates the scene's pixels."""
    width, height = scene_size
    axes.imshow(picture, extent=(0, width, height, 0), interpolation="none")
    axes.set(xticks=[], yticks=[], frame_on=False)


def draw_regions(axes: Axes, boxes: np.ndarray, *, dashed: bool = False) -> None:
    """Outline (k, 4) boxes x0, y0, x1, y1, given in the scene's pixels."""
    rim: list[patheffects.AbstractPathEffect] = [patheffects.withStroke(linewidth=2.2, foreground="black")]
    for x0, y0, x1, y1 in boxes:
        outline = Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, color=REGION_COLOUR, path_effects=rim)
        outline.set(linewidth=1.1, linestyle="--" if dashed else "-", in_layout=False)
        axes.add_artist(outline)
