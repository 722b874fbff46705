"""Where grids lie on their images: all that a score needs but the values.

Interpolation is Ry · A · Rxᵀ. A box's sum is therefore uᵀ A v, where u and v sum the rows of Ry and Rx
that the box covers, and the sum of squares needs only the tridiagonal matrices RᵀR.
"""

from collections.abc import Iterator

import numpy as np

from air_eval.attention.field import ratio
from air_eval.attention.shapes import Shapes
from air_eval.attention.stencils import Stencils, distinct_sides, stencils_of
from air_eval.ragged import in_parts, owners_of

_RUNS_AT_ONCE = 1 << 22
_CELLS_AT_ONCE = 1 << 22


class Axis:
    """The interpolation of `cells` values to several lengths: half-pixel centres, clamped edges.

    The pixels between two cell centres form a run, in which the next cell's weight grows linearly. So
    every sum over pixels is an arithmetic series per run. Arrays here are (runs or cells, items).
    The cells may span longer `canvases`, of which only the middle `pixels` count.
    """

    def __init__(self, cells: int, pixels: np.ndarray, canvases: np.ndarray) -> None:
        (pixels, lengths), self._length_of = distinct_sides(pixels, canvases)
        margins = (lengths - pixels) // 2
        self._runs = np.arange(-1, cells + 1)[:, None]
        starts = -((cells - (2 * self._runs + 1) * lengths) // (2 * cells))
        self._starts = np.clip(starts, margins, margins + pixels).astype(np.float64)
        self._pitch = cells / lengths

        counts, fractions = self._run_means(self._starts, self._pitch)
        upper = counts * fractions
        squares = upper * fractions + self._pitch**2 * counts * (counts**2 - 1) / 12
        beside = upper - squares
        beside[-1] = 0
        self.totals = self._per_cell(counts, counts - upper, upper).T[self._length_of]
        """Per map, the column sums of R."""
        self.diagonal = self._per_cell(counts, counts - 2 * upper + squares, squares).T[self._length_of]
        self.beside = beside[1:].T[self._length_of]
        """Per map, RᵀR's entry between each cell and the next; 0 for the last cell."""

    def sums(self, owners: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """(intervals, cells): the rows of R summed over the canvas's pixels from `first` to before `stop`."""
        lengths = self._length_of[owners]
        starts = self._starts.take(lengths, axis=1)
        np.maximum(starts, first.astype(np.float64), out=starts)
        np.minimum(starts, stop.astype(np.float64), out=starts)
        counts, upper = self._run_means(starts, self._pitch[lengths])
        upper *= counts
        return self._per_cell(counts, counts - upper, upper).T

    def whitened(self, owners: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """L⁻¹ times (cells, …, k) sums, where LLᵀ is the RᵀR of each one's owner.

        Their squared length is that of the pixels behind the sums, projected on what the cells can make.
        """
        # The ridge stands in for a pseudo-inverse, where cells outnumber pixels or lie on the padding.
        ridge = 1e-10 * self.diagonal.T + 1e-15
        result, coupling, last = np.empty_like(sums), np.zeros(ridge.shape[1]), 0.0
        for cell, (diagonal, beside) in enumerate(zip(self.diagonal.T, self.beside.T)):
            pivot = np.sqrt(np.maximum(diagonal - coupling**2, 0) + ridge[cell])
            result[cell] = last = (sums[cell] - coupling[owners] * last) / pivot[owners]
            coupling = beside / pivot
        return result

    def _run_means(self, starts: np.ndarray, pitch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each run's number of pixels, and the mean weight that they give to the next cell."""
        fractions = starts[:-1] + starts[1:]
        fractions *= pitch / 2
        fractions -= self._runs[:-1] + 0.5
        return starts[1:] - starts[:-1], fractions

    @staticmethod
    def _per_cell(counts: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """Add what each cell gets from the runs on its two sides. The outer runs are clamped to one cell."""
        upper = upper[:-1].copy()
        upper[0], lower[-1] = counts[0], counts[-1]
        upper += lower[1:]
        return upper


class Lattice:
    """n grids of one shape, each spanning its image or a larger canvas with the image in its middle."""

    def __init__(self, shape: tuple[int, ...], sizes: np.ndarray, canvases: np.ndarray | None = None) -> None:
        self.shape, self.sizes, self.canvases = shape, sizes, sizes if canvases is None else canvases
        self.margins = (self.canvases - sizes) // 2
        self.x, self.y = (Axis(shape[1 - i], sizes[:, i], self.canvases[:, i]) for i in (0, 1))

    def on_canvases(self, owners: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        return boxes if self.canvases is self.sizes else boxes + np.tile(self.margins, 2)[owners]

    def sides(self, owners: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """u and v of each box: (k, H) and (k, W)."""
        x0, y0, x1, y1 = self.on_canvases(owners, boxes).T
        return self.y.sums(owners, y0, y1), self.x.sums(owners, x0, x1)

    def stencils(
        self, owners: np.ndarray, shapes: Shapes
    ) -> Iterator[tuple[np.ndarray, Stencils, np.ndarray]]:
        """The regions that are masks, some at a time: their rows, stencils, and each one's place in those."""
        masks = np.flatnonzero(shapes.is_mask)
        for some in in_parts(shapes.piece_counts[masks], _RUNS_AT_ONCE) if len(masks) else ():
            rows = masks[some]
            numbers, firsts, places = np.unique(
                shapes.mask_numbers[rows], return_index=True, return_inverse=True
            )
            maps = owners[rows[firsts]]
            yield (
                rows,
                stencils_of(shapes.masks, numbers, self.sizes[maps], self.canvases[maps], *self.shape),
                places,
            )

    def mask_weights(self, owners: np.ndarray, shapes: Shapes) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows of some masks, and the (k, H, W) weights of the cells in their sums."""
        for rows, stencils, places in self.stencils(owners, shapes):
            for some in in_parts(np.full(len(rows), np.prod(self.shape)), _CELLS_AT_ONCE):
                yield (
                    rows[some],
                    stencils.dense(places[some], self.y.totals[owners[rows[some]]], self.shape[1]),
                )

    def squared_ceilings(self, counts: np.ndarray, shapes: Shapes) -> np.ndarray:
        """cᵀG⁻¹c for each region, where c weighs the cells into its mean less the image's."""
        owners, pixels = owners_of(counts), self.sizes.astype(np.float64)
        lengths = (shapes.bounds[:, 2:] - shapes.bounds[:, :2]).astype(np.float64)

        def along(axis: Axis, sums: np.ndarray, side: int) -> np.ndarray:
            whole = pixels[owners, side]
            contrasts = ratio(sums.T, lengths[:, side], 0) - axis.totals[owners].T / whole
            return whole * np.square(axis.whitened(owners, contrasts)).sum(axis=0)

        rows, columns = self.sides(owners, shapes.bounds)
        down, across = along(self.y, rows, 1), along(self.x, columns, 0)
        squares, areas = down + across + down * across, shapes.areas
        for masks, weights in self.mask_weights(owners, shapes):
            own, whole = owners[masks], pixels[owners[masks]].prod(axis=1)
            means = self.y.totals[own].T[:, None] * self.x.totals[own].T / whole
            contrasts = ratio(weights.transpose(1, 2, 0), areas[masks], 0) - means
            white = self.x.whitened(own, self.y.whitened(own, contrasts).swapaxes(0, 1))
            squares[masks] = whole * np.square(white).sum(axis=(0, 1))
        return squares
