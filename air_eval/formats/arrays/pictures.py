"""A map saved as a grey picture."""

import io

import numpy as np
from PIL import ImageOps, JpegImagePlugin, PngImagePlugin

from air_eval.errors import AirError
from air_eval.formats.arrays.base import check_size
from air_eval.formats.arrays.png_pixels import Header, regular_pixels, require_all_rows

_JPEG_TINT = 4
"""How many levels the channels of a grey picture may differ by after compression."""
_COLOURED = (
    "is a colour picture, such as a colour-mapped heat map: its channels are not attention. "
    "Save the map itself, in grey."
)


def decoded_size(path: str) -> int:
    """In bytes, from the header. A damaged one is left for the decoder to refuse."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
        if path[-4:].lower() == ".png":
            width, height, depth, colour, _ = Header.of(file.read(29))
            return width * height * max(depth // 8, 1) * (4 if colour else 1)
        try:
            image = JpegImagePlugin.JpegImageFile(io.BufferedReader(file))
        except SyntaxError:
            return 0
        return image.width * image.height


def decode_jpeg(content: bytes) -> np.ndarray:
    """The grey levels, placed as a viewer shows them."""
    stored = JpegImagePlugin.JpegImageFile(io.BytesIO(content))
    check_size(stored.size)
    image = ImageOps.exif_transpose(stored)
    if image.mode != "L" and np.ptp(np.asarray(image.convert("RGB")), axis=2).max() > _JPEG_TINT:
        raise AirError(_COLOURED)
    return np.asarray(image.convert("L"))


def decode_png(content: bytes) -> np.ndarray:
    """The grey levels, whatever the bit depth and however many channels repeat them."""
    if (channels := regular_pixels(content)) is None:
        channels = _any_pixels(content)
    grey = channels[:, :, 0]
    if channels.shape[2] > 2 and ((channels[:, :, 1] != grey).any() or (channels[:, :, 2] != grey).any()):
        raise AirError(_COLOURED)
    if channels.shape[2] in (2, 4) and not np.ptp(grey) and np.ptp(channels[:, :, -1]):
        raise AirError("varies only in its alpha channel. Save the map itself, in grey.")
    return grey


def _any_pixels(content: bytes) -> np.ndarray:
    image = _open(content)
    check_size(image.size)
    require_all_rows(content)
    if image.mode in ("L", "I;16", "I", "1"):
        return np.asarray(image)[:, :, None]
    stored_as = str(image.tile[0][3])
    if stored_as == "LA;16B":
        return np.asarray(_open(content, "RGBA")).view(">u2")
    if stored_as.endswith(";16B"):
        # Pillow keeps the high byte of deep colour; read the other way round, it keeps the low one.
        low = np.asarray(_open(content, stored_as.replace("16B", "16L")))
        return np.asarray(image).astype(np.uint16) << 8 | low
    return np.asarray(image.convert("RGBA") if image.mode == "P" else image)


def _open(content: bytes, unpack_as: str | None = None) -> PngImagePlugin.PngImageFile:
    try:
        image = PngImagePlugin.PngImageFile(io.BytesIO(content))
    except SyntaxError as error:
        raise ValueError(str(error)) from error
    if unpack_as:
        image.tile = [image.tile[0]._replace(args=unpack_as)]
    return image
