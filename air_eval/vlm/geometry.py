"""Where a model's image tokens lie on the photo."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

Values = TypeVar("Values", np.ndarray, Tensor)

Box = tuple[float, float, float, float]
"""x0, y0, x1, y1 as fractions of the photo. A crop lies inside 0–1, and padding reaches beyond."""

Spans = list[tuple[int, float, float]]
"""Along one axis, each view's number of tokens, start and stop."""

WHOLE_PHOTO: Box = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class View:
    """One picture that the model is shown: a thumbnail, a crop, or all tiles put back together."""

    tokens: np.ndarray
    """(rows, columns): each cell's number among the image tokens."""
    box: Box = WHOLE_PHOTO


@dataclass(frozen=True)
class Layout:
    """The views of one photo. A token in no view, such as a class token, has no place on the photo."""

    views: tuple[View, ...]
    n_tokens: int

    @property
    def visible(self) -> Box:
        """The part of the photo that the model sees."""
        boxes = np.clip([view.box for view in self.views], 0, 1)
        return (*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0))

    def visible_pixels(self, size: tuple[int, int]) -> np.ndarray:
        """(height, width): the same on a photo of this width and height."""
        x0, y0, x1, y1 = np.rint(np.multiply(self.visible, size * 2)).astype(int)
        pixels = np.zeros(size[::-1], bool)
        pixels[y0:y1, x0:x1] = True
        return pixels

    def to_photo(self, values: Values) -> Values:
        """Turn (..., n_tokens) into (..., H, W) grids stretched over the photo.

        Views add up, each token keeping its mass. What falls on padding is dropped, and what was
        cropped away is 0. A lone view of the whole photo comes back as it is.
        """
        like: Any = values.new_tensor if isinstance(values, Tensor) else np.asarray
        grids = [
            like(y) @ values[..., v.tokens] @ like(x.T) for v, y, x in zip(self.views, *self._resamplers)
        ]
        return sum(grids[1:], grids[0])

    @cached_property
    def on_photo(self) -> np.ndarray:
        """(n_tokens,): the share of each token's mass that `to_photo` keeps."""
        shares = np.zeros(self.n_tokens, np.float32)
        for view, y, x in zip(self.views, *self._resamplers):
            shares[view.tokens] += np.outer(y.sum(axis=0), x.sum(axis=0))
        return shares

    @cached_property
    def span_in_tokens(self) -> tuple[int, int] | None:
        """The rows and columns of the finest tokens that would span the photo, if its grid has more."""
        rows, columns = (max(1, round(_finest(spans))) for spans in self._spans)
        return None if (rows, columns) == tuple(len(own[0]) for own in self._resamplers) else (rows, columns)

    @property
    def _spans(self) -> tuple[Spans, Spans]:
        return (
            [(view.tokens.shape[0], view.box[1], view.box[3]) for view in self.views],
            [(view.tokens.shape[1], view.box[0], view.box[2]) for view in self.views],
        )

    @cached_property
    def _resamplers(self) -> list[list[np.ndarray]]:
        return list(map(_resample_axis, self._spans))


def token_grid(rows: int, columns: int, first: int = 0) -> np.ndarray:
    return first + np.arange(rows * columns).reshape(rows, columns)


def tiles_then_thumbnail(rows: int, columns: int, side: int) -> Layout:
    """Tiles of the stretched photo in reading order, if any, and then all of it. Each has side² tokens."""
    tiles = rows * columns
    views = [View(token_grid(side, side, first=tiles * side**2))]
    if tiles:
        by_tile = np.arange(tiles * side**2).reshape(rows, columns, side, side)
        views.append(View(by_tile.swapaxes(1, 2).reshape(rows * side, columns * side)))
    return Layout(tuple(views), (tiles + 1) * side**2)


def centred(inner: tuple[int, int], outer: tuple[int, int]) -> Box:
    """The box of an `inner` width and height at the centre of `outer`, on whole pixels."""
    left, top = (outer[0] - inner[0]) // 2, (outer[1] - inner[1]) // 2
    return left / outer[0], top / outer[1], (left + inner[0]) / outer[0], (top + inner[1]) / outer[1]


def within(box: Box, frame: Box) -> Box:
    """A box given in fractions of `frame`, in the coordinates that `frame` is given in."""
    x, y, width, height = frame[0], frame[1], frame[2] - frame[0], frame[3] - frame[1]
    return x + box[0] * width, y + box[1] * height, x + box[2] * width, y + box[3] * height


def padded(photo: tuple[int, int], canvas: tuple[int, int]) -> Box:
    """The box of a canvas that has the photo at its centre."""
    x0, y0, x1, y1 = centred(photo, canvas)
    return -x0 / (x1 - x0), -y0 / (y1 - y0), (1 - x0) / (x1 - x0), (1 - y0) / (y1 - y0)


def _finest(spans: Spans) -> float:
    return float(max(count / (stop - start) for count, start, stop in spans))


def _resample_axis(spans: Spans) -> list[np.ndarray]:
    """For each view, a (cells, tokens) matrix onto shared cells."""
    is_aligned = all((start, stop) == (0, 1) for _, start, stop in spans)
    # Cells that straddle tokens would blur the map, so such an axis gets twice as many.
    cells = max(1, round(_finest(spans) * (1 if is_aligned else 2)))
    edges = np.linspace(0, 1, cells + 1)
    matrices = []
    for count, start, stop in spans:
        in_tokens = np.clip((edges - start) / (stop - start), 0, 1) * count
        centres = np.clip((in_tokens[:-1] + in_tokens[1:] - 1) / 2, 0, count - 1)
        bilinear = np.maximum(0, 1 - np.abs(centres[:, None] - np.arange(count)))
        matrices.append((bilinear * np.diff(in_tokens)[:, None]).astype(np.float32))
    return matrices
