"""What Pillow lacks for PNGs: speed on regular 8-bit files, and a check that no rows are missing."""

import struct
import threading
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from kornia_rs import io as kornia
from zlib_ng import zlib_ng

from air_eval.formats.arrays.base import check_size

_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
_KORNIA_MODES = {0: "mono", 2: "rgb", 6: "rgba"}
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
"""Where each pass over an interlaced picture starts, and its steps."""


class Header(NamedTuple):
    width: int
    height: int
    depth: int
    colour: int
    is_interlaced: bool

    @classmethod
    def of(cls, content: bytes) -> "Header":
        """All zeros for a file that does not begin as a PNG must."""
        start = content[:29] if content[12:16] == b"IHDR" else b""
        return cls(*struct.unpack(">16xIIBB2x?", start.ljust(29, b"\0")))


def regular_pixels(content: bytes) -> np.ndarray | None:
    """(H, W, channels) of a sound 8-bit file, in half of Pillow's time. Pillow judges all others."""
    header = Header.of(content)
    # kornia holds Python's lock, so where the workers are threads it would leave all cores but one idle.
    is_alone = threading.current_thread() is threading.main_thread()
    if header.depth == 8 and header.colour in _KORNIA_MODES and is_alone:
        check_size((header.width, header.height))
        with suppress(Exception):  # kornia has no class of error
            return kornia.decode_image_png_u8(content, header[1::-1], _KORNIA_MODES[header.colour])
    return None


def require_all_rows(content: bytes) -> None:
    """Pillow would leave black the rows that sound data do not reach."""
    width, height, depth, colour, is_interlaced = Header.of(content)
    passes = _ADAM7 if is_interlaced else ((0, 0, 1, 1),)
    sides = [(len(range(x, width, dx)), len(range(y, height, dy))) for x, y, dx, dy in passes]
    size = sum(rows * (1 + -(-cells * depth * _CHANNELS[colour] // 8)) for cells, rows in sides if cells)
    place, parts, stream = 8, [], zlib_ng.decompressobj()
    while place < len(content):
        end = place + 8 + int.from_bytes(content[place : place + 4])
        parts += [content[place + 8 : end]] if content[place + 4 : place + 8] == b"IDAT" else []
        place = end + 4
    with suppress(zlib_ng.error):  # type: ignore[arg-type]
        if len(stream.decompress(b"".join(parts), size + 1)) < size and stream.eof:
            raise ValueError("its data end before its last row")
