import numpy as np
import pytest
from PIL import Image

from air_eval.errors import AirError
from air_eval.formats.shown_photo import shown_photo

UPRIGHT = np.kron(np.random.default_rng(0).integers(0, 256, (2, 3, 3)), np.ones((16, 16, 1))).astype(np.uint8)
GREY = UPRIGHT[..., 0]
# How a camera stores the upright picture under each value of EXIF's orientation tag.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


def assert_shows(photo, expected, tolerance=0):
    shown = shown_photo(photo)
    assert (shown.mode, shown.info, shown.size) == ("RGB", {}, (48, 32))
    assert np.abs(np.asarray(shown, int) - np.atleast_3d(expected)).mean() <= tolerance


@pytest.mark.parametrize("ending", ["jpg", "png", "tiff", "webp"])
def test_a_photo_is_turned_as_its_tag_says(ending, tmp_path):
    for orientation, pixels in STORED.items():
        exif, path = Image.Exif(), tmp_path / f"{orientation}.{ending}"
        exif[274] = orientation
        Image.fromarray(pixels).save(path, exif=exif)
        assert_shows(path, UPRIGHT, 6)
        with Image.open(path) as image:
            assert_shows(image, UPRIGHT, 6)


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), GREY),
        ("big-endian.tiff", Image.fromarray((GREY.astype(int) * 257).astype(">u2")), GREY),
        ("deep.pgm", Image.fromarray(GREY.astype(np.uint16) * 257), GREY),
        ("float.tiff", Image.fromarray((GREY / 255).astype(np.float32)), GREY),
        ("print.jpg", Image.fromarray(UPRIGHT).convert("CMYK"), UPRIGHT),
        ("palette.gif", Image.fromarray(UPRIGHT), UPRIGHT),
        ("grey.bmp", Image.fromarray(GREY), GREY),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_pixel_keeps_its_colour(name, image, expected, tmp_path):
    image.save(tmp_path / name)
    assert_shows(tmp_path / name, expected, name.endswith("jpg"))


def test_what_is_transparent_is_white(tmp_path):
    alpha = np.where(np.arange(48) < 16, 0, 255).astype(np.uint8) * np.ones((32, 1), np.uint8)
    pixels, expected = np.dstack([UPRIGHT, alpha]), np.where(alpha[..., None], UPRIGHT, 255)
    assert_shows(pixels, expected)
    for name in ("a.png", "a.gif"):
        Image.fromarray(pixels).save(tmp_path / name)
        assert_shows(str(tmp_path / name), expected)


def test_arrays_of_any_usual_form():
    for pixels in (UPRIGHT, UPRIGHT / 255, UPRIGHT * 1.0, UPRIGHT.astype(int), UPRIGHT.transpose(2, 0, 1)):
        assert_shows(pixels, UPRIGHT)
    for pixels in (GREY, GREY[..., None], GREY[None], GREY.astype(np.uint16) * 257):
        assert_shows(pixels, GREY)
    assert_shows(GREY > 99, (GREY > 99) * 255)
    assert_shows(np.where(GREY > 99, 1.03, -0.03), (GREY > 99) * 255)


def test_the_callers_image_is_left_alone():
    image = Image.fromarray(UPRIGHT)
    image.info["comment"] = b"mine"
    assert_shows(image, UPRIGHT)
    assert image.info == {"comment": b"mine"}


@pytest.mark.parametrize(
    ("photo", "said"),
    [
        ((UPRIGHT / 255 - 0.45) / 0.22, "before any normalisation"),
        (UPRIGHT / 100, "before any normalisation"),
        (np.full((9, 9), np.nan), "from nan"),
        (UPRIGHT[None], r"\(1, 32, 48, 3\)"),
        (UPRIGHT[..., :2], r"\(32, 48, 2\)"),
        (UPRIGHT[:0], "shape"),
        (None, "not NoneType"),
        (b"\xff\xd8", "not bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_photo_is_refused(photo, said):
    with pytest.raises(AirError, match=said):
        shown_photo(photo)


@pytest.mark.filterwarnings("error")
def test_a_large_photo_is_read_quietly_and_a_vast_one_refused(tmp_path, monkeypatch):
    Image.fromarray(UPRIGHT).save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    assert_shows(tmp_path / "a.png", UPRIGHT)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 500)
    with pytest.raises(AirError, match=r"a\.png: is over the limit"):
        shown_photo(tmp_path / "a.png")
