"""The page of `air look`, in which pointing at a word shows its map: as a file, and in a notebook."""

import base64
import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from air_eval.reporting.look_view import LookView
from air_eval.reporting.overlay import HEAT_OPACITY, REGION_COLOUR, TINY_PHOTO, fit, heat_levels, heat_palette
from air_eval.reporting.single_file import data_url, jpeg_url, render_template
from air_eval.reporting.style import number
from air_eval.text.passage import Passage

PHOTO_SIDE = 1000
MOST_CELLS = 600_000
"""In all maps together, which bounds the page's size. Finer maps are averaged down."""


def look_page(view: LookView, still: bytes) -> str:
    """A whole document. `still` is the figure as a JPEG, which stands in where scripts are off."""
    title = view.question.text if view.question else "What the model sees"
    return render_template("look-page.html", title=title, **_values(view, still))


def look_fragment(view: LookView, still: bytes) -> str:
    """The same for a notebook's cell. Its styles and names do not leave its own shadow tree."""
    return render_template("look-embed.html", **_values(view, still))


def _values(view: LookView, still: bytes) -> dict[str, Any]:
    levels = _levels([one.grid for one in view.maps])
    card = render_template(
        "look-card.html",
        view=view,
        pieces={part: list(_pieces(passage)) for part, passage in view.passages.items()},
        photo=jpeg_url(view.photo.resize(fit(view.size, min(PHOTO_SIDE, max(view.size)))), 82),
        is_tiny=max(view.size) <= TINY_PHOTO,
        averaged_to=levels.shape[1:] if levels.shape[1:] != view.whole.shape else None,
        look={"opacity": HEAT_OPACITY, "region": REGION_COLOUR},
        number=number,
    )
    data = {
        "card": card,
        "shape": levels.shape[1:],
        "levels": base64.b64encode(levels.tobytes()).decode(),
        "palette": base64.b64encode(heat_palette().tobytes()).decode(),
        "onImage": [None if one.on_image is None else f"{one.on_image:.0%}" for one in view.maps],
        "scores": [
            ["–" if math.isnan(score) else number(score) for score in one.scores] for one in view.maps
        ],
    }
    return {
        "data": data,
        "key": hashlib.sha256(repr(data).encode()).hexdigest()[:16],
        "still": data_url(still, "image/jpeg"),
        "said": " ".join(f"{view.headings[part]}: {one.text}" for part, one in view.passages.items()),
    }


def _levels(grids: list[np.ndarray]) -> np.ndarray:
    rows, columns = grids[0].shape
    if (scale := math.sqrt(MOST_CELLS / (len(grids) * rows * columns))) < 1:
        size = max(int(columns * scale), 1), max(int(rows * scale), 1)
        pictures = (Image.fromarray(grid.astype(np.float32)) for grid in grids)
        grids = [np.asarray(picture.resize(size, Image.Resampling.BOX)) for picture in pictures]
    return np.stack([heat_levels(grid) for grid in grids])


def _pieces(passage: Passage) -> Iterator[tuple[str, str]]:
    """The text as pairs of what lies before a word, and the word. The last pair has no word."""
    done = len(passage.text) - len(passage.text.lstrip())
    for start, end in passage.spans.tolist():
        yield passage.text[done:start], passage.text[start:end]
        done = end
    yield passage.text[done:].rstrip(), ""
