"""The pixels of a regular 8-bit PNG faster than by Pillow, most of whose time goes into undoing the filters.

kornia does that faster, but it does not test the checksum of the compressed data. So zlib-ng unpacks and
tests them, and kornia is handed the same picture without compression.
"""

import struct
import threading
from itertools import chain

import numpy as np
from kornia_rs import io as kornia
from PIL.PngImagePlugin import PngImageFile
from zlib_ng import zlib_ng

_MODES = {"L": (0, "mono"), "RGB": (2, "rgb"), "RGBA": (6, "rgba")}
"""PNG's number and kornia's name for each of Pillow's."""
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_FILTERS = bytes(range(5))


def pixels(image: PngImageFile, content: bytes) -> np.ndarray:
    """`np.asarray(image)` for the picture that was opened from `content`. Pillow judges all that is odd."""
    # kornia holds Python's lock, so where the workers are threads it would leave all cores but one idle.
    is_on_a_thread = threading.current_thread() is not threading.main_thread()
    if is_on_a_thread or (rows := _filtered_rows(image, content)) is None:
        return np.asarray(image)
    colour, mode = _MODES[image.mode]
    header = struct.pack(">IIBB3x", *image.size, 8, colour)
    chunks = _chunk(b"IHDR", header), _chunk(b"IDAT", zlib_ng.compress(rows, 0)), _chunk(b"IEND", b"")
    stored = b"".join(chain([_SIGNATURE], *chunks))
    channels = kornia.decode_image_png_u8(stored, image.size[::-1], mode)
    return channels[:, :, 0] if image.mode == "L" else channels


def _filtered_rows(image: PngImageFile, content: bytes) -> bytes | None:
    """The unpacked data, if they are sound, fill the picture exactly, and are the last in the file."""
    if len(image.tile) != 1 or image.tile[0].args not in _MODES or {"interlace", "bbox"} & image.info.keys():
        return None
    place, parts = image.tile[0].offset - 8, []
    while content[place + 4 : place + 8] == b"IDAT":
        end = place + 8 + int.from_bytes(content[place : place + 4])
        parts.append(content[place + 8 : end])
        place = end + 4
    if content[place : place + 8] != b"\0\0\0\0IEND":
        return None
    stride, stream = 1 + image.width * len(image.mode), zlib_ng.decompressobj()
    try:
        rows = stream.decompress(b"".join(parts), stride * image.height + 1)
    except zlib_ng.error:  # type: ignore[misc]
        return None
    is_sound = stream.eof and len(rows) == stride * image.height and not rows[::stride].strip(_FILTERS)
    return rows if is_sound else None


def _chunk(kind: bytes, data: bytes) -> list[bytes]:
    return [len(data).to_bytes(4), kind, data, zlib_ng.crc32(data, zlib_ng.crc32(kind)).to_bytes(4)]
