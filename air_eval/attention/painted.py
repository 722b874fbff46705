"""Weights painted onto boxes, without making the painted map.

A region's sum is Σ wᵢ·|bᵢ ∩ B|, and the variance is a quadratic form in the boxes' pairwise overlaps.
"""

from itertools import pairwise

import numpy as np

from air_eval.attention.field import Field, areas, highest_points, ratio, rescaled
from air_eval.attention.overlaps import PAIRS_AT_ONCE, overlaps_of, region_overlaps
from air_eval.attention.rounding import COARSEST, levelled, relative_noise, rounded, significant_bits
from air_eval.attention.shapes import Shapes
from air_eval.ragged import owners_of, slices

MANY_BOXES = 256
"""With more boxes than this, a map is drawn by running sums, whose time is that of its pieces alone."""


class Painted(Field):
    """(n, P) weights on the (u, P, 4) sets of boxes that `box_set` picks. It is fastest sorted by set."""

    def __init__(
        self, weights: np.ndarray, boxes: np.ndarray, box_set: np.ndarray, sizes: np.ndarray
    ) -> None:
        self.sizes = sizes
        firsts = np.flatnonzero(np.r_[True, (np.diff(box_set) != 0) | np.diff(sizes, axis=0).any(axis=1)])
        self._set_of = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(weights)))
        sets = whole_pixels(boxes[box_set[firsts]], sizes[firsts, None])
        self._corners = np.ascontiguousarray(sets.transpose(2, 0, 1))
        set_areas = areas(sets)
        self._areas = set_areas[self._set_of]

        # A box with no pixels, such as a row of padding, paints nothing whatever its weight.
        stored = levelled(np.where(self._areas > 0, weights, 0))
        weights = stored.astype(np.float64)
        magnitudes = np.abs(weights).max(axis=1)
        self.is_signed, self.is_empty = weights.min(axis=1) < 0, magnitudes == 0
        self._weights = weights = rescaled(weights, magnitudes)
        pixels = sizes.prod(axis=1, dtype=np.float64)
        self.mean = np.einsum("np,np->n", weights, self._areas) / pixels

        # Boxes may be so many that their pairs outnumber the pixels.
        by_pieces = weights.shape[1] > MANY_BOXES and weights.shape[1] ** 2 > 4 * pixels.max()
        variance = np.zeros(len(weights)) if by_pieces else self._squares(firsts) / pixels - self.mean**2

        # Where most digits cancelled, as for nearly equal weights on tiles, add up the pieces instead.
        scale = np.einsum("np,np->n", np.abs(weights), np.sqrt(set_areas)[self._set_of]) ** 2 / pixels
        for row in np.flatnonzero(variance < 1e-7 * scale):
            (cells,), (x_edges,), (y_edges,) = self._pieces(slice(row, row + 1))
            variance[row] = np.diff(y_edges) @ (cells - self.mean[row]) ** 2 @ np.diff(x_edges) / pixels[row]
        self.std = np.sqrt(np.where(variance > 1e-24 * scale, variance, 0))
        self._level(stored, pixels)

    def _squares(self, firsts: np.ndarray) -> np.ndarray:
        """The sum of each map's squares. `firsts` holds the first map of each set of boxes."""
        weights, count = self._weights, self._weights.shape[1]
        if len(firsts) == len(weights) and count <= MANY_BOXES:
            return np.einsum("np,np->n", self._mix_own_sets(), weights)
        mixed, step = np.empty_like(weights), max(4 * PAIRS_AT_ONCE // (count * len(firsts)), 1)
        for some in slices(count, step):
            overlaps = overlaps_of(self._corners[:, :, :, None], self._corners[:, :, None, some])
            for matrix, (first, stop) in zip(overlaps, pairwise([*firsts.tolist(), len(weights)])):
                np.matmul(weights[first:stop], matrix, out=mixed[first:stop, some])
        return np.einsum("np,np->n", mixed, weights)

    def _level(self, stored: np.ndarray, pixels: np.ndarray) -> None:
        """Take for flat the maps whose pieces differ only by the rounding of their `stored` weights."""
        rows = np.flatnonzero((self.std > 0) & (self.std <= COARSEST * np.abs(self.mean)))
        if not len(rows):
            return
        noise = relative_noise(stored[rows])
        close = self.std[rows] <= noise * np.abs(self.mean[rows])
        for row, share in zip(rows[close].tolist(), noise[close]):
            (cells,), (x_edges,), (y_edges,) = self._pieces(slice(row, row + 1))
            cells = cells[np.diff(y_edges) > 0][:, np.diff(x_edges) > 0]
            # A box over the whole image lifts every piece alike, however its weight was rounded.
            ground = self._weights[row, self._areas[row] == pixels[row]].sum()
            if np.ptp(cells) <= share * np.abs(cells - ground).max():
                self.std[row] = 0

    def _box_deviations(self, counts: np.ndarray, boxes: np.ndarray | Shapes) -> np.ndarray:
        sums = self._sums(self._weights, counts, boxes) - np.repeat(self.mean, counts) * areas(boxes)
        return sums * np.repeat(self.std > 0, counts)

    def _box_shares(self, counts: np.ndarray, boxes: np.ndarray | Shapes) -> np.ndarray:
        sums = self._sums(ratio(self._weights, self._areas, 0), counts, boxes)
        return ratio(sums, np.repeat(self._weights.sum(axis=1), counts), np.nan)

    def _shape_deviations(self, counts: np.ndarray, shapes: Shapes) -> np.ndarray:
        return self._box_deviations(counts, shapes)

    def _shape_shares(self, counts: np.ndarray, shapes: Shapes) -> np.ndarray:
        return self._box_shares(counts, shapes)

    def squared_ceilings(self, counts: np.ndarray, boxes: np.ndarray | Shapes) -> np.ndarray:
        pixels, sets = self.sizes.prod(axis=1, dtype=np.float64), np.repeat(self._set_of, counts)
        contrasts = box_contrasts(self._corners[:, self._set_of], pixels, counts, Shapes.of(boxes))
        squares = np.empty(len(sets))
        for rows in np.split(np.arange(len(sets)), np.flatnonzero(np.diff(sets)) + 1) if len(sets) else ():
            first = np.searchsorted(self._set_of, sets[rows[:1]])
            (covariance,) = box_covariances(self._corners[:, sets[rows[:1]]], pixels[first])
            # The ridge stands in for a pseudo-inverse: boxes may repeat, tile the image or be padding.
            covariance.flat[:: len(covariance) + 1] += 1e-12 * self._areas[first[0]] / pixels[first] + 1e-24
            own = contrasts[rows].T
            squares[rows] = (own * np.linalg.solve(covariance, own)).sum(axis=0)
        return squares

    def peaks(self) -> np.ndarray:
        step = max(1, MANY_BOXES**2 // self._weights.shape[1] ** 2)
        return np.concatenate([highest_points(*self._pieces(some)) for some in slices(len(self.sizes), step)])

    def picture(self, index: int, width: int, height: int) -> np.ndarray:
        if self.std[index] == 0:
            return np.full((height, width), self.mean[index])
        x = (np.arange(width) + 0.5) * self.sizes[index, 0] / width
        y = (np.arange(height) + 0.5) * self.sizes[index, 1] / height
        return self._sample(slice(index, index + 1), x[None], y[None])[0]

    def _mix_own_sets(self) -> np.ndarray:
        """Weights times overlaps where no two maps share a set: each pair once, for all maps at a time."""
        corners, weights = self._corners.transpose(0, 2, 1).copy(), self._weights.T.copy()
        mixed = np.zeros_like(weights)
        for shift in range(1, len(weights)):
            overlaps = overlaps_of(corners[:, :-shift], corners[:, shift:])
            overlaps *= weights[shift:]
            mixed[:-shift] += overlaps
        return 2 * mixed.T + self._areas * self._weights

    def _sums(self, weights: np.ndarray, counts: np.ndarray, boxes: np.ndarray | Shapes) -> np.ndarray:
        owners, shapes, sums = owners_of(counts), Shapes.of(boxes), np.empty(len(boxes))
        step = max(2 * PAIRS_AT_ONCE // weights.shape[1], 1)
        for rows in np.split(np.arange(len(sums)), range(step, len(sums), step)):
            overlaps = region_overlaps(self._corners, self._set_of[owners[rows]], shapes.take(rows))
            sums[rows] = np.einsum("bp,bp->b", overlaps, weights.take(owners[rows], axis=0))
        return sums

    def _pieces(self, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The painted maps on the uneven grids that their boxes' edges draw, and those edges."""
        corners, sizes = self._corners[:, self._set_of[rows]], self.sizes[rows]
        if corners.shape[2] > MANY_BOXES:
            (weights,) = self._weights[rows]
            return _running_sums(weights, corners[:, 0], sizes[0])
        x_edges, y_edges = (
            np.sort(np.column_stack([np.zeros(len(sizes)), *corners[axis::2], sizes[:, axis]]))
            for axis in (0, 1)
        )
        return self._sample(rows, x_edges[:, :-1], y_edges[:, :-1]), x_edges, y_edges

    def _sample(self, rows: slice, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        x0, y0, x1, y1 = self._corners[:, self._set_of[rows], :, None]
        across = (x0 <= x[:, None]) & (x[:, None] < x1)
        down = (y0 <= y[:, None]) & (y[:, None] < y1)
        return (down * self._weights[rows, :, None]).transpose(0, 2, 1) @ across.astype(np.float64)


def _running_sums(
    weights: np.ndarray, corners: np.ndarray, size: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`_pieces` of one map. The sums are of whole numbers, so a box that has ended leaves nothing behind."""
    (x_edges, x), (y_edges, y) = (
        np.unique(np.r_[0, size[axis], *corners[axis::2]], return_inverse=True) for axis in (0, 1)
    )
    (x0, x1), (y0, y1) = x[2:].reshape(2, -1), y[2:].reshape(2, -1)
    unit = np.ldexp(1.0, np.frexp(np.abs(weights).sum())[1] - 62)
    whole = np.copysign(np.ceil(np.abs(weights) / unit), weights).astype(np.int64)
    cells = np.zeros((len(y_edges), len(x_edges)), np.int64)
    for rows, columns, sign in ((y0, x0, 1), (y0, x1, -1), (y1, x0, -1), (y1, x1, 1)):
        np.add.at(cells, (rows, columns), sign * whole)
    above, painted = np.zeros(len(x_edges), np.int64), cells.view(np.float64)
    for row, result in zip(cells, painted):
        above += row.cumsum()
        np.multiply(above, unit, out=result)
    return painted[None, :-1, :-1], x_edges[None].astype(np.float64), y_edges[None].astype(np.float64)


def box_contrasts(corners: np.ndarray, pixels: np.ndarray, counts: np.ndarray, shapes: Shapes) -> np.ndarray:
    """(k, P): the weights of (4, n, P) proposals in each region's mean less its image's."""
    shares = areas(corners.transpose(1, 2, 0)) / pixels[:, None]
    covered = region_overlaps(corners, owners_of(counts), shapes)
    return covered / shapes.areas[:, None] - np.repeat(shares, counts, axis=0)


def box_covariances(corners: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(n, P, P): of each pair of (4, n, P) proposals, over their image's pixels."""
    count, shares = corners.shape[2], areas(corners.transpose(1, 2, 0)) / pixels[:, None]
    covariances, step = np.empty((len(pixels), count, count)), max(PAIRS_AT_ONCE // count, 1)
    for some in slices(count, step):
        both = overlaps_of(corners[:, :, some, None], corners[:, :, None]) / pixels[:, None, None]
        np.subtract(both, shares[:, some, None] * shares[:, None], out=covariances[:, some])
    return covariances


def narrowed_if_flat(
    weights: np.ndarray, frames: np.ndarray, boxes: np.ndarray, box_set: np.ndarray
) -> np.ndarray:
    """The (n, P) means of `frames`, in the frames' precision where that shows them to paint a flat map."""
    extents = boxes[:, :, 2:].max(axis=1).astype(np.int64)
    shares = ratio(areas(boxes), extents.prod(axis=1)[:, None], 0)
    at_corner = (boxes[:, :, :2] == 0).all(axis=2) & (shares > 0)
    corner, mean = (np.einsum("np,np->n", weights, part[box_set]) for part in (at_corner, shares))
    with np.errstate(invalid="ignore"):
        rows = np.flatnonzero(np.abs(corner - mean) < COARSEST * np.abs(mean))
    if not len(rows):
        return weights
    narrow = rounded(weights[rows], significant_bits(frames[rows])[:, None])
    flat = Painted(narrow, boxes, box_set[rows], extents[box_set[rows]]).std == 0
    weights = weights.copy()
    weights[rows[flat]] = narrow[flat]
    return weights


def whole_pixels(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Boxes truncated to integers and clipped to their images. One turned inside out has no pixels."""
    clipped = np.clip(boxes, 0, np.concatenate([sizes, sizes], axis=-1)).astype(np.int16)
    np.maximum(clipped[..., 2:], clipped[..., :2], out=clipped[..., 2:])
    return clipped
