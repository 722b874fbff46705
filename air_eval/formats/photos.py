"""Folders of photos, each named after its image id."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from air_eval.errors import AirError, log
from air_eval.formats.files import PathLike, list_folder, reading

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")


def list_photos(folder: PathLike) -> dict[str, Path]:
    """The photos in a folder, by their names without the ending. Subfolders are not searched."""
    folder = Path(folder)
    with reading(folder, "a folder of photos"):
        names = list_folder(folder)
    photos: dict[str, Path] = {}
    for path in (folder / name for name in names if name.lower().endswith(PHOTO_SUFFIXES)):
        if photos.setdefault(path.stem, path) != path:
            raise AirError(f"{folder}: {photos[path.stem].name} and {path.name} share an id. Remove one.")
    if not photos:
        raise AirError(f"{folder}: it holds no photos (.jpg, .png, ...). Name the folder that they lie in.")
    if others := len(names) - len(photos):
        log.warning(f"{folder}: passed over {others:,} files or subfolders that are not photos.")
    return photos


def read_photo(path: PathLike) -> Image.Image:
    """The pixels as stored, in RGB. EXIF rotation is not applied, as the data sets' boxes ignore it."""
    with open_photo(path) as image:
        return image.convert("RGB")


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
