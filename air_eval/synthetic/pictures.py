"""Drawing a scene."""

from functools import cache

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from air_eval.synthetic.icons import COLORS, GLASS, ICONS, STRIPE, Stroke
from air_eval.synthetic.scenes import HORIZON, Sketch

_OUTLINE = 6
_OVERSAMPLING = 2
"""Pillow draws jagged edges, so shapes are drawn large and then shrunk."""

_BACKDROPS = {
    "park": ("#bfe3f7", "#eef8f4", "#cfe8b0", "#a9d48c"),
    "beach": ("#b9e0f5", "#fdf1dc", "#9fdde0", "#f5e3b5"),
    "street": ("#cddcf2", "#fbe9dd", "#d9d7d2", "#b9bcc2"),
    "kitchen": ("#f7ead8", "#f3dfc8", "#e3c49c", "#d2ab7e"),
}
"""The colours at the top, just above the horizon, just below it, and at the bottom."""


def draw_scene(scene: Sketch) -> Image.Image:
    picture = _backdrop(scene.place, scene.width, scene.height).copy()
    for thing in scene.things:
        x0, y0, x1, y1 = thing.box
        sprite = _sprite(thing.name, thing.color, thing.pattern, (x1 - x0, y1 - y0))
        picture.paste(sprite, (x0, y0), sprite)
    return picture


@cache
def _backdrop(place: str, width: int, height: int) -> Image.Image:
    stops = np.array([ImageColor.getrgb(color) for color in _BACKDROPS[place]])
    heights = [0, HORIZON * height - 1, HORIZON * height + 1, height]
    column = np.stack([np.interp(np.arange(height), heights, channel) for channel in stops.T], axis=1)
    picture = Image.fromarray(column[:, None].round().astype(np.uint8))
    large = picture.resize((width * _OVERSAMPLING, height * _OVERSAMPLING))
    _decorate(ImageDraw.Draw(large, "RGBA"), place, large.width, large.height)
    return large.reduce(_OVERSAMPLING)


def _decorate(draw: ImageDraw.ImageDraw, place: str, width: int, height: int) -> None:
    """Faint scenery that no question is about."""
    horizon = HORIZON * height
    if place == "kitchen":
        for x in range(0, width, 64):
            draw.line((x, 0, x, horizon), "#b98d5a22", 3)
        for y in np.arange(horizon, 0, -64):
            draw.line((0, y, width, y), "#b98d5a22", 3)
    elif place == "street":
        for n, x in enumerate(range(0, width, 84)):
            draw.rectangle((x, horizon - 40 - 28 * (n * 3 % 4), x + 72, horizon), "#8f9bb833")
        for x in range(20, width, 130):
            draw.line((x, 0.76 * height, x + 70, 0.76 * height), "#ffffff88", 8)
    elif place == "park":
        for left, right, rise in ((-0.2, 0.55, 70), (0.35, 1.25, 46)):
            draw.chord((left * width, horizon - rise, right * width, horizon + rise), 180, 360, "#8fc98a55")
    else:
        for n, x in enumerate(range(10, width, 96)):
            y = horizon + 18 + 34 * (n % 3)
            draw.arc((x, y - 14, x + 56, y + 8), 20, 160, "#ffffff99", 4)


@cache
def _sprite(name: str, color: str, pattern: str, size: tuple[int, int]) -> Image.Image:
    return _drawing(name, color, pattern).resize(size, Image.Resampling.BOX)


@cache
def _drawing(name: str, color: str, pattern: str) -> Image.Image:
    icon, fills = ICONS[name], {"body": COLORS[color], "ink": ICONS[name].ink, "glass": GLASS}
    image = Image.new("RGBA", (icon.width * _OVERSAMPLING, icon.height * _OVERSAMPLING))
    for part in icon.parts:
        _draw_part(ImageDraw.Draw(image), part, fills[part.paint], icon.ink)
    if pattern == "plain":
        return image
    pixels = np.array(image)
    y, x = np.indices(pixels.shape[:2]) // _OVERSAMPLING
    on_body = (pixels[..., :3] == ImageColor.getrgb(fills["body"])).all(axis=2)
    pixels[on_body & ((x + y) % 24 < 8), :3] = ImageColor.getrgb(STRIPE)
    return Image.fromarray(pixels)


def _draw_part(draw: ImageDraw.ImageDraw, part: Stroke, fill: str, ink: str) -> None:
    points, width = [value * _OVERSAMPLING for value in part.points], _OUTLINE * _OVERSAMPLING
    if part.shape == "polygon":
        draw.polygon(points, fill)
        draw.line(points + points[:4], ink, width, joint="curve")
    elif part.shape == "ellipse":
        draw.ellipse(points, fill, ink, width)
    elif part.shape == "rounded":
        # An outline wider than half of a thin part would spill over its edge.
        draw.rounded_rectangle(points, 1.5 * width, fill, ink, 0 if part.paint == "ink" else width)
    elif part.shape == "dome":
        draw.chord(points, 180, 360, fill, ink, width)
    else:
        draw.arc(points, 0, 180, fill, width + 2 * _OVERSAMPLING)
