"""Any picture or array of pixels in the eight-bit colours that a viewer shows."""

from typing import Any

import numpy as np
from PIL import Image

from air_eval.errors import AirError

_CHANNELS = (1, 3, 4)


def in_rgb(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys to white, and uncovers what transparent pixels hide."""
    if image.mode.startswith(("I", "F")):
        image = picture_of(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def picture_of(photo: Any) -> Image.Image:
    pixels = np.atleast_3d(given := np.asarray(photo))
    if pixels.shape[-1] not in _CHANNELS and given.ndim == 3:
        pixels = np.moveaxis(pixels, 0, -1)
    if given.dtype.kind not in "buif":
        raise AirError(f"A photo is a path, a PIL image or an array of numbers, not {type(photo).__name__}.")
    if given.ndim not in (2, 3) or pixels.shape[-1] not in _CHANNELS or not given.size:
        raise AirError(f"The photo has the shape {given.shape}. Give (height, width), or 3 or 4 channels.")
    if pixels.dtype != np.uint8:
        pixels = np.rint(pixels.astype(np.float32) * (255 / _white(pixels))).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def _white(pixels: np.ndarray) -> int:
    kind, low, high = pixels.dtype.kind, float(pixels.min()), float(pixels.max())
    if kind in "iu" and low >= 0 and high <= 65535:
        return 65535 if high > 255 or (kind, pixels.itemsize) == ("u", 2) else 255
    # Resizing leaves floats a little beyond their range.
    white = 1 if high < 10 else 255
    if kind in "bf" and low >= -0.1 * white and high <= 1.1 * white:
        return white
    raise AirError(
        f"The photo's values run from {low:g} to {high:g}. Give 0–1 or 0–255, before any normalisation."
    )
