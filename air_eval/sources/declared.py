"""From stacked arrays to maps, by what the user has declared of their grid, axes and values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from air_eval.attention.maps import Maps, SourceInfo
from air_eval.attention.rounding import levelled
from air_eval.errors import AirError
from air_eval.sources.aspect import aspect_grids
from air_eval.sources.axes import STEPS, Axes, along_axes, axis_lengths, frame_axis, parse_axes
from air_eval.sources.boxes import Proposals
from air_eval.sources.layouts import Grid, as_grids, as_weights, averaged, checked_shape, shape_error
from air_eval.sources.sides import parse_sides
from air_eval.sources.step_stacks import are_all_none

Blocks = Iterator[tuple[np.ndarray, list[Maps]]]
"""Some rows of a stack that share a geometry, with their whole maps and then any frames."""
LOG_DENSITIES = "exp() of log-densities"
_LOWEST_IN_FLOAT32 = -80
"""Below this, exp() soon loses bits and then is zero."""


@dataclass(frozen=True)
class Declared:
    grid: Grid = None
    axes: Axes = ()
    log_density: bool = False

    @classmethod
    def parse(cls, grid: Any, frames: Any, log_density: bool) -> Self:
        return cls(parse_sides(grid, "grid=", "aspect", "stored"), parse_axes(frames), log_density)

    @property
    def info(self) -> SourceInfo:
        settings = {
            "grid": "aspect" * (self.grid == "aspect"),
            "axes": ", ".join(self.axes),
            "values": LOG_DENSITIES * self.log_density,
        }
        kind = (frame_axis(self.axes) or "glimpses").removesuffix("s")
        return SourceInfo(frame_kind=kind, settings={key: text for key, text in settings.items() if text})

    def grids(self, values: np.ndarray, ids: list[str], sizes: np.ndarray, step_counts: np.ndarray) -> Blocks:
        """`sizes` and `step_counts` are of each array's image and question."""
        if STEPS in self.axes and are_all_none(values):
            return
        (values, blanks), shape = self._attention(values, ids), values.shape[1:]
        if self.grid != "aspect":
            frames, lengths = self._on_one_grid(values, ids)
            yield np.arange(len(ids)), self._blocks(ids, frames, blanks, lengths, step_counts)
            return
        lengths = axis_lengths(shape, 1, self.axes, ids)
        grids, which = np.unique(aspect_grids(shape[-1], sizes, ids), axis=0, return_inverse=True)
        for number, grid in enumerate(grids):
            rows = np.flatnonzero(which.ravel() == number)
            frames = (values if len(grids) == 1 else values[rows]).reshape(len(rows), -1, *grid)
            own_ids = [ids[row] for row in rows.tolist()]
            yield rows, self._blocks(own_ids, frames, blanks[rows], lengths, step_counts[rows])

    def weights(
        self,
        values: np.ndarray,
        ids: list[str],
        proposals: Proposals,
        box_set: np.ndarray,
        step_counts: np.ndarray,
    ) -> Blocks:
        """`box_set` says which of the proposals each array is on."""
        if STEPS in self.axes and are_all_none(values):
            return
        (values, blanks), lengths = self._attention(values, ids), None
        if len(self.axes) > 1:
            lengths = axis_lengths(values.shape[1:], 1, self.axes, ids)
            values = values.reshape(len(ids), prod(lengths), -1)
        used, box_set = np.unique(box_set, return_inverse=True)
        boxes = proposals.boxes[used]
        weights = as_weights(values, proposals.counts[used][box_set], boxes[box_set], ids)
        geometry = boxes[:, : weights.shape[2]], box_set
        yield np.arange(len(ids)), self._blocks(ids, weights, blanks, lengths, step_counts, *geometry)

    def _on_one_grid(self, values: np.ndarray, ids: list[str]) -> tuple[np.ndarray, tuple[int, ...] | None]:
        """(n, frames, H, W), and the lengths of the named axes, unless they are just the frames."""
        shape, named = values.shape[1:], len(self.axes)
        if self.grid is None and len(shape) > named + 1:
            spare = [name for name, length in zip(self.axes, shape) if length == 1 and name != STEPS]
            if spare and len(shape) == named + 2:
                raise shape_error(
                    ids,
                    shape,
                    f"whose axis of length 1 may be its {spare[0]}, or a batch's.\nIf it ends in rows and "
                    'columns give `grid="stored"`; for flat maps, `grid=(H, W)` or `grid="aspect"`.',
                )
        is_flat = len(shape) == named + 1 and self.grid != "stored"
        is_flat |= isinstance(self.grid, tuple) and shape[-1] == prod(self.grid)
        if named < 2 and not (named and is_flat and len(shape) > 2):
            return as_grids(values, self.grid, ids, framed=bool(named)), None
        lengths = axis_lengths(shape, 1 if is_flat else 2, self.axes, ids)
        # Flat maps go one by one, or they could pass for the rows of one grid.
        maps = values.reshape(-1, shape[-1]) if is_flat else values.reshape(len(ids), -1, *shape[-2:])
        grids = as_grids(maps, self.grid, ids, framed=True, given=shape)
        return grids.reshape(len(ids), -1, *grids.shape[2:]), lengths

    def _blocks(
        self,
        ids: list[str],
        frames: np.ndarray,
        blanks: np.ndarray,
        lengths: tuple[int, ...] | None,
        step_counts: np.ndarray,
        boxes: np.ndarray | None = None,
        box_set: np.ndarray | None = None,
    ) -> list[Maps]:
        if self.log_density and STEPS in self.axes:
            # Zeros stand for no map, and no log-density is all zero.
            frames[(frames.reshape(*frames.shape[:2], -1) == blanks[:, None, None]).all(axis=2)] = 0
        if not self.axes:
            return averaged(ids, frames, boxes, box_set)
        values = frames.reshape(len(ids), *(lengths or frames.shape[1:2]), *frames.shape[2:])
        return along_axes(ids, values, self.axes, step_counts, boxes, box_set)

    def _attention(self, values: np.ndarray, ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The arrays as attention, and what a zero has become in each."""
        if values.ndim > 1 and are_all_none(values):
            values = np.full(values.shape, np.nan)
        checked_shape(values, ids)
        if not self.log_density:
            return values, np.zeros(len(values))
        cells = values.reshape(len(values), -1)
        if (positive := (cells > 0).any(axis=1) & ~(cells < 0).any(axis=1)).any():
            raise AirError(
                f"question {ids[int(positive.argmax())]!r} has no negative value, so its map is no "
                "log-density. Leave out `log_density=`."
            )
        densities, is_zero = _shifted_exp(levelled(cells)), cells == 0
        blanks = densities.max(axis=1, where=is_zero, initial=0)
        return densities.reshape(values.shape), blanks


def _shifted_exp(logs: np.ndarray) -> np.ndarray:
    """exp() of each row, scaled to a peak of 1. No score depends on the scale, and nothing overflows."""
    shifted, is_finite = logs.astype(np.float64), np.isfinite(logs)
    peaks = shifted.max(axis=1, keepdims=True, where=is_finite, initial=-np.inf)
    np.subtract(shifted, peaks, out=shifted, where=is_finite)
    # The type tells how much of a flat map is rounding, so it is kept unless a faint frame would be lost.
    is_narrow = shifted.min(where=is_finite, initial=0) > _LOWEST_IN_FLOAT32
    return np.exp(shifted).astype(np.result_type(logs, np.float32) if is_narrow else np.float64, copy=False)
