"""Grids of a photo that was padded or cropped to their shape, and not stretched to it.

The picture that the model saw is the canvas. It has whole pixels. It and the image share their centre, with
an odd pixel going to the right or the bottom.
"""

from typing import Any

import numpy as np

from air_eval.attention.field import Field, areas, highest_points, ratio
from air_eval.attention.grids import Grids
from air_eval.attention.masks import Masks
from air_eval.attention.shapes import Shapes
from air_eval.ragged import owners_of, reduce_rows


def canvases(sizes: np.ndarray, shape: tuple[int, ...], pick: np.ufunc) -> np.ndarray:
    """The smallest canvas of a grid's shape around each image or, with `np.minimum`, the largest within.

    >>> canvases(np.array([[640, 480]]), (24, 24), np.maximum).tolist()
    [[640, 640]]
    """
    cells = np.array(shape[::-1])
    matching = (2 * sizes[:, ::-1] * cells + cells[::-1]) // (2 * cells[::-1])
    return pick(sizes, np.maximum(matching, 1))


def padding_cells(sizes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """About how many rows of a grid are padding at each end, or minus so many columns."""
    columns, rows = ((1 - sizes / canvases(sizes, shape, np.maximum)) * shape[::-1] / 2).T
    return np.rint(rows - columns).astype(np.int64)


class Padded(Grids):
    """The map is what falls on the image. What falls on the padding is dropped."""

    def __init__(self, values: np.ndarray, sizes: np.ndarray, outer: np.ndarray) -> None:
        super().__init__(_without_padding(values, sizes, outer), sizes, outer)

    def _box_shares(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        images = np.hstack([np.zeros_like(self.sizes), self.sizes])
        on_image = super()._box_shares(np.ones_like(counts), images)
        return ratio(super()._box_shares(counts, boxes), np.repeat(on_image, counts))

    def picture(self, index: int, width: int, height: int) -> np.ndarray:
        def matrix(axis: int, pixels: int) -> np.ndarray:
            cells = self.values.shape[2 - axis]
            places = _centres(self.sizes[index, axis], pixels) + self.lattice.margins[index, axis]
            return _interpolation(cells, places / self.lattice.canvases[index, axis])

        return matrix(1, height) @ self.values[index] @ matrix(0, width).T


def _without_padding(values: np.ndarray, sizes: np.ndarray, outer: np.ndarray) -> np.ndarray:
    """Cells that give the image nothing take the value of one that does.

    Models often park attention there, which must not decide whether a map is empty, flat or signed.
    """
    cells, start = np.array(values.shape[:0:-1]), (outer - sizes) // 2

    def unused(margin: np.ndarray) -> np.ndarray:
        """So many cells neither lie on the image nor reach its outermost pixel by interpolation."""
        return np.clip(((2 * margin + 1) * cells - outer) // (2 * outer), 0, margin * cells // outer)

    first, stop = unused(start), cells - unused(outer - sizes - start)
    columns, rows = (
        (np.arange(count) >= first[:, axis, None]) & (np.arange(count) < stop[:, axis, None])
        for axis, count in enumerate(cells)
    )
    corners = values[np.arange(len(values)), first[:, 1], first[:, 0]]
    return np.where(rows[:, :, None] & columns[:, None, :], values, corners[:, None, None])


class Crop:
    """The middle of each of n images."""

    def __init__(self, sizes: np.ndarray, inner: np.ndarray) -> None:
        self.inner, self.corners = inner, (sizes - inner) // 2
        self.share = inner.prod(axis=1) / sizes.prod(axis=1)
        """Of each image's pixels."""

    def within(self, counts: np.ndarray, regions: np.ndarray | Shapes) -> Any:
        """The part of each box or shape that lies in its crop, in the crop's coordinates."""
        owners = owners_of(counts)
        if not isinstance(regions, Shapes):
            points = regions.reshape(-1, 2, 2) - self.corners[owners, None]
            return np.clip(points, 0, self.inner[owners, None]).reshape(-1, 4)
        is_mask, numbers = regions.is_mask, regions.mask_numbers.copy()
        used, firsts, numbers[is_mask] = np.unique(numbers[is_mask], return_index=True, return_inverse=True)
        masks, maps = regions.masks.take(used), owners[is_mask][firsts]
        (left, top), (width, height) = (
            np.repeat(own[maps].T.astype(np.int16), masks.counts, axis=1)
            for own in (self.corners, self.inner)
        )
        # A run outside the crop stays, with no pixels, as every mask must have one.
        x = masks.runs[0] - left
        inside = np.clip(x, 0, width - 1)
        y0, y1 = np.clip(masks.runs[1:] - top, 0, height) * (x == inside)
        lengths = reduce_rows(np.add, (y1 - y0).astype(np.int64), masks.counts, 0)
        cut = Masks(masks.counts, np.stack([inside, y0, y1]), lengths)
        return Shapes(self.within(counts, regions.bounds), numbers, cut)


class Cropped(Field):
    """The map is 0 on what was cut off, and those pixels count like any others."""

    def __init__(self, values: np.ndarray, sizes: np.ndarray, inner: np.ndarray) -> None:
        self.sizes, self._crop = sizes, Crop(sizes, inner)
        self._seen = seen = Grids(values, inner)
        self.share = share = self._crop.share
        self.is_empty, self.is_signed = seen.is_empty, seen.is_signed
        self.mean = share * seen.mean
        self.std = np.sqrt(share * (seen.std**2 + (1 - share) * seen.mean**2))

    def _box_deviations(self, counts: np.ndarray, boxes: np.ndarray | Shapes) -> np.ndarray:
        within = self._crop.within(counts, boxes)
        surplus = areas(within) - np.repeat(self.share, counts) * areas(boxes)
        return self._seen.deviations(counts, within) + np.repeat(self._seen.mean, counts) * surplus

    def _shape_deviations(self, counts: np.ndarray, shapes: Shapes) -> np.ndarray:
        return self._box_deviations(counts, shapes)

    def squared_ceilings(self, counts: np.ndarray, boxes: np.ndarray | Shapes) -> np.ndarray:
        within, share = self._crop.within(counts, boxes), np.repeat(self.share, counts)
        part = areas(within) / areas(boxes)
        # Lifting the whole grid sets the crop off from the rest, which adds to any pattern within it.
        lift = ratio((part - share) ** 2, share * (1 - share), 0)
        return self._seen.squared_ceilings(counts, within) * part**2 / share + lift

    def _box_shares(self, counts: np.ndarray, boxes: np.ndarray | Shapes) -> np.ndarray:
        return self._seen.cell_shares(counts, self._crop.within(counts, boxes))

    def _shape_shares(self, counts: np.ndarray, shapes: Shapes) -> np.ndarray:
        return self._box_shares(counts, shapes)

    def peaks(self) -> np.ndarray:
        # What was cut off is a rim of cells, which is highest if the grid is negative.
        x_edges, y_edges = (
            np.column_stack(
                [np.zeros(len(edges)), edges + self._crop.corners[:, axis, None], self.sizes[:, axis]]
            )
            for axis, edges in enumerate(self._seen.edges())
        )
        return highest_points(np.pad(self._seen.values, ((0, 0), (1, 1), (1, 1))), x_edges, y_edges)

    def picture(self, index: int, width: int, height: int) -> np.ndarray:
        def matrix(axis: int, pixels: int) -> np.ndarray:
            places = _centres(self.sizes[index, axis], pixels) - self._crop.corners[index, axis]
            places /= self._seen.sizes[index, axis]
            return _interpolation(grid.shape[1 - axis], places) * ((places >= 0) & (places < 1))[:, None]

        grid = self._seen.values[index]
        return matrix(1, height) @ grid @ matrix(0, width).T


def _centres(side: int, pixels: int) -> np.ndarray:
    """Where a picture's pixels lie along a side of the image."""
    return (np.arange(pixels) + 0.5) * side / pixels


def _interpolation(cells: int, places: np.ndarray) -> np.ndarray:
    """(places, cells): the bilinear weights at places that are given as shares of the canvas."""
    return np.maximum(1 - np.abs(np.clip(places * cells - 0.5, 0, cells - 1)[:, None] - np.arange(cells)), 0)
