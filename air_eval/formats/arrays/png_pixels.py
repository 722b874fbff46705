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
_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
"""Where each pass over an interlaced picture starts, and its steps."""
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_FILTERS = bytes(range(5))


def filtered_rows(image: PngImageFile, content: bytes) -> bytes | None:
    """The unpacked data, if they are sound, fill the picture exactly, and are the last in the file.

    Data that end early are refused, as Pillow would leave the missing rows black without a word.
    """
    if len(image.tile) != 1 or "bbox" in image.info or content[12:16] != b"IHDR":
        return None
    place, parts = image.tile[0].offset - 8, []
    while content[place + 4 : place + 8] == b"IDAT":
        end = place + 8 + int.from_bytes(content[place : place + 4])
        parts.append(content[place + 8 : end])
        place = end + 4
    depth, colour, interlaced = struct.unpack_from("BB2x?", content, 24)
    passes = _ADAM7 if interlaced else ((0, 0, 1, 1),)
    sides = [(len(range(x, image.width, dx)), len(range(y, image.height, dy))) for x, y, dx, dy in passes]
    size = sum(rows * (1 + -(-cells * depth * _CHANNELS[colour] // 8)) for cells, rows in sides if cells)
    stream = zlib_ng.decompressobj()
    try:
        rows = stream.decompress(b"".join(parts), size + 1)
    except zlib_ng.error:  # type: ignore[misc]
        return None
    if stream.eof and len(rows) < size:
        raise ValueError("its data end before its last row")
    is_last = content[place : place + 8] == b"\0\0\0\0IEND"
    return rows if stream.eof and len(rows) == size and is_last and not interlaced else None


def pixels(image: PngImageFile, rows: bytes | None) -> np.ndarray:
    """`np.asarray(image)`, given its `filtered_rows`. Pillow judges all that is odd."""
    # kornia holds Python's lock, so where the workers are threads it would leave all cores but one idle.
    if not rows or image.tile[0].args not in _MODES or threading.current_thread() != threading.main_thread():
        return np.asarray(image)
    if rows[:: len(rows) // image.height].strip(_FILTERS):
        return np.asarray(image)
    colour, mode = _MODES[image.mode]
    header = struct.pack(">IIBB3x", *image.size, 8, colour)
    chunks = _chunk(b"IHDR", header), _chunk(b"IDAT", zlib_ng.compress(rows, 0)), _chunk(b"IEND", b"")
    stored = b"".join(chain([_SIGNATURE], *chunks))
    channels = kornia.decode_image_png_u8(stored, image.size[::-1], mode)
    return channels[:, :, 0] if image.mode == "L" else channels


def _chunk(kind: bytes, data: bytes) -> list[bytes]:
    return [len(data).to_bytes(4), kind, data, zlib_ng.crc32(data, zlib_ng.crc32(kind)).to_bytes(4)]
