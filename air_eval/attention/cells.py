"""The sums on masks of grids whose cells are each of one value throughout, as GQA's grounding takes them."""

from collections.abc import Iterator

import numpy as np

from air_eval.attention.field import Field, ratio
from air_eval.attention.grids import Grids
from air_eval.attention.masks import Masks
from air_eval.attention.shapes import Shapes
from air_eval.ragged import in_parts, offsets_of, owners_of, ranges, reduce_rows

_RUNS_AT_ONCE = 1 << 16
"""So many runs, or cells, stay in the processor's cache."""
_ROUNDING = 1e-13
"""This share of a grid's sum is what the differences of its running sums may leave of nothing."""


def cell_shares(field: Field, counts: np.ndarray, regions: np.ndarray | Shapes) -> np.ndarray:
    """`field.cell_shares`, which a grid gives for a mask from the cells that its outline passes."""
    if not (isinstance(field, Grids) and isinstance(regions, Shapes)):
        return field.cell_shares(counts, regions)
    owners, shares, is_mask = owners_of(counts), np.empty(len(regions)), regions.is_mask
    if not is_mask.all():
        per_map = np.bincount(owners[~is_mask], minlength=len(counts))
        shares[~is_mask] = field.cell_shares(per_map, regions.bounds[~is_mask])
    if len(masks := np.flatnonzero(is_mask)):
        widths, heights = map(np.diff, field.edges())
        scales = field.values.shape[:0:-1] / field.lattice.canvases
        on_image = np.einsum("nh,nhw,nw->n", heights, field.values, widths) * scales.prod(axis=1)
        cells = (np.diff(owners[masks], prepend=-1) > 0) * field.values[0].size
        for some in in_parts(regions.piece_counts[masks] + cells, _RUNS_AT_ONCE):
            rows = masks[some]
            sums = _mask_sums(field, scales, owners[rows], regions.take(rows))
            shares[rows] = ratio(sums, on_image[owners[rows]])
    return shares


def _mask_sums(grids: Grids, scales: np.ndarray, owners: np.ndarray, shapes: Shapes) -> np.ndarray:
    """`scales` holds the cells to a pixel, along x and y."""
    maps, map_of = np.unique(owners, return_inverse=True)
    numbers, firsts, places = np.unique(shapes.mask_numbers, return_index=True, return_inverse=True)
    running = np.zeros((len(maps), *np.add(grids.values.shape[1:], 1)))
    running[:, 1:, 1:] = grids.values[maps].cumsum(axis=1, dtype=np.float64).cumsum(axis=2)
    own, ends = owners[firsts], []
    for counts, stretches in _edges(shapes.masks.take(numbers), scales[own], grids.lattice.margins[own]):
        used = stretches.take(ranges(offsets_of(counts)[places], counts[places]), axis=1)
        above = _above(running, np.repeat(map_of, counts[places]), *used)
        ends.append(reduce_rows(np.add, above, counts[places], 0))
    sums = ends[1] - ends[0]
    return np.where(np.abs(sums) > _ROUNDING * np.abs(running[map_of, -1, -1]), sums, 0)


def _edges(masks: Masks, scales: np.ndarray, margins: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Upper edges, then lower ones, as so many level stretches: left, right and depth, in cells.

    Within a cell, the sum above a pixel grows evenly with its depth. So the ends of neighbouring runs in one
    cell count as if all lay at their mean depth.
    """
    x = masks.runs[0] + np.repeat(margins[:, 0].astype(np.float32), masks.counts)
    across, down = np.repeat(scales.T.astype(np.float32), masks.counts, axis=1)
    top = np.repeat(margins[:, 1].astype(np.float32), masks.counts)
    # A column of pixels that lies in two cells stands alone.
    columns = np.floor(x * across) + np.ceil((x + 1) * across)
    is_new = np.ones(len(x), bool)
    is_new[1:] = (columns[1:] != columns[:-1]) | (x[1:] != x[:-1] + 1)
    is_new[masks.offsets[:-1]] = True
    for ends in masks.runs[1:]:
        rows, is_first = np.floor((ends + top) * down), is_new.copy()
        is_first[1:] |= rows[1:] != rows[:-1]
        firsts = np.flatnonzero(is_first)
        counts, widths = np.diff(np.searchsorted(firsts, masks.offsets)), np.diff(firsts, append=len(x))
        own, left = owners_of(counts), x[firsts]
        depth = np.add.reduceat(ends, firsts, dtype=np.int32) / widths + top[firsts]
        yield counts, np.stack([left, left + widths, depth]) * scales.T[[0, 0, 1]].take(own, axis=1)


def _above(
    sums: np.ndarray, owners: np.ndarray, left: np.ndarray, right: np.ndarray, depth: np.ndarray
) -> np.ndarray:
    """What lies above level stretches, from (n, H + 1, W + 1) sums up to each corner of the cells."""
    _, height, width = sums.shape
    row = np.minimum(depth.astype(np.int64), height - 2)
    starts, lower, flat = (owners * height + row) * width, depth - row, sums.reshape(-1)

    def up_to(x: np.ndarray) -> np.ndarray:
        column = np.minimum(x.astype(np.int64), width - 2)
        a, b, c, d = (flat[shift:].take(starts + column) for shift in (0, 1, width, width + 1))
        before, after = a + lower * (c - a), b + lower * (d - b)
        return before + (x - column) * (after - before)

    return up_to(right) - up_to(left)
