"""The rows and columns of a flat map whose grid keeps its image's shape, as Qwen's does."""

from collections.abc import Sequence
from math import isqrt

import numpy as np

from air_eval.errors import AirError


def aspect_grids(cells: int, sizes: np.ndarray, ids: Sequence[str]) -> np.ndarray:
    """(n, 2) rows and columns that make `cells`, for images of (n, 2) widths and heights.

    A processor scales both sides alike, and then rounds both down, both up, or both to the nearest cell.
    Whichever it does, |rows × width − columns × height| is at most the longer side. So neither its patch
    size nor its limits on pixels need be known.

    >>> aspect_grids(391, np.array([[640, 480], [480, 640]]), "ab").tolist()
    [[17, 23], [23, 17]]
    """
    small = np.flatnonzero(cells % np.arange(1, isqrt(cells) + 1) == 0) + 1
    rows = np.union1d(small, cells // small)
    grids = np.column_stack([rows, cells // rows])
    fits = np.abs((sizes * [1, -1]) @ grids.T) <= sizes.max(axis=1, keepdims=True)
    if (unclear := fits.sum(axis=1) != 1).any():
        first = int(unclear.argmax())
        width, height = sizes[first]
        found = " and ".join(f"{rows}×{columns}" for rows, columns in grids[fits[first]])
        about = f"the shape of its image, which is {width} wide and {height} high"
        problem = (
            f"the grids {found} have {about}.\nSave each map with its rows and columns."
            if found
            else f"no grid of so many has {about}.\nKeep the image's own tokens alone, one for each merged "
            "patch. If the model resizes every photo to one shape, give its `grid=(H, W)`."
        )
        raise AirError(f"question {ids[first]!r} has a map of {cells:,} values, and {problem}")
    return grids[fits.argmax(axis=1)]
