"""A picture of a mask, as painting and labelling tools save one."""

import os
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from air_eval.errors import AirError
from air_eval.formats.photos import open_photo

_JPEG_NOISE = 0.04


def read_mask(source: Any) -> np.ndarray:
    """The bright pixels of a file, an image or an array, or the opaque ones if some are transparent."""
    if isinstance(source, str | os.PathLike):
        with open_photo(source) as image:
            return _inside(_levels(ImageOps.exif_transpose(image)), is_lossy=image.format in ("JPEG", "WEBP"))
    levels = _levels(source) if isinstance(source, Image.Image) else np.squeeze(np.asarray(source))
    if levels.ndim != 2 or levels.dtype.kind not in "buif" or not (levels >= 0).all():
        raise AirError("a mask must be a picture's path, an image, or a 2-D array with no negative value.")
    return _inside(levels, is_lossy=False)


def _levels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    pixels = np.asarray(image.convert("RGBA"))
    return pixels[..., 3] if pixels[..., 3].min() < 255 else pixels[..., :3].max(axis=2)


def _inside(levels: np.ndarray, *, is_lossy: bool) -> np.ndarray:
    """Soft edges and JPEG's noise are cut at half height. A map of labels or of probabilities is refused."""
    top = float(levels.max())
    inside, between = levels > top / 2, (levels > 0) & (levels < top)
    if not between.any():
        return inside
    from scipy.ndimage import maximum_filter, minimum_filter

    # JPEG's noise fills the blocks that an edge passes, and may brighten its highest point.
    reach, noise, top = (33, _JPEG_NOISE * top, np.median(levels[inside])) if is_lossy else (7, 0, top)
    is_near_edge = maximum_filter(inside, reach) != minimum_filter(inside, reach)
    is_level = maximum_filter(levels, 5) == minimum_filter(levels, 5)
    between = (levels > noise) & (levels < top - noise)
    if between.mean() > 0.5 or (between & (~is_near_edge | is_level)).any():
        raise AirError(
            "the mask has more levels than inside and outside, as a map of labels or of probabilities has. "
            "Save each region as a picture of its own, white on black."
        )
    return inside
