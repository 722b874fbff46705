"""A picture of a mask, as painting and labelling tools save one."""

import os
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from air_eval.errors import AirError
from air_eval.formats.photos import open_photo

_JPEG_NOISE = 0.04
_MEND = "Save each region as a picture of its own, white on black."


def read_mask(source: Any) -> np.ndarray:
    """The bright pixels of a file, an image or an array; or the opaque ones of a layer painted in black."""
    if isinstance(source, str | os.PathLike):
        with open_photo(source) as image:
            return _of_picture(ImageOps.exif_transpose(image), is_lossy=image.format in ("JPEG", "WEBP"))
    if isinstance(source, Image.Image):
        return _of_picture(source, is_lossy=False)
    try:
        levels = np.squeeze(np.asarray(source))
    except ValueError:
        levels = np.zeros(0)
    if levels.ndim != 2 or levels.dtype.kind not in "buif" or not (levels >= 0).all():
        raise AirError("a mask must be a picture's path, an image, or a 2-D array with no negative value.")
    return _inside(levels, is_lossy=False)


def _of_picture(image: Image.Image, *, is_lossy: bool) -> np.ndarray:
    if image.mode.startswith(("I", "F")) or image.mode == "L":
        return _inside(np.asarray(image), is_lossy=is_lossy)
    pixels = np.asarray(image.convert("RGBA"))
    colours, alpha = pixels[..., :3], pixels[..., 3]
    brightness = colours.max(axis=2)
    levels = brightness * alpha.astype(np.uint16)
    if not levels.any() and alpha.min() < 255:
        return _inside(alpha, is_lossy=is_lossy)
    is_lit = levels > levels.max() / 4
    hues = colours[is_lit] / brightness[is_lit, None]
    # JPEG smears colours along an edge.
    if len(hues) and (np.abs(hues - np.median(hues, axis=0)).max(axis=1) > 0.2).mean() > 0.1 * is_lossy:
        raise AirError(f"the mask has more than one colour beside black. {_MEND}")
    return _inside(levels, is_lossy=is_lossy)


def _inside(levels: np.ndarray, *, is_lossy: bool) -> np.ndarray:
    """Soft edges and JPEG's noise are cut at half height. A map of labels or of probabilities is refused."""
    top = float(levels.max())
    inside, between = levels > top / 2, (levels > 0) & (levels < top)
    if inside.all() and top % 1:
        raise AirError(f"the mask is above half of {top:g} everywhere, as probabilities may be. {_MEND}")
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
            + _MEND
        )
    return inside
