"""A Gaussian in the middle of the image, exact to the pixel: the product of one curve per side."""

import numpy as np

from air_eval.attention.field import Field, areas, ratio
from air_eval.ragged import offsets_of, owners_of, ranges


class Centre(Field):
    """σ is a share of each side."""

    def __init__(self, sigma: float, sizes: np.ndarray) -> None:
        self.sizes, self._sigma = sizes, sigma
        self.is_empty = self.is_signed = np.zeros(len(sizes), bool)
        sides, side_of = np.unique(sizes, return_inverse=True)
        side_of = side_of.reshape(sizes.shape)
        curves = self._curve(ranges(0, sides), np.repeat(sides, sides))
        starts = offsets_of(sides)[:-1]
        self._cumulative = np.concatenate([[0], np.cumsum(curves)])
        self._starts = starts[side_of]
        self.mean = (np.add.reduceat(curves, starts) / sides)[side_of].prod(axis=1)
        squares = (np.add.reduceat(curves**2, starts) / sides)[side_of].prod(axis=1)
        self.std = np.sqrt(np.where(sizes.max(axis=1) > 2, squares - self.mean**2, 0))

    def _curve(self, pixels: np.ndarray, side: np.ndarray | int) -> np.ndarray:
        return np.exp(-0.5 * (((pixels + 0.5) / side - 0.5) / self._sigma) ** 2)

    def _sums(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        starts = self._starts[owners_of(counts)]
        sides = self._cumulative[starts + boxes[:, 2:]] - self._cumulative[starts + boxes[:, :2]]
        return sides[:, 0] * sides[:, 1]

    def _box_deviations(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        return self._sums(counts, boxes) - np.repeat(self.mean, counts) * areas(boxes)

    def _box_shares(self, counts: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        return ratio(
            self._sums(counts, boxes), np.repeat(self.mean * self.sizes.prod(axis=1), counts), np.nan
        )

    def peaks(self) -> np.ndarray:
        return self.sizes / 2

    def picture(self, index: int, width: int, height: int) -> np.ndarray:
        return np.outer(self._curve(np.arange(height), height), self._curve(np.arange(width), width))
