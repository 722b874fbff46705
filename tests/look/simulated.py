"""Looks whose maps are made up, so that each word's place is known."""

import numpy as np
from PIL import Image

from air_eval.looking import Looked
from air_eval.reporting.look_view import LookView
from air_eval.text.passage import Passage
from air_eval.text.words import word_spans

ROWS, COLUMNS = 6, 8


def cell_of(number):
    """The row and column at which the map of so many words into the page peaks."""
    return divmod(7 * number % (ROWS * COLUMNS), COLUMNS)


def passage(text, first, shape=(ROWS, COLUMNS), **options):
    spans = word_spans(text)
    maps = np.random.default_rng(first).random((len(spans), *shape), np.float32) / 10
    for position, grid in enumerate(maps):
        grid[cell_of(first + position)] = 1
    return Passage(text, spans, maps, (first + np.arange(len(spans))) % 100 / 100, **options)


def looked(question="What color is the cup?", reply="It is red.", *, photo=None, boxes=(), **options):
    """Map n scores n + b / 10 on box b."""
    photo = photo or Image.new("RGB", (400, 300), "grey")
    asked = passage(question, 1, options.get("shape", (ROWS, COLUMNS))) if question else None
    said = passage(reply, 1 + len(word_spans(question or "")), **options)
    count = 1 + len(word_spans(f"{question or ''} {reply}"))
    view = LookView(
        photo,
        photo.size,
        asked,
        said,
        passage("whole", 0, said.maps.shape[1:]).maps[0],
        np.array(boxes, np.int32).reshape(-1, 4),
        np.arange(count)[:, None] + np.arange(len(boxes)) / 10,
        np.full(len(boxes), -0.25),
        {"model": "simulated", "method": "contrast"},
    )
    return Looked(view)
