"""One photo, from a file or from memory, in the eight-bit colours and the position that a viewer shows."""

import os
import warnings

import numpy as np
from PIL import Image, ImageOps

from air_eval.formats.files import PathLike
from air_eval.formats.photos import read_photo
from air_eval.formats.rgb import in_rgb, picture_of

PhotoLike = PathLike | Image.Image | np.ndarray


def shown_photo(photo: PhotoLike) -> Image.Image:
    """A new RGB image that holds pixels and no metadata."""
    if isinstance(photo, str | os.PathLike):
        # Telephones take photos that Pillow warns of. It still refuses those of twice the size.
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            shown = read_photo(photo, turn=True)
    else:
        shown = in_rgb(
            ImageOps.exif_transpose(photo) if isinstance(photo, Image.Image) else picture_of(photo)
        )
    shown.info.clear()
    return shown
