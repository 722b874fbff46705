"""Maps that are 1 on some pixels and 0 on the others, as the oracle's are on masks."""

import numpy as np

from air_eval.attention.field import Field, areas, nearest_to_centroid, ratio
from air_eval.attention.masks import merged, spans
from air_eval.attention.shapes import Shapes
from air_eval.ragged import offsets_of, owners_of, reduce_rows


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
        starts, stops = merged(*spans(self._owners, self._boxes)[1:])
        self._starts, self._stops = np.append(starts, np.iinfo(np.int64).max), stops
        self._before = offsets_of(stops - starts)

    def _covered(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        def up_to(points: np.ndarray) -> np.ndarray:
            passed = np.searchsorted(self._stops, points, side="right")
            return self._before[passed] + np.maximum(points - self._starts[passed], 0)

        widths, starts, stops = spans(owners_of(counts), boxes)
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
