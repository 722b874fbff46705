"""Writing and reading `SourceRecord.read_as`. A study knows no more of the maps that it did not keep."""

import re
from math import prod

from air_eval.attention.maps import DONE_TO_PHOTOS, Fit

_ONE_GRID = re.compile(r"(\d+)×(\d+) (?:grids|tokens)")


def describe(shapes: set[tuple[int, ...]], token_grids: set[tuple[int, ...]], fit: Fit) -> str:
    if len(max(shapes, key=prod)) == 1:
        return f"weights on {_sides(shapes)} boxes"
    grids = f"{_sides(shapes)} grids" + f" of {DONE_TO_PHOTOS[fit]} photos" * (fit != "stretch")
    return grids if token_grids == shapes else f"{_sides(token_grids)} tokens on {grids}"


def only_grid(read_as: str) -> tuple[int, ...] | None:
    """The source's own rows and columns, if all its maps have the same.

    >>> only_grid(describe({(7, 9)}, {(7, 9)}, "pad"))
    (7, 9)
    >>> only_grid(describe({(8, 8), (8, 16)}, {(2, 4)}, "crop"))
    (2, 4)
    >>> [only_grid(describe(shapes, shapes, "stretch")) for shapes in ({(7, 7), (9, 9)}, {(36,)})]
    [None, None]
    """
    sides = _ONE_GRID.match(read_as)
    return None if sides is None else tuple(map(int, sides.groups()))


def _sides(shapes: set[tuple[int, ...]]) -> str:
    low, high = ("×".join(map(str, shape)) for shape in (min(shapes, key=prod), max(shapes, key=prod)))
    return high if len(shapes) == 1 else f"{low} to {high}"
