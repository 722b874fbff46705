"""Bringing two sources' maps to one resolution, by area averaging.

A grid is a row of three numbers: its columns, its rows, and its fit as a position in `FITS`.
"""

import numpy as np

from air_eval.attention.fits import canvases
from air_eval.attention.maps import FITS, Fit
from air_eval.attention.rounding import levelled

_NUMBERS_AT_ONCE = 1 << 19
_ROUNDING = 1e-13
"""Means that differ by this share of the largest value behind them are equal."""


def grid_of(shape: tuple[int, ...], fit: Fit) -> np.ndarray:
    return np.array([shape[1], shape[0], FITS.index(fit)], np.int32)


def distinct_grids(grids: np.ndarray) -> list[tuple[tuple[int, int], Fit, np.ndarray]]:
    """Each shape and fit among (n, 3) grids, with the rows that have it."""
    keys = grids @ np.array([1 << 2, 1 << 32, 1])
    order = np.argsort(keys, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(grids) else []
    firsts = [grids[rows[0]].tolist() for rows in parts]
    return [((height, width), FITS[fit], rows) for (width, height, fit), rows in zip(firsts, parts)]


def _spans(sizes: np.ndarray, shape: tuple[int, ...], fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Where a grid begins on each image and how far it reaches, as (n, 2) pixels along x and y."""
    if fit == "stretch":
        return np.zeros_like(sizes), sizes
    lengths = canvases(sizes, shape, np.maximum if fit == "pad" else np.minimum)
    return np.sign(sizes - lengths) * (np.abs(sizes - lengths) // 2), lengths


def _resolutions(grids: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(n, 2): how many of its cells would span each image's width and height, to the nearest one."""
    cells = np.empty_like(sizes)
    for shape, fit, rows in distinct_grids(grids):
        cells[rows] = np.rint(shape[::-1] * sizes[rows] / _spans(sizes[rows], shape, fit)[1])
    return np.maximum(cells, 1)


def common_grids(first: np.ndarray, second: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (n, 3) grids on which two maps of each image meet, and (2, n) whether each map is finer than that.

    It is the coarser map's grid. Where each is coarser along one side, it is a stretched grid with the
    fewer cells along each.

    >>> fine, tall, wide = (grid_of(shape, "stretch") for shape in [(24, 24), (16, 8), (6, 12)])
    >>> grids, is_finer = common_grids(np.array([fine, wide]), np.array([tall, tall]), np.full((2, 2), 480))
    >>> grids.tolist(), is_finer.tolist()
    ([[8, 16, 0], [8, 6, 0]], [[True, True], [False, True]])
    """
    a, b = _resolutions(first, sizes), _resolutions(second, sizes)
    is_finer = np.stack([(a > b).any(axis=1), (b > a).any(axis=1)])
    grids, crossed = np.where(is_finer[0, :, None], second, first), is_finer.all(axis=0)
    grids[crossed, :2], grids[crossed, 2] = np.minimum(a, b)[crossed], FITS.index("stretch")
    return grids, is_finer


def pooled(values: np.ndarray, fit: Fit, sizes: np.ndarray, shape: tuple[int, int], onto: Fit) -> np.ndarray:
    """(n, H, W) maps on a grid of another `shape` and fit: each new cell is the mean of what lies under it.

    A cropped map is 0 on the rest of its image. Beyond both a map and its image nothing is known: a cell that
    lies partly there is the mean of its other part, and one that lies wholly there repeats its neighbour.
    """
    result = np.empty((len(values), *shape))
    at_once = max(_NUMBERS_AT_ONCE // max(*values.shape[1:], *shape) ** 2, 1)
    for first in range(0, len(values), at_once):
        some = slice(first, first + at_once)
        # Between stretched grids, the image's size makes no difference.
        own = np.ones((1, 2), np.int64) if fit == onto == "stretch" else sizes[some]
        old, new = _spans(own, values.shape[1:], fit), _spans(own, shape, onto)
        x, y = (
            _weights(values.shape[2 - i], shape[1 - i], *(side[:, i, None] for side in (own, *old, *new)))
            for i in (0, 1)
        )
        cells = levelled(values[some]).astype(np.float64)
        means = y @ cells @ x.mT
        # Where a pattern averages out, standardising would make a new one of the rounding errors.
        noise = _ROUNDING * np.abs(cells).max(axis=(1, 2), keepdims=True)
        corners = means[:, :1, :1]
        result[some] = np.where(np.ptp(means, axis=(1, 2), keepdims=True) <= noise, corners, means)
    return result


def _weights(
    cells: int,
    new_cells: int,
    side: np.ndarray,
    start: np.ndarray,
    length: np.ndarray,
    new_start: np.ndarray,
    new_length: np.ndarray,
) -> np.ndarray:
    """(n, new_cells, cells): each old cell's share of each new one, along a side of n images."""
    # In this fraction of a pixel, every edge is a whole number.
    unit = cells * new_cells
    edges = start * unit + length * new_cells * np.arange(cells + 1)
    new_edges = new_start * unit + new_length * cells * np.arange(new_cells + 1)
    new_edges = np.clip(new_edges, np.minimum(edges[:, :1], 0), np.maximum(edges[:, -1:], side * unit))
    is_known = np.diff(new_edges) > 0
    first = is_known.argmax(axis=1, keepdims=True)
    nearest = np.clip(np.arange(new_cells), first, first + is_known.sum(axis=1, keepdims=True) - 1)
    low, high = (np.take_along_axis(new_edges, nearest + end, axis=1)[:, :, None] for end in (0, 1))
    return np.diff(np.clip(edges[:, None], low, high)) / (high - low)
