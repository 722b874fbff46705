"""The SHAPES world: its answer rule, and new images for given questions and answers.

A scene is a 3×3 array of cells. A cell is `EMPTY`, or 3 × its colour's index + its shape's index.
Sizes, colour noise and the share of empty cells are fitted to the official train and val images.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from air_eval.datasets.shapes.files import ShapesSplit, symbols
from air_eval.errors import AirError

COLOURS = ("red", "green", "blue")
SHAPES = ("circle", "square", "triangle")
# Where a relation leads from its landmark, in (rows, columns).
RELATIONS = {"above": (-1, 0), "below": (1, 0), "left_of": (0, -1), "right_of": (0, 1)}
EMPTY = 9
GRID = 3
CELL = 10

_EMPTY_SHARE = 0.2
_RADII = np.outer((2.5, 3.75), np.linspace(0.9, 1.1, 32)).ravel()
_COLOUR_NOISE = 0.2
_SUBPIXELS = 16
_MAX_DRAWS = 200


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


def cells_named(word: str, scenes: np.ndarray) -> np.ndarray:
    """Which cells hold that colour or shape."""
    if word in COLOURS:
        return scenes // 3 == COLOURS.index(word)
    return (scenes != EMPTY) & (scenes % 3 == SHAPES.index(word))


def targets(query: str, scenes: np.ndarray) -> np.ndarray:
    """The cells that make a query true, (N, 3, 3). A relation is one step, never off the grid."""
    subject, relations, landmark = parse(query)
    reached = cells_named(landmark, scenes)
    for relation in reversed(relations):
        padded = np.pad(reached, ((0, 0), (1, 1), (1, 1)))
        reached = np.roll(padded, RELATIONS[relation], (1, 2))[:, 1:-1, 1:-1]
    return reached & cells_named(subject, scenes)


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


def render(scenes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw scenes as (N, 30, 30, 3) RGB images, with random sizes and tints."""
    tints = np.eye(4, 3)[scenes // 3] + rng.uniform(-_COLOUR_NOISE, _COLOUR_NOISE, (*scenes.shape, 3))
    tints = (255 * tints.clip(0, 1) * (scenes != EMPTY)[..., None]).astype(np.float32)
    stencils = _stencils()[scenes % 3, rng.integers(len(_RADII), size=scenes.shape)]
    cells = np.empty((*stencils.shape, 3), np.uint8)
    for channel in range(3):
        cells[..., channel] = np.rint(stencils * tints[..., channel, None, None])
    return from_cells(cells)


def generate(queries: Sequence[str], answers: Sequence[bool] | np.ndarray, seed: int = 0) -> ShapesSplit:
    """A new image for each query, drawn evenly from the scenes that give its answer."""
    rng = np.random.default_rng(seed)
    rows = defaultdict(list)
    for row, pair in enumerate(zip(queries, answers, strict=True)):
        rows[pair].append(row)
    scenes = np.empty((len(queries), GRID, GRID), np.int64)
    for (query, wanted), where in rows.items():
        scenes[where] = _scenes_answering(query, bool(wanted), len(where), rng)
    questions = {query: phrase(*parse(query))[1] for query in set(queries)}
    return ShapesSplit(
        list(queries), [questions[query] for query in queries], np.array(answers, bool), render(scenes, rng)
    )


def _scenes_answering(query: str, wanted: bool, count: int, rng: np.random.Generator) -> np.ndarray:
    found = np.empty((0, GRID, GRID), np.int64)
    for _ in range(_MAX_DRAWS):
        scenes = rng.integers(EMPTY, size=(4 * count + 16, GRID, GRID))
        scenes[rng.random(scenes.shape) < _EMPTY_SHARE] = EMPTY
        found = np.concatenate((found, scenes[answer(query, scenes) == wanted]))
        if len(found) >= count:
            return found[:count]
    raise AirError(f"No scene makes {query} {str(wanted).lower()}. Check the answers file.")


@cache
def _stencils() -> np.ndarray:
    """The share of each pixel that a shape covers, (shape, radius, 10, 10)."""
    offsets = (np.arange(CELL * _SUBPIXELS) + 0.5) / _SUBPIXELS - CELL / 2
    x, y, radius = np.abs(offsets), offsets[:, None], _RADII[:, None, None]
    # Signed distances to the outline, softened over one subpixel.
    inside = np.stack(
        (
            radius - np.hypot(x, y),
            radius - np.maximum(x, np.abs(y)),
            np.minimum(radius - y, (y + radius - 2 * x) / np.sqrt(5)),
        )
    )
    covered = (inside * _SUBPIXELS + 0.5).clip(0, 1).astype(np.float32)
    return covered.reshape(len(SHAPES), len(_RADII), CELL, _SUBPIXELS, CELL, _SUBPIXELS).mean((3, 5))
