"""What the metrics ask of maps that lie over their images, whatever form the maps have."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from air_eval.attention.shapes import Shapes
from air_eval.ragged import in_parts, offsets_of, owners_of

_PIECES_AT_ONCE = 1 << 13


class Field(ABC):
    """n maps, each over an image of `sizes[i]` = width, height.

    Boxes are x0, y0, x1, y1 in whole pixels within the image, and come map by map: the first
    `counts[0]` belong to the first map, and so on. `Shapes` may stand in their place, and hold masks.
    """

    sizes: np.ndarray
    mean: np.ndarray
    """Over the image's pixels, in units that only need to agree with `std`."""
    std: np.ndarray
    """Exactly 0 for a flat map."""
    is_empty: np.ndarray
    """The map is zero everywhere, so it holds no attention."""
    is_signed: np.ndarray

    def deviations(self, counts: np.ndarray, boxes: np.ndarray | Shapes) -> np.ndarray:
        """The sum of map − mean over each region's pixels."""
        if isinstance(boxes, Shapes):
            return self._shape_deviations(counts, boxes)
        return self._box_deviations(counts, boxes)

    def cell_shares(self, counts: np.ndarray, boxes: np.ndarray | Shapes) -> np.ndarray:
        """Each region's share of the weight, each cell or proposal counting by its part inside the region."""
        if isinstance(boxes, Shapes):
            return self._shape_shares(counts, boxes)
        return self._box_shares(counts, boxes)

    def squared_ceilings(self, counts: np.ndarray, boxes: np.ndarray | Shapes) -> np.ndarray:
        """The square of the highest AiR-E that a map of this form could have on each region.

        Here every pixel is free, and so the best map is the region itself.
        """
        return np.repeat(self.sizes.prod(axis=1), counts) / areas(boxes) - 1

    def _shape_deviations(self, counts: np.ndarray, shapes: Shapes) -> np.ndarray:
        return piece_by_piece(self._box_deviations, counts, shapes)

    def _shape_shares(self, counts: np.ndarray, shapes: Shapes) -> np.ndarray:
        return piece_by_piece(self._box_shares, counts, shapes)

    @abstractmethod
    def _box_deviations(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _box_shares(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def peaks(self) -> np.ndarray:
        """(n, 2) x, y of each map's highest point."""

    @abstractmethod
    def picture(self, index: int, width: int, height: int) -> np.ndarray:
        """One map as a (height, width) array."""


def piece_by_piece(
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray], counts: np.ndarray, shapes: Shapes
) -> np.ndarray:
    """Add up a measure of boxes over each region's pieces."""
    if not shapes.is_mask.any():
        return measure(counts, shapes.bounds)
    owners, sums = owners_of(counts), []
    for rows in in_parts(shapes.piece_counts, _PIECES_AT_ONCE):
        piece_counts, pieces = shapes.take(rows).pieces()
        per_map = np.bincount(owners[rows], piece_counts, len(counts)).astype(np.int64)
        sums.append(np.add.reduceat(measure(per_map, pieces), offsets_of(piece_counts)[:-1]))
    return np.concatenate(sums)


def areas(boxes: np.ndarray | Shapes) -> np.ndarray:
    if isinstance(boxes, Shapes):
        return boxes.areas
    return (boxes[..., 2] - boxes[..., 0]).astype(np.float64) * (boxes[..., 3] - boxes[..., 1])


def ratio(numerator: np.ndarray, denominator: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    """Divide, giving `otherwise` where the denominator is zero."""
    result = np.full(np.broadcast_shapes(numerator.shape, denominator.shape), otherwise, np.float64)
    return np.divide(numerator, denominator, out=result, where=denominator != 0)


def rescaled(values: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    """Bring huge or tiny maps near 1 by a power of two, which loses no digit, so that squares survive."""
    exponents = np.frexp(magnitudes)[1]
    if np.abs(exponents).max(initial=0) <= 20:
        return values
    return np.ldexp(values.astype(np.float64), -exponents.reshape(-1, *[1] * (values.ndim - 1)))


def highest_points(cells: np.ndarray, x_edges: np.ndarray, y_edges: np.ndarray) -> np.ndarray:
    """The middle of the highest cell of (n, H, W) maps, given (n, W + 1) and (n, H + 1) cell edges.

    Where several cells tie, it is their point nearest to their centroid: a plateau then points at its
    middle and not at a corner.
    """
    has_pixels = (np.diff(y_edges) > 0)[:, :, None] & (np.diff(x_edges) > 0)[:, None, :]
    heights = cells if has_pixels.all() and cells.dtype.kind == "f" else np.where(has_pixels, cells, -np.inf)
    top = heights.max(axis=(1, 2), keepdims=True)
    owner, row, column = np.unravel_index(np.flatnonzero(heights >= top - 1e-13 * np.abs(top)), cells.shape)
    low = np.stack([x_edges[owner, column], y_edges[owner, row]], axis=1)
    high = np.stack([x_edges[owner, column + 1], y_edges[owner, row + 1]], axis=1)
    return nearest_to_centroid(owner, low, high)


def nearest_to_centroid(owners: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """For each owner of some boxes, given by their corners, their point nearest to their centroid."""
    is_first = np.diff(owners, prepend=-1) > 0
    starts, owner = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    weights = (high - low).prod(axis=1, keepdims=True)
    centroids = (np.add.reduceat(weights * (low + high) / 2, starts) / np.add.reduceat(weights, starts))[
        owner
    ]
    margin = np.minimum((high - low) / 2, 0.5)
    nearest = np.clip(centroids, low + margin, high - margin)
    return nearest[np.lexsort((np.square(nearest - centroids).sum(axis=1), owner))[starts]]
