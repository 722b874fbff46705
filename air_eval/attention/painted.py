"""Weights painted onto boxes, without making the painted map.

A region's sum is Σ wᵢ·|bᵢ ∩ B|, and the variance is a quadratic form in the boxes' pairwise overlaps.
"""

from itertools import pairwise

import numpy as np

from air_eval.attention.field import Field, areas, highest_points, piece_by_piece, ratio, rescaled
from air_eval.attention.rounding import COARSEST, levelled, relative_noise, rounded, significant_bits
from air_eval.attention.shapes import Shapes
from air_eval.ragged import owners_of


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

        if len(firsts) == len(weights):
            mixed = self._mix_own_sets()
        else:
            overlaps = overlaps_of(self._corners[:, :, :, None], self._corners[:, :, None, :])
            mixed = np.empty_like(weights)
            for matrix, (first, stop) in zip(overlaps, pairwise([*firsts.tolist(), len(weights)])):
                np.dot(weights[first:stop], matrix, out=mixed[first:stop])
        variance = np.einsum("np,np->n", mixed, weights) / pixels - self.mean**2

        # Where most digits cancelled, as for nearly equal weights on tiles, add up the pieces instead.
        scale = np.einsum("np,np->n", np.abs(weights), np.sqrt(set_areas)[self._set_of]) ** 2 / pixels
        for row in np.flatnonzero(variance < 1e-7 * scale):
            (cells,), (x_edges,), (y_edges,) = self._pieces(slice(row, row + 1))
            variance[row] = np.diff(y_edges) @ (cells - self.mean[row]) ** 2 @ np.diff(x_edges) / pixels[row]
        self.std = np.sqrt(np.where(variance > 1e-24 * scale, variance, 0))
        self._level(stored, pixels)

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

    def _box_deviations(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        sums = self._sums(self._weights, counts, boxes) - np.repeat(self.mean, counts) * areas(boxes)
        return sums * np.repeat(self.std > 0, counts)

    def _box_shares(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        sums = self._sums(ratio(self._weights, self._areas, 0), counts, boxes)
        return ratio(sums, np.repeat(self._weights.sum(axis=1), counts), np.nan)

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
        step = max(1, (1 << 16) // self._weights.shape[1] ** 2)
        rows = [slice(first, first + step) for first in range(0, len(self.sizes), step)]
        return np.concatenate([highest_points(*self._pieces(some)) for some in rows])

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

    def _sums(self, weights: np.ndarray, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        owners = owners_of(counts)
        proposals = self._corners.take(self._set_of[owners], axis=1)
        overlaps = overlaps_of(proposals, boxes.T.astype(np.int16)[:, :, None])
        return np.einsum("bp,bp->b", overlaps, weights.take(owners, axis=0))

    def _pieces(self, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The painted maps on the uneven grids that their boxes' edges draw, and those edges."""
        corners, sizes = self._corners[:, self._set_of[rows]], self.sizes[rows]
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


def box_contrasts(corners: np.ndarray, pixels: np.ndarray, counts: np.ndarray, shapes: Shapes) -> np.ndarray:
    """(k, P): the weights of (4, n, P) proposals in each region's mean less its image's."""

    def covered(own: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        return overlaps_of(corners.take(owners_of(own), axis=1), boxes.T.astype(np.int16)[:, :, None])

    shares = areas(corners.transpose(1, 2, 0)) / pixels[:, None]
    return piece_by_piece(covered, counts, shapes) / shapes.areas[:, None] - np.repeat(shares, counts, axis=0)


def box_covariances(corners: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """(n, P, P): of each pair of (4, n, P) proposals, over their image's pixels."""
    both = overlaps_of(corners[..., None], corners[:, :, None]) / pixels[:, None, None]
    shares = both.diagonal(axis1=1, axis2=2)
    return both - shares[:, :, None] * shares[:, None]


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


def overlaps_of(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Areas of intersection, for boxes whose first axis is x0, y0, x1, y1."""
    sides = np.minimum(first[2:], second[2:])
    starts = np.maximum(first[:2], second[:2])
    np.maximum(sides, starts, out=sides)
    sides -= starts
    return np.multiply(sides[0], sides[1], dtype=np.int32).astype(np.float64)
