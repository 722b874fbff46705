"""What an array's axes mean: a grid, weights on boxes, or frames of either. In doubt, the user is asked."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from math import isqrt
from typing import Literal

import numpy as np

from air_eval.attention.maps import Maps
from air_eval.attention.painted import narrowed_if_flat
from air_eval.attention.rounding import levelled
from air_eval.errors import AirError
from air_eval.formats.arrays.base import check_size
from air_eval.limits import MAX_FRAMES

Grid = tuple[int, int] | Literal["aspect", "stored"] | None
"""Rows and columns; `aspect`, to find them from each image's shape; or `stored`, for the last two axes."""

_MOST_ROWS = 64
"""Steps, heads or layers are seldom more than this, and a picture's sides seldom less."""


def as_grids(
    values: np.ndarray,
    grid: Grid,
    ids: Sequence[str],
    *,
    framed: bool = False,
    given: tuple[int, ...] | None = None,
) -> np.ndarray:
    """(n, frames, H, W) from n stacked arrays. `framed`: the user has said that frames come first.

    `given` is the shape that the user knows, where the arrays' leading axes were merged since.
    """
    shape, given = checked_shape(values, ids), given or values.shape[1:]
    while len(shape) > 3 and 1 in shape[:-2]:
        shape = shape[: shape.index(1)] + shape[shape.index(1) + 1 :]
    values = values.reshape(len(values), *shape)
    if isinstance(grid, tuple):
        if shape[-2:] != grid and shape[:2] == grid and len(shape) == 3:
            return np.moveaxis(values, 3, 1)
        cells = grid[0] * grid[1]
        if len(shape) > 3 or not (shape[-1] == cells or shape[-2:] in (grid, (cells, 1))):
            advice = "Check `grid=`, and that no class token or other token is among the patches."
            raise shape_error(ids, given, f"which is not a {grid[0]}×{grid[1]} grid.\n{advice}")
        return values.reshape(len(values), -1, *grid)
    if len(shape) > 3:
        raise shape_error(
            ids, given, 'with too many axes. Name those before the map, as in `frames="layers,heads"`.'
        )
    if len(shape) == 1 or (len(shape) == 2 and framed and grid is None):
        cells, side = shape[-1], isqrt(shape[-1])
        # The AiR authors' script defines 49 values as 7×7. A square number is no proof: 400 is also 16×25.
        if cells != 49 and shape != (1,):
            square = f", which is {side}x{side} if the grid is square" * (side**2 == cells)
            raise shape_error(
                ids,
                given,
                "which may be weights on boxes or a grid, with or without a class token.\n"
                f"Give `boxes=FILE` or `grid=(H, W)`{square}; for a grid that keeps its image's shape, "
                '`grid="aspect"`.',
            )
        return values.reshape(len(values), -1, side, side)
    if grid is None:
        _require_plain_grids(values, ids, framed, given)
    return values.reshape(len(values), -1, *shape[-2:])


def _require_plain_grids(
    values: np.ndarray, ids: Sequence[str], framed: bool, given: tuple[int, ...]
) -> None:
    """Ask about (n, H, W) or (n, frames, H, W) arrays that may as well be something else."""
    shape = values.shape[1:]
    if (
        len(shape) == 3
        and not framed
        and (1 < shape[0] == shape[1] != shape[2] or 1 < shape[2] < min(shape[:2]))
    ):
        raise shape_error(
            ids, given, 'whose frames may come first or last. Give `grid=(H, W)` or `grid="stored"`.'
        )
    sample = values[:16].reshape(-1, *shape[-2:])
    if _may_be_box_rows(sample):
        raise shape_error(
            ids,
            given,
            "which may be rows of boxes.\nGive the weights alone, with `boxes=FILE`; for a grid give "
            '`grid="stored"`.',
        )
    if _may_be_frames(sample):
        raise shape_error(
            ids,
            given,
            'which may be one grid or a flat map for each step.\nFor one grid give `grid="stored"`; '
            'for flat maps, `grid=(H, W)`, `grid="aspect"` or `boxes=FILE`.',
        )


def _may_be_box_rows(values: np.ndarray) -> bool:
    """Whether (n, rows, columns) is rows that start with x0, y0, x1, y1, as a grid's seldom all do."""
    starts, ends = values[..., :2], values[..., 2:4]
    if values.shape[2] not in (4, 5) or not (ends >= starts).all():
        return False
    return bool((ends > starts).all(axis=2).sum() >= 8)


def _may_be_frames(values: np.ndarray) -> bool:
    """Whether (n, rows, columns) looks like rows of flat maps: by its shape, or since each row sums to 1."""
    _, rows, columns = values.shape
    few, many = sorted((rows, columns))
    if many >= max(16, (3 if few <= _MOST_ROWS else 8) * few + 1):
        return True
    if columns >= max(25, 2 * rows) and isqrt(columns) ** 2 == columns:
        return True
    if few == 1 or not all(_are_shares(some) for some in (values[:1, :1], values)):
        return False
    # A large square whose rows are shares is attention from token to token.
    return rows != columns or (rows >= 16 and not np.isin(values, (0, 1)).all())


def _are_shares(values: np.ndarray) -> bool:
    return np.allclose(values.sum(axis=2, dtype=np.float64), 1, atol=0.005)


def as_weights(values: np.ndarray, counts: np.ndarray, boxes: np.ndarray, ids: Sequence[str]) -> np.ndarray:
    """(n, frames, P) from n stacked arrays, for `counts` rows of the padded (n, P, 4) `boxes`.

    Padding may be cut from either: boxes with no pixels, or weights of zero.
    """
    shape = checked_shape(values, ids)
    sides = [side for side in shape if side > 1]
    if len(sides) > 2:
        raise shape_error(
            ids,
            shape,
            "with too many axes for weights on boxes. Name those before the weights, as in "
            '`frames="layers,heads"`.',
        )
    is_column = len(shape) > 1 and shape[-1] == 1 and counts.max() > 1
    weights = values.reshape(len(values), -1, shape[-2] if is_column else shape[-1])
    length = weights.shape[2]
    mismatched = boxes[:, length:].any(axis=(1, 2))
    if counts.min() < length:
        mismatched |= (_has_weight(weights) & (np.arange(length) >= counts[:, None])).any(axis=1)
    if mismatched.any():
        first = int(mismatched.argmax())
        raise AirError(
            f"question {ids[first]!r} has {length} weights (an array of shape {shape}), but its image has "
            f"{counts[first]} boxes. Give the boxes that the model saw."
        )
    return weights[:, :, : boxes.shape[1]]


def _has_weight(weights: np.ndarray) -> np.ndarray:
    """For each box of (n, frames, P) weights. A frame that is all NaN stands for none."""
    return ((weights != 0) & ~np.isnan(weights).all(axis=2, keepdims=True)).any(axis=1)


def with_frames(whole: Maps, frames: np.ndarray) -> list[Maps]:
    """A block of whole maps, then a block for each of its (n, frames, …) frames."""
    if frames.shape[1] > MAX_FRAMES:
        raise shape_error(whole.question_ids, frames.shape[1:], f"over the limit of {MAX_FRAMES:,} frames.")
    return [
        whole,
        *(replace(whole, values=frames[:, frame], frame=frame) for frame in range(frames.shape[1])),
    ]


def averaged(
    ids: list[str], frames: np.ndarray, boxes: np.ndarray | None, box_set: np.ndarray | None
) -> list[Maps]:
    """Blocks whose whole map is the mean of the frames. A single frame is just the map."""
    whole = mean_maps(ids, frames, boxes, box_set)
    return [whole] if frames.shape[1] == 1 else with_frames(whole, frames)


def mean_maps(
    ids: list[str], frames: np.ndarray, boxes: np.ndarray | None, box_set: np.ndarray | None
) -> Maps:
    if frames.shape[1] == 1:
        return Maps(ids, frames[:, 0], boxes, box_set)
    with np.errstate(invalid="ignore"):
        whole = Maps(ids, frames.mean(axis=1, dtype=np.float64), boxes, box_set)
    return replace(whole, values=levelled_mean(whole, frames))


def levelled_mean(whole: Maps, frames: np.ndarray) -> np.ndarray:
    """The values of maps that are means of `frames`, flat where they vary only by the frames' rounding."""
    mean = levelled(whole.values, frames)
    if whole.boxes is None or whole.box_set is None:
        return mean
    return narrowed_if_flat(mean, frames, whole.boxes, whole.box_set)


def without_nan(blocks: list[Maps]) -> list[Maps]:
    """Whole maps and their frames, less the questions whose whole map holds NaN or infinity."""
    whole = blocks[0]
    if whole.values.dtype.kind != "f" or (is_finite := np.isfinite(whole.values)).all():
        return blocks
    is_kept = is_finite.reshape(len(is_finite), -1).all(axis=1)
    first, *others = (block.take(np.flatnonzero(is_kept)) for block in blocks)
    return [replace(first, not_finite=tuple(compress(whole.question_ids, ~is_kept))), *others]


def distinct_sets(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct (P, 4) sets among n, and which of them each is."""
    rows = np.ascontiguousarray(boxes).reshape(len(boxes), -1)
    _, first, box_set = np.unique(
        rows.view(f"V{rows[0].nbytes}")[:, 0], return_index=True, return_inverse=True
    )
    return boxes[first], box_set


def checked_shape(values: np.ndarray, ids: Sequence[str]) -> tuple[int, ...]:
    shape = values.shape[1:]
    if values.dtype.kind not in "fiub" or not shape or 0 in shape:
        raise AirError(
            f"question {ids[0]!r} has no array of numbers: it is empty, or holds text or null. "
            "Is this a file of attention?"
        )
    check_size(shape)
    return shape


def shape_error(ids: Sequence[str], shape: tuple[int, ...], problem: str) -> AirError:
    return AirError(f"question {ids[0]!r} has an array of shape {shape}, {problem}")
