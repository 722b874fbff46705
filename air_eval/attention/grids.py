"""Grids stretched over their images by bilinear interpolation, without making the stretched map."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from air_eval.attention.field import Field, areas, highest_points, ratio, rescaled
from air_eval.attention.lattice import Axis, Lattice
from air_eval.attention.rounding import levelled
from air_eval.attention.shapes import Shapes
from air_eval.attention.stencils import Stencils
from air_eval.ragged import offsets_of, owners_of

_CACHED_BYTES = 1 << 19
"""Maps are taken this much at a time, so that all passes but the first find them in the cache."""


class Grids(Field):
    """(n, H, W) grids, each stretched over its image or over a larger canvas with the image in its middle."""

    def __init__(self, values: np.ndarray, sizes: np.ndarray, canvases: np.ndarray | None = None) -> None:
        self.values = values = levelled(values)
        self.sizes, self.lattice = sizes, Lattice(values.shape[1:], sizes, canvases)
        flat = values.reshape(len(values), -1)
        low, high = flat.min(axis=1).astype(np.float64), flat.max(axis=1).astype(np.float64)
        self.is_signed = low < 0
        self.is_empty = (low == 0) & (high == 0)
        self._scaled = rescaled(values, np.maximum(high, -low))
        # Single precision halves the work on large maps. It is enough unless the variance cancels.
        if flat.shape[1] < 1024 or self._scaled.itemsize > 4 or not self._standardise(np.float32):
            self._standardise(np.float64)
        self.std[low == high] = 0

    def _standardise(self, precision: type[np.floating]) -> bool:
        """Set the mean and deviation, and tell whether every variance kept most of its digits."""
        x, y, width = self.lattice.x, self.lattice.y, self.values.shape[2]
        pixels = self.sizes.prod(axis=1, dtype=np.float64)
        self._centres = np.empty(len(pixels), precision)
        # RᵀR joins each cell to itself and its neighbours: the shifts of the two, and their weights.
        pairs = (
            (0, 0, y.diagonal, x.diagonal),
            (0, 1, y.diagonal, x.beside),
            (0, width, y.beside, x.diagonal),
            (0, width + 1, y.beside, x.beside),
            (1, width, y.beside, x.beside),
        )
        rows, columns = (np.array([pair[axis] for pair in pairs], precision) for axis in (2, 3))
        row_sums = np.empty((*rows.shape, 1), precision)
        totals, residuals = x.totals.astype(precision)[:, :, None], np.empty_like(row_sums[0])
        for some, cells, padded, scratch in self._parts():
            self._centres[some] = np.vecdot(y.totals[some], (cells @ totals[some])[:, :, 0]) / pixels[some]
            self._centre(some, cells)
            np.matmul(cells, totals[some], out=residuals[some])
            for number, (first, second, *_) in enumerate(pairs):
                np.multiply(padded[first:][: cells.size], padded[second:][: cells.size], out=scratch)
                np.matmul(
                    scratch.reshape(cells.shape), columns[number, some, :, None], out=row_sums[number, some]
                )
        self._residual = np.vecdot(y.totals, residuals[:, :, 0]) / pixels
        squares, *neighbours = np.vecdot(rows, row_sums[..., 0], dtype=np.float64) / pixels
        self.mean = self._centres + self._residual
        variance = squares + 2 * sum(neighbours) - self._residual**2
        self.std = np.sqrt(np.where(variance > 1e-13 * squares, variance, 0))
        return bool((variance >= 0.25 * squares).all())

    def _parts(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Some maps in the working precision; the same, flat, with a row to spare; and as much free room."""
        count, height, width = self.values.shape
        at_once = min(max(_CACHED_BYTES // (height * width * self._centres.itemsize), 1), count)
        padded, scratch = np.zeros((2, at_once * height * width + width + 1), self._centres.dtype)
        for first in range(0, count, at_once):
            values = self._scaled[first : first + at_once]
            cells = padded[: values.size].reshape(values.shape)
            cells[...] = values
            yield slice(first, first + at_once), cells, padded, scratch[: values.size]

    def _centre(self, some: slice, cells: np.ndarray) -> None:
        cells.reshape(len(cells), -1)[...] -= self._centres[some, None]

    def _box_deviations(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        owners, offsets = owners_of(counts), offsets_of(counts)
        rows, columns = self.lattice.sides(owners, boxes)
        sums = np.empty(len(boxes))
        for some, cells, *_ in self._parts():
            self._centre(some, cells)
            own = slice(offsets[some.start], offsets[some.start + len(cells)])
            sums[own] = _box_forms(rows[own], cells, columns[own], counts[some])
        return sums - self._residual[owners] * areas(boxes)

    def _shape_deviations(self, counts: np.ndarray, shapes: Shapes) -> np.ndarray:
        owners, sums, is_mask = owners_of(counts), np.empty(len(shapes)), shapes.is_mask
        if not is_mask.all():
            per_map = np.bincount(owners[~is_mask], minlength=len(counts))
            sums[~is_mask] = self._box_deviations(per_map, shapes.bounds[~is_mask])
        for rows, stencils, places in self.lattice.stencils(owners, shapes):
            own = owners[rows]
            sums[rows] = self._mask_sums(own, stencils, places) - self._residual[own] * shapes.areas[rows]
        return sums

    def _mask_sums(self, owners: np.ndarray, stencils: Stencils, places: np.ndarray) -> np.ndarray:
        sums, at_once = np.empty(len(owners)), max(_CACHED_BYTES // 16 // self.values[0].size, 1)
        for first in range(owners[0], owners[-1] + 1, at_once):
            some = slice(first, first + at_once)
            own = slice(*np.searchsorted(owners, [some.start, some.stop]))
            cells = self._scaled[some] - self._centres[some, None, None].astype(np.float64)
            sums[own] = stencils.sums(places[own], owners[own] - first, cells, self.lattice.y.totals[some])
        return sums

    def squared_ceilings(self, counts: np.ndarray, boxes: np.ndarray | Shapes) -> np.ndarray:
        return self.lattice.squared_ceilings(counts, Shapes.of(boxes))

    def _box_shares(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        owners = owners_of(counts)
        sizes, boxes = self.lattice.canvases[owners], self.lattice.on_canvases(owners, boxes)

        def parts(axis: int) -> np.ndarray:
            cells = self.values.shape[2 - axis]
            ends = boxes[:, axis::2] * (cells / sizes[:, axis])[:, None]
            return np.diff(np.clip(np.arange(cells + 1), ends[:, :1], ends[:, 1:]))

        values, counts = self.values[counts > 0].astype(np.float64), counts[counts > 0]
        totals = np.repeat(values.sum(axis=(1, 2)), counts)
        return ratio(_box_forms(parts(1), values, parts(0), counts), totals, np.nan)

    def edges(self) -> Iterator[np.ndarray]:
        """Where the cells begin and end on each image: (n, W + 1) along x, then (n, H + 1) along y."""
        for axis, cells in enumerate(self.values.shape[:0:-1]):
            edges = self.lattice.canvases[:, axis, None] * np.linspace(0, 1, cells + 1)
            edges -= self.lattice.margins[:, axis, None]
            # Rounding must not leave a sliver of a cell of padding on the image.
            side = self.sizes[:, axis, None]
            yield np.where(edges < 1e-9, 0, np.where(edges > side - 1e-9, side, edges))

    def peaks(self) -> np.ndarray:
        return highest_points(self.values, *self.edges())

    def picture(self, index: int, width: int, height: int) -> np.ndarray:
        def matrix(cells: int, pixels: int) -> np.ndarray:
            first, length = np.arange(pixels), np.array([pixels])
            return Axis(cells, length, length).sums(np.zeros_like(first), first, first + 1)

        grid = self.values[index]
        return matrix(grid.shape[0], height) @ grid @ matrix(grid.shape[1], width).T


def _box_forms(rows: np.ndarray, cells: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """rowsᵀ · cells · columns for each box. Neighbouring maps with equally many boxes share one product."""
    rows = np.ascontiguousarray(rows, cells.dtype)
    mixed = np.empty((len(rows), cells.shape[2]), cells.dtype)
    first = start = 0
    for count, alike in groupby(counts.tolist()):
        maps = len(list(alike))
        span, shape = slice(start, start + maps * count), (maps, count, -1)
        if count:
            np.matmul(rows[span].reshape(shape), cells[first : first + maps], out=mixed[span].reshape(shape))
        first, start = first + maps, span.stop
    return np.einsum("bw,bw->b", mixed, columns)
