"""The sums on masks of grids whose cells are each of one value throughout, as GQA's grounding takes them."""

from collections.abc import Iterator

import numpy as np

from air_eval.attention.lattice import Lattice
from air_eval.attention.masks import Masks
from air_eval.attention.shapes import Shapes
from air_eval.ragged import in_parts, offsets_of, ranges, reduce_rows

_RUNS_AT_ONCE = 1 << 16
"""So many runs, or cells, stay in the processor's cache."""
_ROUNDING = 1e-13
"""This share of a grid's sum is what the differences of its running sums may leave of nothing."""


def cell_sums(values: np.ndarray, lattice: Lattice, owners: np.ndarray, shapes: Shapes) -> np.ndarray:
    """The sums of `values[owners]` on masks, each cell counting by its part inside."""
    cells = (np.diff(owners, prepend=-1) > 0) * values[0].size
    parts = in_parts(shapes.piece_counts + cells, _RUNS_AT_ONCE)
    return np.concatenate([_mask_sums(values, lattice, owners[rows], shapes.take(rows)) for rows in parts])


def _mask_sums(values: np.ndarray, lattice: Lattice, owners: np.ndarray, shapes: Shapes) -> np.ndarray:
    maps, map_of = np.unique(owners, return_inverse=True)
    numbers, firsts, places = np.unique(shapes.mask_numbers, return_index=True, return_inverse=True)
    running = np.zeros((len(maps), *np.add(values.shape[1:], 1)))
    running[:, 1:, 1:] = values[maps]
    running.cumsum(axis=1, out=running).cumsum(axis=2, out=running)
    own, ends = owners[firsts], []
    scales = values.shape[:0:-1] / lattice.canvases[own]
    for counts, stretches in _edges(shapes.masks.take(numbers), scales, lattice.margins[own]):
        used = stretches.take(ranges(offsets_of(counts)[places], counts[places]), axis=1)
        above = _above(running, np.repeat(map_of, counts[places]), *used)
        ends.append(reduce_rows(np.add, above, counts[places], 0))
    sums = ends[1] - ends[0]
    return np.where(np.abs(sums) > _ROUNDING * np.abs(running[map_of, -1, -1]), sums, 0)


def _edges(masks: Masks, scales: np.ndarray, margins: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Upper edges, then lower ones, as so many level stretches: left, right and depth, in cells.

    `scales` holds the cells to a pixel, along x and y. Within a cell, the sum above a pixel grows evenly with
    its depth. So the ends of neighbouring runs in one cell count as if all lay at their mean depth.
    """
    x = masks.runs[0] + np.repeat(margins[:, 0].astype(np.float32), masks.counts)
    across, down = np.repeat(scales.T.astype(np.float32), masks.counts, axis=1)
    top = np.repeat(margins[:, 1].astype(np.float32), masks.counts)
    # A column of pixels that lies in two cells stands alone.
    columns = np.floor(x * across) + np.ceil((x + 1) * across)
    is_new = np.ones(len(x) + 1, bool)
    is_new[1:-1] = (columns[1:] != columns[:-1]) | (x[1:] != x[:-1] + 1)
    is_new[masks.offsets] = True
    for ends in masks.runs[1:]:
        rows, is_cut = np.floor((ends + top) * down), is_new.copy()
        is_cut[1:-1] |= rows[1:] != rows[:-1]
        cuts = np.flatnonzero(is_cut)
        counts, widths, firsts = np.diff(np.searchsorted(cuts, masks.offsets)), np.diff(cuts), cuts[:-1]
        stretches = np.repeat(scales.T[[0, 0, 1]], counts, axis=1)
        stretches[0] *= (left := x.take(firsts))
        stretches[1] *= left + widths
        stretches[2] *= np.diff(offsets_of(ends).take(cuts)) / widths + top.take(firsts)
        yield counts, stretches


def _above(
    sums: np.ndarray, owners: np.ndarray, left: np.ndarray, right: np.ndarray, depth: np.ndarray
) -> np.ndarray:
    """What lies above level stretches, from (n, H + 1, W + 1) sums up to each corner of the cells."""
    _, height, width = sums.shape
    row = np.minimum(depth.astype(np.int64), height - 2)
    starts, lower, flat = (owners * height + row) * width, depth - row, sums.reshape(-1)

    def up_to(x: np.ndarray) -> np.ndarray:
        column = np.minimum(x.astype(np.int64), width - 2)
        corners = starts + column
        a, b, c, d = (flat[shift:].take(corners) for shift in (0, 1, width, width + 1))
        before, after = a + lower * (c - a), b + lower * (d - b)
        return before + (x - column) * (after - before)

    return up_to(right) - up_to(left)
