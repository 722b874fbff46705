"""Maps that are 1 on some pixels and 0 on the others, as the oracle's are."""

from functools import cached_property

import numpy as np

from air_eval.attention.field import Field, areas, nearest_to_centroid, ratio
from air_eval.attention.masks import merged, spans
from air_eval.attention.overlaps import PAIRS_AT_ONCE, overlaps_of
from air_eval.attention.shapes import Shapes
from air_eval.ragged import in_parts, offsets_of, owners_of, reduce_rows

_PAIRS_A_COLUMN = 16
"""Looking up one column of a region takes as long as meeting it with so many boxes."""


class Covered(Field):
    """Each map covers its (P, 4) boxes, which do not overlap. Time grows with P, and not with its square."""

    def __init__(self, boxes: np.ndarray, sizes: np.ndarray) -> None:
        self.sizes = sizes
        self._owners, _ = places = np.nonzero(areas(boxes) > 0)
        self._boxes = boxes[places].astype(np.int64)
        self._areas = areas(boxes).sum(axis=1)
        self.mean = self._areas / sizes.prod(axis=1)
        self.std = np.sqrt(self.mean * (1 - self.mean))
        self.is_empty, self.is_signed = self._areas == 0, np.zeros(len(sizes), bool)
        self._corners = np.ascontiguousarray(boxes.transpose(2, 0, 1))

    @cached_property
    def _runs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The covered stretches of all the maps' columns: starts, stops, and the pixels before each."""
        starts, stops = merged(*spans(self._owners, self._boxes)[1:])
        return np.append(starts, np.iinfo(np.int64).max), stops, offsets_of(stops - starts)

    def _covered(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Narrow boxes are looked up column by column, and wide ones meet every box of their map."""
        owners, covered, pairs = owners_of(counts), np.empty(len(boxes)), self._corners.shape[2]
        columns = _PAIRS_A_COLUMN * (boxes[:, 2].astype(np.int64) - boxes[:, 0] + 3)
        for rows in in_parts(np.minimum(columns, pairs), PAIRS_AT_ONCE):
            narrow, wide = rows[columns[rows] < pairs], rows[columns[rows] >= pairs]
            own = boxes[wide].T.astype(self._corners.dtype)[:, :, None]
            covered[wide] = overlaps_of(self._corners.take(owners[wide], axis=1), own).sum(axis=1)
            if len(narrow):
                covered[narrow] = self._in_columns(owners[narrow], boxes[narrow])
        return covered

    def _in_columns(self, owners: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        def up_to(points: np.ndarray) -> np.ndarray:
            firsts, ends, before = self._runs
            passed = np.searchsorted(ends, points, side="right")
            return before[passed] + np.maximum(points - firsts[passed], 0)

        widths, starts, stops = spans(owners, boxes)
        return reduce_rows(np.add, up_to(stops) - up_to(starts), widths, 0)

    def _box_deviations(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        return self._covered(counts, boxes) - np.repeat(self.mean, counts) * areas(boxes)

    def _box_shares(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        return ratio(self._covered(counts, boxes), np.repeat(self._areas, counts))

    def peaks(self) -> np.ndarray:
        points = self.sizes / 2
        if len(self._boxes):
            points[~self.is_empty] = nearest_to_centroid(self._owners, self._boxes[:, :2], self._boxes[:, 2:])
        return points

    def picture(self, index: int, width: int, height: int) -> np.ndarray:
        own = Shapes.of(self._boxes[self._owners == index])
        return own.paint(tuple(self.sizes[index]), (width, height)).astype(np.float64)
