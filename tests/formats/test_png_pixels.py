"""The quick way to a PNG's pixels against Pillow, on sound, odd and damaged files."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL.PngImagePlugin import PngImageFile

from air_eval.errors import AirError
from air_eval.formats.arrays import png_pixels
from air_eval.formats.arrays.pictures import decode_png

CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(rng, colour, *, rows=bytes, packed=bytes, before=b"", after=b"", interlace=0):
    """Random rows with all five filters, in two chunks whose own checksums are right."""
    width, height = rng.integers(1, 40, 2).tolist()
    filtered = rng.integers(0, rng.choice([3, 256]), (height, 1 + width * CHANNELS[colour]), np.uint8)
    filtered[:, 0] = rng.integers(0, 5, height)
    data = packed(zlib.compress(rows(filtered.tobytes())))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, colour, 0, 0, interlace))
    middle = chunk(b"IDAT", data[:5]) + chunk(b"IDAT", data[5:])
    return b"\x89PNG\r\n\x1a\n" + header + before + middle + after + chunk(b"IEND")


def assert_as_pillow(content):
    """Pillow's pixels, or none."""
    try:
        quick = png_pixels.regular_pixels(content)
    except AirError:  # too large
        return
    if quick is not None:
        np.testing.assert_array_equal(quick, np.atleast_3d(PngImageFile(io.BytesIO(content))), strict=True)


ODD = {
    "bytes after the rows": {"packed": lambda data: data + b"more"},
    "too many rows": {"rows": lambda rows: rows * 2},
    "an unknown filter": {"rows": lambda rows: b"\7" + rows[1:]},
    "gamma and transparency": {"before": chunk(b"gAMA", b"\0\0\xb1\x8f") + chunk(b"tRNS", bytes(6))},
    "a note at the end": {"after": chunk(b"tEXt", b"note\0text")},
    "interlaced": {"interlace": 1, "rows": lambda rows: bytes(3 * len(rows))},
}


@pytest.mark.parametrize("colour", [0, 2, 6])
def test_a_regular_picture_is_not_left_to_pillow(colour):
    content = png(np.random.default_rng(0), colour)
    expected = np.atleast_3d(PngImageFile(io.BytesIO(content)))
    np.testing.assert_array_equal(png_pixels.regular_pixels(content), expected)


@pytest.mark.parametrize("oddity", [{}, *ODD.values()], ids=["regular", *ODD])
def test_an_odd_picture_reads_as_with_pillow_or_is_left_to_it(oddity):
    rng = np.random.default_rng(1)
    for colour in [*CHANNELS] * 10:
        assert_as_pillow(png(rng, colour, **oddity))


@pytest.mark.parametrize(
    "depth, colour, interlace, size",
    # The bytes of 5×3 pixels, with one more for each row of each pass.
    [(8, 0, 0, 18), (1, 0, 0, 6), (16, 0, 0, 33), (16, 2, 0, 93), (8, 4, 0, 33), (8, 0, 1, 22)],
)
def test_missing_rows_are_not_scored_as_black(depth, colour, interlace, size):
    def of(length):
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", 5, 3, depth, colour, 0, 0, interlace))
        return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(length))) + chunk(b"IEND")

    assert decode_png(of(size)).shape == (3, 5)
    for length in range(size):
        with pytest.raises(ValueError, match="before its last row"):
            decode_png(of(length))


def test_a_damaged_picture_reads_as_with_pillow_or_is_left_to_it():
    rng = np.random.default_rng(2)

    def damaged(data):
        place = rng.integers(len(data))
        return data[:place] + (bytes([rng.integers(256)]) + data[place + 1 :]) * (rng.random() < 0.8)

    for colour in [*CHANNELS] * 100:
        assert_as_pillow(damaged(png(rng, colour)))
