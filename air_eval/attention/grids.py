"""Grids stretched over their images by bilinear interpolation, without making the stretched map."""

from collections.abc import Callable, Iterator
from itertools import groupby

import numpy as np

from air_eval.attention.cells import cell_sums
from air_eval.attention.field import Field, areas, highest_points, ratio, rescaled
from air_eval.attention.lattice import Axis, Lattice
from air_eval.attention.rounding import levelled
from air_eval.attention.shapes import Shapes
from air_eval.attention.stencils import Stencils
from air_eval.ragged import offsets_of, owners_of

_CACHED_BYTES = 1 << 19
"""Maps are taken this much at a time, so that all passes but the first find them in the cache."""
CELLS_FOR_BANDS = 1 << 15
"""From this size a map is worth calls of its own, which pass over its empty rows."""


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
        # Single precision halves the work on large maps, and maps of fixations have many rows of zeros
        # unless they are centred. Either saving stands unless the variance cancels.
        is_narrow = flat.shape[1] >= 1024 and self._scaled.itemsize <= 4
        is_sparse = flat.shape[1] >= CELLS_FOR_BANDS and _have_empty_rows(values)
        precision = np.float32 if is_narrow else np.float64
        is_done = is_sparse and self._standardise(precision, _bands(values))
        if not is_done and not (is_narrow and self._standardise(np.float32)):
            self._standardise(np.float64)
        self.std[low == high] = 0

    def _standardise(self, precision: type[np.floating], bands: list[slice] | None = None) -> bool:
        """Set the mean and deviation, and tell whether every variance kept most of its digits.

        With `bands`, each map is zero outside those rows, and is not centred.
        """
        x, y, width = self.lattice.x, self.lattice.y, self.values.shape[2]
        pixels = self.sizes.prod(axis=1, dtype=np.float64)
        self._centres, self._bands = np.zeros(len(pixels), precision), bands
        # RᵀR joins each cell to itself and its neighbours: the shifts of the two, and their weights.
        pairs = (
            (0, 0, y.diagonal, x.diagonal),
            (0, 1, y.diagonal, x.beside),
            (0, width, y.beside, x.diagonal),
            (0, width + 1, y.beside, x.beside),
            (1, width, y.beside, x.beside),
        )
        rows, columns = (np.array([pair[axis] for pair in pairs], precision) for axis in (2, 3))
        row_sums = np.zeros((*rows.shape, 1), precision)
        totals, residuals = x.totals.astype(precision)[:, :, None], np.zeros_like(row_sums[0])
        for some, band, cells, padded, scratch in self._parts():
            if not bands:
                self._centres[some] = (
                    np.vecdot(y.totals[some], (cells @ totals[some])[:, :, 0]) / pixels[some]
                )
                self._centre(some, cells)
            np.matmul(cells, totals[some], out=residuals[some, band])
            size, products = cells.size, scratch.reshape(cells.shape)
            for (first, second, *_), own, out in zip(
                pairs, columns[:, some, :, None], row_sums[:, some, band]
            ):
                np.multiply(padded[first : first + size], padded[second : second + size], out=scratch)
                np.matmul(products, own, out=out)
        self._residual = np.vecdot(y.totals, residuals[:, :, 0]) / pixels
        squares, *neighbours = np.vecdot(rows, row_sums[..., 0], dtype=np.float64) / pixels
        self.mean = self._centres + self._residual
        variance = squares + 2 * sum(neighbours) - self._residual**2
        self.std = np.sqrt(np.where(variance > 1e-13 * squares, variance, 0))
        return bool((variance >= 0.25 * squares).all())

    def _parts(self) -> Iterator[tuple[slice, slice, np.ndarray, np.ndarray, np.ndarray]]:
        """Some maps and the rows that count; those in the working precision; the same, flat, with a row of
        zeros after them; and as much free room."""
        count, height, width = self.values.shape
        fitting = min(max(_CACHED_BYTES // (height * width * self._centres.itemsize), 1), count)
        at_once = 1 if self._bands else fitting
        padded, scratch = np.empty((2, at_once * height * width + width + 1), self._centres.dtype)
        for first in range(0, count, at_once):
            some, band = slice(first, first + at_once), self._bands[first] if self._bands else slice(None)
            values = self._scaled[some, band]
            cells = padded[: values.size].reshape(values.shape)
            cells[...], padded[values.size : values.size + width + 1] = values, 0
            yield some, band, cells, padded, scratch[: values.size]

    def _centre(self, some: slice, cells: np.ndarray) -> None:
        cells.reshape(len(cells), -1)[...] -= self._centres[some, None]

    def _box_deviations(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        owners, offsets = owners_of(counts), offsets_of(counts).tolist()
        rows, columns = self.lattice.sides(owners, boxes)
        rows, mixed = (
            np.ascontiguousarray(rows, self._centres.dtype),
            np.empty(columns.shape, self._centres.dtype),
        )
        for some, band, cells, *_ in self._parts():
            if not self._bands:
                self._centre(some, cells)
            own = slice(offsets[some.start], offsets[some.start + len(cells)])
            _mix_rows(rows[own, band], cells, counts[some], mixed[own])
        return np.einsum("bw,bw->b", mixed, columns) - self._residual[owners] * areas(boxes)

    def _shape_deviations(self, counts: np.ndarray, shapes: Shapes) -> np.ndarray:
        owners, sums = owners_of(counts), _of_boxes(self._box_deviations, counts, shapes)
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
        mixed = np.empty((len(boxes), values.shape[2]))
        _mix_rows(parts(1), values, counts, mixed)
        return ratio(np.einsum("bw,bw->b", mixed, parts(0)), totals, np.nan)

    def _shape_shares(self, counts: np.ndarray, shapes: Shapes) -> np.ndarray:
        shares = _of_boxes(self._box_shares, counts, shapes)
        if len(rows := np.flatnonzero(shapes.is_mask)):
            owners, (widths, heights) = owners_of(counts)[rows], map(np.diff, self.edges())
            cells_a_pixel = self.values[0].size / self.lattice.canvases.prod(axis=1)
            on_image = np.vecdot(heights, (self.values @ widths[:, :, None])[:, :, 0]) * cells_a_pixel
            sums = cell_sums(self.values, self.lattice, owners, shapes.take(rows))
            shares[rows] = ratio(sums, on_image[owners])
        return shares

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


def _of_boxes(
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray], counts: np.ndarray, shapes: Shapes
) -> np.ndarray:
    """A measure of the regions that are boxes, with room for that of the masks."""
    values, is_box = np.empty(len(shapes)), ~shapes.is_mask
    if is_box.any():
        per_map = np.bincount(owners_of(counts)[is_box], minlength=len(counts))
        values[is_box] = measure(per_map, shapes.bounds[is_box])
    return values


def _have_empty_rows(values: np.ndarray) -> bool:
    """Whether most maps begin or end with a row of zeros."""
    return bool((values[:, 0].any(axis=1) & values[:, -1].any(axis=1)).mean() < 0.5)


def _bands(values: np.ndarray) -> list[slice]:
    """Of each map, the rows from the first to the last that is not all zero."""
    width, marks = values.shape[2], ((grid != 0).tobytes() for grid in values)
    return [slice(max(own.find(1), 0) // width, max(own.rfind(1), 0) // width + 1) for own in marks]


def _mix_rows(rows: np.ndarray, cells: np.ndarray, counts: np.ndarray, mixed: np.ndarray) -> None:
    """Fill in rowsᵀ · cells for each box. Neighbouring maps with equally many boxes share one product."""
    first = start = 0
    for count, alike in groupby(counts.tolist()):
        maps = len(list(alike))
        span, shape = slice(start, start + maps * count), (maps, count, -1)
        if count:
            np.matmul(rows[span].reshape(shape), cells[first : first + maps], out=mixed[span].reshape(shape))
        first, start = first + maps, span.stop
