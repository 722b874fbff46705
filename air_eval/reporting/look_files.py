"""Where a look's figure and page go."""

import os
from itertools import count
from pathlib import Path

from air_eval.errors import AirError
from air_eval.formats.files import PathLike, require_free
from air_eval.reporting.escape import file_stem

_FIGURES = (".png", ".jpg", ".pdf", ".svg")


def look_paths(out: PathLike, photo: Path | None, question: str | None, replace: bool) -> tuple[Path, Path]:
    """The figure's path and the page's, if both may be written.

    In a folder they are named after the photo and the question, with a number if that name is taken.
    """
    out = Path(out)
    if out.is_dir():
        name = file_stem(f"{photo.stem[:30] if photo else 'photo'} {question or 'description'}").lower()
        for number in count(1):
            stem = name if number == 1 else f"{name}-{number}"
            paths = out / f"{stem}.png", out / f"{stem}.html"
            if replace or not any(map(os.path.lexists, paths)):
                break
    elif out.suffix.lower() in _FIGURES:
        paths = out, out.with_suffix(".html")
    elif out.suffix.lower() == ".html":
        paths = out.with_suffix(".png"), out
    else:
        raise AirError(
            f"{out}: `out=` must end in {', '.join(_FIGURES)} or .html, or be a folder that exists."
        )
    for path in paths:
        if photo and path.exists() and photo.exists() and path.samefile(photo):
            raise AirError(f"{path}: is the photo itself, which is never overwritten. Give another `out=`.")
        require_free(path, replace)
    folder = next(parent for parent in paths[0].absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise AirError(f"{folder}: is no folder that can be written to. Give another `out=`.")
    return paths
