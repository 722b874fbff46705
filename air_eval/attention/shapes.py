"""Regions of any form: each is a box, or a mask within its box."""

from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

from air_eval.attention.masks import NO_MASKS, Masks, united
from air_eval.attention.unions import disjoint
from air_eval.errors import AirError
from air_eval.ragged import owners_of, ranges

NO_MASK = -1


@dataclass(frozen=True)
class Shapes:
    bounds: np.ndarray
    """(k, 4) x0, y0, x1, y1 in whole pixels."""
    mask_numbers: np.ndarray
    """Positions in `masks`, or `NO_MASK` for a region that fills its bounds."""
    masks: Masks = NO_MASKS

    @classmethod
    def of(cls, regions: "np.ndarray | Shapes") -> "Shapes":
        return regions if isinstance(regions, Shapes) else cls(regions, np.full(len(regions), NO_MASK))

    def __len__(self) -> int:
        return len(self.bounds)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise AirError(
            "Some regions are masks, so they have no corners. Measure them with `areas` and the field's "
            "methods, or take their `bounds`."
        )

    __getitem__ = __array__

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.bounds.take(rows, axis=0), self.mask_numbers[rows], self.masks)

    @property
    def is_mask(self) -> np.ndarray:
        return self.mask_numbers != NO_MASK

    @property
    def areas(self) -> np.ndarray:
        x0, y0, x1, y1 = self.bounds.T
        return self._where_masks(self.masks.areas, (x1 - x0).astype(np.float64) * (y1 - y0))

    @property
    def piece_counts(self) -> np.ndarray:
        return self._where_masks(self.masks.counts, np.ones(len(self), np.int64))

    def _where_masks(self, per_mask: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        is_mask = self.is_mask
        otherwise[is_mask] = per_mask[self.mask_numbers[is_mask]]
        return otherwise

    def pieces(self) -> tuple[np.ndarray, np.ndarray]:
        """Each region as boxes that do not overlap: their counts, and the boxes."""
        counts, is_mask = self.piece_counts, self.is_mask
        boxes = np.repeat(self.bounds, counts, axis=0)
        x, y0, y1 = self.masks.take(self.mask_numbers[is_mask]).runs
        boxes[np.repeat(is_mask, counts)] = np.column_stack([x, y0, x + 1, y1])
        return counts, boxes

    def unions(self, counts: np.ndarray) -> tuple[np.ndarray, "Shapes"]:
        """Each group of so many regions as regions that cover its pixels once, and their counts."""
        if not self.is_mask.any():
            counts, boxes = disjoint(counts, self.bounds)
            return counts, Shapes.of(boxes)
        piece_counts, boxes = self.pieces()
        filled = np.flatnonzero(counts)
        masks = united(np.repeat(owners_of(counts[filled]), piece_counts), boxes, len(filled))
        return np.minimum(counts, 1), Shapes(masks.bounds(), np.arange(len(filled)), masks)

    def paint(self, scene_size: tuple[int, int], out_size: tuple[int, int] | None = None) -> np.ndarray:
        """The union as a (height, width) array, stretched to `out_size`. Both sizes are width, height."""
        size = out_size or scene_size
        x0, y0, x1, y1 = np.rint(self.pieces()[1] / (*scene_size, *scene_size) * (*size, *size)).astype(int).T
        corners = np.zeros((size[1] + 1, size[0] + 1), np.int32)
        for y, x, sign in ((y0, x0, 1), (y0, x1, -1), (y1, x0, -1), (y1, x1, 1)):
            np.add.at(corners, (y, x), sign)
        return corners.cumsum(0, np.int32).cumsum(1, np.int32)[:-1, :-1] > 0

    def outline(self, index: int) -> np.ndarray:
        """(n, 4) segments x0, y0, x1, y1 between one region's pixels and the others."""
        boxes = self.take(np.array([index])).pieces()[1]
        x0, y0, x1, y1 = boxes.astype(np.int64).T
        x0, y0, y1 = ranges(x0, x1 - x0), np.repeat(y0, x1 - x0), np.repeat(y1, x1 - x0)
        # An edge that two runs share is none. Along a line, the others start and stop by turns.
        across = _unshared(np.r_[y0, y0, y1, y1], np.r_[x0, x0 + 1, x0, x0 + 1])
        upright = _unshared(np.r_[x0, x0, x0 + 1, x0 + 1], np.r_[y0, y1, y0, y1])
        return np.concatenate([across[:, [1, 0, 2, 0]], upright[:, [0, 1, 0, 2]]])


def _unshared(lines: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """(n, 3) line, start, stop."""
    points, counts = np.unique(lines << 16 | ends, return_counts=True)
    starts, stops = points[counts % 2 == 1].reshape(-1, 2).T
    return np.column_stack([starts >> 16, starts & 0xFFFF, stops & 0xFFFF])
