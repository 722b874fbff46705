import numpy as np
import pytest
from PIL import Image

from air_eval import AirError
from air_eval.formats.photos import read_photo

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_an_ordinary_jpeg_has_pillows_pixels(tmp_path, mode):
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / "a.jpg")
    with Image.open(tmp_path / "a.jpg") as image:
        assert read_photo(tmp_path / "a.jpg").tobytes() == image.convert("RGB").tobytes()


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_deep_greys_keep_their_levels(tmp_path, name):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / name)
    np.testing.assert_array_equal(read_photo(tmp_path / name), PIXELS[..., [0, 0, 0]])


def test_transparent_pixels_lie_on_white(tmp_path):
    alpha = np.repeat([0, 128, 255], 3).astype(np.uint8) * np.ones((6, 1), np.uint8)
    Image.fromarray(np.dstack([PIXELS, alpha])).save(tmp_path / "a.png")
    share = alpha[..., None] / 255
    np.testing.assert_allclose(read_photo(tmp_path / "a.png"), PIXELS * share + 255 * (1 - share), atol=1)


def test_floats_that_are_no_brightness_name_their_file(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.float32) - 128).save(tmp_path / "a.tif")
    with pytest.raises(AirError, match=r"a\.tif.*0–255"):
        read_photo(tmp_path / "a.tif")
