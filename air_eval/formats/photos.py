"""Finding and opening photos."""

import math
import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from PIL import ExifTags, Image, ImageOps

from air_eval.errors import AirError
from air_eval.formats.files import PathLike, is_stray, reading
from air_eval.formats.rgb import in_rgb

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")


class Photos:
    """The photos in a folder and its subfolders. With `turn`, each is turned as its EXIF tag says."""

    def __init__(self, folder: PathLike, *, turn: bool = True) -> None:
        self.folder, self.turn = Path(folder).absolute(), turn

    def find(self, name: str, *, search: bool = True) -> Path | None:
        """The one photo whose path ends in `name`, which may lack its ending. Without `search`, only the
        folder itself is taken for the start of that path."""
        name = name.replace("\\", "/")
        has_ending = name.lower().endswith(PHOTO_SUFFIXES)
        if has_ending and os.path.isfile(self.folder / name):  # noqa: PTH113 (it takes any name)
            return self.folder / name
        tail = "/" + posixpath.normpath(name)
        candidates = self._by_stem.get(without_ending(name).rpartition("/")[2], []) if search else []
        found = [path for path in candidates if (path if has_ending else without_ending(path)).endswith(tail)]
        on_top = [path for path in found if without_ending(path) == self.folder.as_posix() + tail]
        if len(found := on_top or found) > 1:
            raise AirError(
                f"{found[0]} and {found[1]} could both be the photo {name!r}. Remove one, or say which."
            )
        return Path(found[0]) if found else None

    def require_some(self) -> None:
        if not self._by_stem:
            raise AirError(
                f"{self.folder}: it holds no photos (.jpg, .png, …). Name the folder that they lie in."
            )

    def paths(self) -> list[Path]:
        return sorted(Path(path) for paths in self._by_stem.values() for path in paths)

    def size(self, path: Path, scene: tuple[int, int] | None = None) -> tuple[int, int]:
        """Width and height. `scene` is the size that the photo's regions refer to, if that is known."""
        shown, stored = self.sizes(path)
        return shown if self.turns(path, scene) else stored

    def turns(self, path: Path, scene: tuple[int, int] | None) -> bool:
        """Even where tags are ignored, regions that fit only the turned photo were drawn on that."""
        if self.turn or scene is None:
            return self.turn
        shown, stored = self.sizes(path)
        return have_one_shape(scene, shown) and not have_one_shape(scene, stored)

    @staticmethod
    def sizes(path: Path) -> tuple[tuple[int, int], tuple[int, int]]:
        """As a viewer shows it, and as stored."""
        with open_photo(path) as image:
            return image.size[::-1] if _orientation(image) in (5, 6, 7, 8) else image.size, image.size

    def require_upright(self, path: Path, size: tuple[int, int]) -> None:
        """Refuse a size that fits the photo only if one of the two is laid on its side."""
        shown, stored = self.sizes(path)
        own = shown if self.turn else stored
        if have_one_shape(size, own) or not have_one_shape(size, own[::-1]):
            return
        mend = "Swap `width` and `height`."
        if own != stored:
            mend = (
                "Its EXIF tag turns it. Give regions as a viewer shows it, or "
                '`"conventions": {"turn_photos": false}`.'
            )
        raise AirError(
            f"the regions are on {size[0]}×{size[1]} pixels, but {path} is {own[0]}×{own[1]}.\n{mend}"
        )

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        seen = set()
        for folder, folders, names in os.walk(self.folder, followlinks=True):
            is_new = (real := os.path.realpath(folder)) not in seen
            seen.add(real)
            folders[:] = sorted(name for name in folders if is_new and not is_stray(name))
            start = Path(folder).as_posix()
            for name in sorted(names) if is_new else ():
                if name.lower().endswith(PHOTO_SUFFIXES) and not is_stray(name):
                    found.setdefault(without_ending(name), []).append(f"{start}/{name}")
        return found


def without_ending(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(PHOTO_SUFFIXES) else name


def have_one_shape(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Whether two sizes are of one picture at two scales."""
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=0.03)


def has_turn(path: Path) -> bool:
    """Whether a viewer shows it otherwise than as stored."""
    with open_photo(path) as image:
        return _orientation(image) in range(2, 9)


def _orientation(image: Image.Image) -> int:
    # A PNG's own method would decode it, to look for a tag behind the pixels that viewers ignore.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def read_photo(path: PathLike, *, turn: bool = False) -> Image.Image:
    """A viewer's colours in RGB, placed as stored, as most data sets' boxes are, or turned as it does."""
    with open_photo(path) as image:
        shown = ImageOps.exif_transpose(image) if turn and _orientation(image) != 1 else image
        return in_rgb(shown)


@contextmanager
def open_photo(path: PathLike) -> Iterator[Image.Image]:
    """A photo of which only the header is read so far."""
    with reading(path, "a photo"):
        try:
            with Image.open(path) as image:
                yield image
        except Image.DecompressionBombError as error:
            limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
            raise AirError(f"is over the limit of {limit:,} pixels. Scale it down.") from error
