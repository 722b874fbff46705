"""The SHAPES world: its queries, the rule that answers them, and what its pictures show.

A scene is a 3×3 array of cells. A cell is `EMPTY`, or 3 × its colour's index + its shape's index.
"""

import re
from collections.abc import Sequence

import numpy as np

from air_eval.datasets.shapes.files import symbols
from air_eval.errors import AirError

COLOURS = ("red", "green", "blue")
SHAPES = ("circle", "square", "triangle")
# Where a relation leads from its landmark, in (rows, columns).
RELATIONS = {"above": (-1, 0), "below": (1, 0), "left_of": (0, -1), "right_of": (0, 1)}
EMPTY = 9
GRID = 3
CELL = 10


def parse(query: str) -> tuple[str, tuple[str, ...], str]:
    """The subject, the relations and the landmark of `(is SUBJECT (RELATION (... LANDMARK)))`."""
    words = symbols(query)
    if (
        len(words) < 3
        or words[0] != "is"
        or not {words[1], words[-1]} <= {*COLOURS, *SHAPES}
        or not set(words[2:-1]) <= set(RELATIONS)
    ):
        raise AirError(f"{query!r} is not a SHAPES query, such as '(is red (above circle))'.")
    return words[1], words[2:-1], words[-1]


def phrase(subject: str, relations: Sequence[str], landmark: str) -> tuple[str, str]:
    """The query and its English question, worded as in the official files."""
    nested = "".join(f"({relation} " for relation in relations) + landmark + ")" * len(relations)
    nouns = [f"a {word} shape" if word in COLOURS else f"a {word}" for word in (subject, landmark)]
    if landmark in COLOURS and not relations:
        nouns[1] = landmark
    return f"(is {subject} {nested})", " ".join(("is", nouns[0], *relations, nouns[1])).replace("_", " ")


def query_of(question: str) -> str:
    """The query that an English question words.

    >>> query_of("is a red shape left of a circle")
    '(is red (left_of circle))'
    """
    return phrase(*parse(re.sub(r" (a|shape)\b", "", question).replace(" of", "_of")))[0]


def query_type(query: str) -> str:
    return f"length {len(symbols(query))}"


def cells_named(word: str, scenes: np.ndarray) -> np.ndarray:
    """Which cells hold that colour or shape."""
    if word in COLOURS:
        return scenes // 3 == COLOURS.index(word)
    return (scenes != EMPTY) & (scenes % 3 == SHAPES.index(word))


def moved(relation: str, cells: np.ndarray) -> np.ndarray:
    """Where a relation leads from some cells, (N, 3, 3): one step, and never off the grid."""
    padded = np.pad(cells, ((0, 0), (1, 1), (1, 1)))
    return np.roll(padded, RELATIONS[relation], (1, 2))[:, 1:-1, 1:-1]


def trace(query: str, scenes: np.ndarray) -> list[np.ndarray]:
    """The cells of the landmark, of each relation from the innermost, of the subject, and of the whole."""
    subject, relations, landmark = parse(query)
    reached = [cells_named(landmark, scenes)]
    for relation in reversed(relations):
        reached.append(moved(relation, reached[-1]))
    subjects = cells_named(subject, scenes)
    return [*reached, subjects, reached[-1] & subjects]


def targets(query: str, scenes: np.ndarray) -> np.ndarray:
    """The cells that make a query true, (N, 3, 3)."""
    return trace(query, scenes)[-1]


def answer(query: str, scenes: np.ndarray) -> np.ndarray:
    """Whether the query holds in each scene."""
    return np.asarray(targets(query, scenes).any((1, 2)))


def to_cells(images: np.ndarray) -> np.ndarray:
    """(N, 30, 30, 3) images as (N, row, column, 10, 10, 3)."""
    return images.reshape(-1, GRID, CELL, GRID, CELL, 3).swapaxes(2, 3)


def from_cells(cells: np.ndarray) -> np.ndarray:
    return cells.swapaxes(2, 3).reshape(-1, GRID * CELL, GRID * CELL, 3)


def recognise(images: np.ndarray) -> np.ndarray:
    """The scenes that RGB images show."""
    cells = to_cells(images)
    peaks = cells.max((3, 4))
    coverage = cells.max(-1) / np.maximum(peaks.max(-1), 1)[..., None, None]
    widths = coverage.sum(-1)
    is_bottom_heavy = widths[..., CELL // 2 :].sum(-1) > 0.6 * widths.sum(-1)
    fills_its_box = widths.sum(-1) > 0.92 * widths.max(-1) ** 2
    shapes = np.where(is_bottom_heavy, SHAPES.index("triangle"), fills_its_box)
    return np.where(peaks.any(-1), 3 * peaks.argmax(-1) + shapes, EMPTY)
