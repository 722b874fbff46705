"""A mask's sum of a stretched grid, as weights on the few cells that its outline passes.

Down one column of pixels, the sum above row y is P[k] + a·A[k] + b·A[k + 1]. There k is the last row of cells
whose centre lies above y, and P[k] is the sum that the rows before k give in full. A run is the difference of
two such sums, and a column of pixels mixes two columns of cells. So each end of a run weighs six entries of P
and A, and the ends that follow each other in one cell add up. None of this depends on the map.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from air_eval.attention.masks import Masks
from air_eval.ragged import in_parts, offsets_of, owners_of, ranges, reduce_rows

_RUNS_AT_ONCE = 1 << 16
"""So many stay in the processor's cache."""


@dataclass(frozen=True)
class Stencils:
    offsets: np.ndarray
    """Mask i has the entries from `offsets[i]` to `offsets[i + 1]`."""
    cells: np.ndarray
    """Positions in a flat grid."""
    weights: np.ndarray
    """(6, entries): of P, of A and of the A below, each in the entry's column and in the next."""

    def sums(
        self, masks: np.ndarray, owners: np.ndarray, grids: np.ndarray, totals: np.ndarray
    ) -> np.ndarray:
        """The sums of `grids[owners]` on `masks`. `totals` has the whole weight of each grid's rows."""
        _, height, width = grids.shape
        room = np.zeros((2, grids.size + width + 1))
        before, values = room[:, : grids.size].reshape(2, *grids.shape)
        values[...] = grids
        np.multiply(values[:, :-1], totals[:, :-1, None], out=before[:, 1:])
        np.cumsum(before, axis=1, out=before)
        counts = self.offsets[masks + 1] - self.offsets[masks]
        entries = ranges(self.offsets[masks], counts)
        cells = self.cells.take(entries) + np.repeat(owners * (height * width), counts)
        terms = np.zeros(len(entries))
        for table, weights in zip(_shifted(room, width), self.weights):
            terms += table.take(cells) * weights.take(entries)
        return reduce_rows(np.add, terms, counts, 0)

    def dense(self, masks: np.ndarray, totals: np.ndarray, width: int) -> np.ndarray:
        """(k, H, W): the weight of every cell in the `sums` on `masks`. `totals` is (k, H)."""
        shape, size = (*totals.shape, width), totals.size * width
        counts = self.offsets[masks + 1] - self.offsets[masks]
        entries = ranges(self.offsets[masks], counts)
        cells = self.cells.take(entries) + owners_of(counts) * (size // len(masks))
        room = np.zeros((2, size + width + 1))
        for table, weights in zip(_shifted(room, width), self.weights):
            table[:size] += np.bincount(cells, weights.take(entries), size)
        of_sums, of_cells = room[:, :size].reshape(2, *shape)
        # A cell is part of the P of every row below it.
        of_cells[:, :-1] += of_sums[:, :0:-1].cumsum(axis=1)[:, ::-1] * totals[:, :-1, None]
        return of_cells


def _shifted(room: np.ndarray, width: int) -> tuple[np.ndarray, ...]:
    """What the six weights apply to, from flat P and A."""
    return room[0], room[0, 1:], room[1], room[1, 1:], room[1, width:], room[1, width + 1 :]


def stencils_of(
    masks: Masks, numbers: np.ndarray, sizes: np.ndarray, canvases: np.ndarray, height: int, width: int
) -> Stencils:
    """For some masks, on images of `sizes` in the middle of `canvases`, which height × width cells span."""
    x_starts, columns, fractions, _ = _tables(width, sizes[:, 0], canvases[:, 0])
    y_starts, rows, _, partial = _tables(height, sizes[:, 1], canvases[:, 1])
    rows *= width

    def entries(some: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        part = masks.take(numbers[some])
        x = np.repeat(x_starts[some], part.counts) + part.runs[0]
        column, right, y_start = columns.take(x), fractions.take(x), np.repeat(y_starts[some], part.counts)
        is_first = np.empty(len(x), bool)
        for ends, sign in ((part.runs[1], -1), (part.runs[2], 1)):
            y = y_start + ends
            cells, both = rows.take(y) + column, partial.take(y)
            np.not_equal(cells[1:], cells[:-1], out=is_first[1:])
            is_first[part.offsets[:-1]] = True
            firsts = np.flatnonzero(is_first)
            ones, own = np.add.reduceat(right, firsts), np.add.reduceat(both, firsts)
            both *= right
            beside = np.add.reduceat(both, firsts)
            own -= beside
            lengths = np.diff(firsts, append=len(x))
            weights = np.array([lengths - ones, ones, own.real, beside.real, own.imag, beside.imag])
            owners = np.repeat(some, np.diff(np.searchsorted(firsts, part.offsets)))
            yield owners, cells.take(firsts), weights * sign

    found = [part for some in in_parts(masks.counts[numbers], _RUNS_AT_ONCE) for part in entries(some)]
    owners, cells, weights = (np.concatenate(arrays, axis=-1) for arrays in zip(*found))
    order = np.argsort(owners, kind="stable")
    return Stencils(offsets_of(np.bincount(owners)), cells.take(order), weights.take(order, axis=1))


def distinct_sides(pixels: np.ndarray, canvases: np.ndarray) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The distinct pairs of an image's side and its canvas's, and which of them each item has."""
    pairs, pair_of = np.unique(canvases.astype(np.int64) << 24 | pixels, return_inverse=True)
    return (pairs & (1 << 24) - 1, pairs >> 24), pair_of


def _tables(cells: int, pixels: np.ndarray, canvases: np.ndarray) -> tuple[np.ndarray, ...]:
    """The tables of several lengths, joined, behind the place at which each one's own starts."""
    (lengths, canvases), length_of = distinct_sides(pixels, canvases)
    tables = zip(*(_table(cells, *sides) for sides in zip(lengths.tolist(), canvases.tolist())))
    return offsets_of(lengths + 1)[length_of], *map(np.concatenate, tables)


@lru_cache(maxsize=1024)
def _table(cells: int, pixels: int, canvas: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pixel, and one past the last: its cell k, the weight that it gives to k + 1, and a + ib."""
    centres = np.arange(pixels + 1) + (canvas - pixels) // 2 + 0.5
    places = np.clip(centres * cells / canvas - 0.5, 0, cells - 1)
    cell = places.astype(np.int64)
    fractions = places - cell
    passed = np.cumsum(fractions) - fractions
    own, earlier = np.searchsorted(cell, cell), np.searchsorted(cell, cell - 1)
    b = passed - passed[own]
    # As one complex number, the two are gathered and added up in one pass.
    return cell, fractions, passed[own] - passed[earlier] + np.arange(pixels + 1) - own - b + 1j * b
