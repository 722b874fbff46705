"""New SHAPES images for given questions and answers.

Sizes, colour noise and the share of empty cells are fitted to the official train and val images.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np

from air_eval.datasets.shapes.files import ShapesSplit
from air_eval.datasets.shapes.world import CELL, EMPTY, GRID, SHAPES, answer, from_cells, parse, phrase
from air_eval.errors import AirError

_EMPTY_SHARE = 0.2
_RADII = np.outer((2.5, 3.75), np.linspace(0.9, 1.1, 32)).ravel()
_COLOUR_NOISE = 0.2
_SUBPIXELS = 16
_MAX_DRAWS = 200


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
