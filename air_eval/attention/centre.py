"""A Gaussian in the middle of the image, exact to the pixel: the product of one curve per side."""

from functools import lru_cache

import numpy as np

from air_eval.attention.field import Field, areas, ratio
from air_eval.ragged import offsets_of, owners_of


class Centre(Field):
    """σ is a share of each side."""

    def __init__(self, sigma: float, sizes: np.ndarray) -> None:
        self.sizes, self._sigma = sizes, sigma
        self.is_empty = self.is_signed = np.zeros(len(sizes), bool)
        sides, side_of = np.unique(sizes, return_inverse=True)
        side_of = side_of.reshape(sizes.shape)
        cumulative, means, squares = zip(*(_along(side, sigma) for side in sides.tolist()))
        self._cumulative, self._starts = np.concatenate(cumulative), offsets_of(sides + 1)[side_of]
        self.mean, square = (np.array(own)[side_of].prod(axis=1) for own in (means, squares))
        self.std = np.sqrt(np.where(sizes.max(axis=1) > 2, square - self.mean**2, 0))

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
        return np.outer(_curve(height, self._sigma), _curve(width, self._sigma))


def _curve(side: int, sigma: float) -> np.ndarray:
    return np.exp(-0.5 * (((np.arange(side) + 0.5) / side - 0.5) / sigma) ** 2)


@lru_cache(maxsize=2048)
def _along(side: int, sigma: float) -> tuple[np.ndarray, float, float]:
    """The curve's sum before each pixel and past the last, its mean, and its mean square."""
    curve = _curve(side, sigma)
    return np.append(0, curve.cumsum()), curve.mean(), np.square(curve).mean()
