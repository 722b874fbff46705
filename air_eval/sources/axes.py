"""Arrays whose leading axes the user has named, such as layers and heads."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from air_eval.attention.maps import Maps
from air_eval.errors import AirError
from air_eval.sources.layouts import averaged, mean_maps, shape_error
from air_eval.sources.step_stacks import from_stacks, holds_attention

STEPS, LAYERS, HEADS = "steps", "layers", "heads"
_SEQUENCES = (STEPS, "time", "glimpses", "iterations", "tokens")
"""An array has at most one of these."""
_MAY_BE_ONE = (STEPS, "tokens")
"""Their number differs between questions, so some have just one."""
Axes = tuple[str, ...]
"""The names of the axes that come before a map's own. Empty where the user has named none."""


def parse_axes(frames: Any) -> Axes:
    """From `frames=`: names in a sequence, or in one text with commas between them."""
    if frames is None:
        return ()
    names = frames if isinstance(frames, list | tuple) else str(frames).split(",")
    axes = tuple(str(name).strip().casefold() for name in names)
    others = [name for name in axes if name not in (LAYERS, HEADS)]
    if not axes or len(set(axes)) < len(axes) or len(others) > 1 or not set(others) <= set(_SEQUENCES):
        raise AirError(
            f"`frames=` is {frames!r}. Name the axes that come before each map, in their order, as in "
            f'`frames="layers,heads"`.\nThe names are layers, heads, and one of {", ".join(_SEQUENCES)}.'
        )
    return axes


def frame_axis(axes: Axes) -> str | None:
    """The axis along which maps are scored one by one. Layers that have heads are scored by those."""
    sequence = next((name for name in axes if name in _SEQUENCES), None)
    return sequence or (LAYERS if axes == (LAYERS,) else None)


def axis_lengths(shape: tuple[int, ...], sides: int, axes: Axes, ids: Sequence[str]) -> tuple[int, ...]:
    """Of the named axes, in an array whose maps have so many `sides`. Others may only be of length 1."""
    lengths = shape[:-sides]
    readings = {own for own in combinations(lengths, len(axes)) if prod(own) == prod(lengths)}
    if not readings:
        problem = "too many" if len(lengths) > len(axes) else "too few"
        wanted = ", ".join([*axes, "H, W" if sides == 2 else "values"])
        raise shape_error(
            ids, shape, f"with {problem} axes for ({wanted}). Name each axis before the map in `frames=`."
        )
    sensible = {own for own in readings if all(n > 1 or name in _MAY_BE_ONE for name, n in zip(axes, own))}
    if len(chosen := sensible or readings) > 1:
        raise shape_error(
            ids,
            shape,
            f"whose ({', '.join(axes)}) may be {' or '.join(map(str, sorted(chosen)))}.\n"
            "Remove the axes of length 1 that `frames=` does not name.",
        )
    return chosen.pop()


def along_axes(
    ids: list[str],
    values: np.ndarray,
    axes: Axes,
    step_counts: np.ndarray,
    boxes: np.ndarray | None = None,
    box_set: np.ndarray | None = None,
) -> list[Maps]:
    """Blocks from (n, *axes, …) maps. Each kind of map is the mean over the axes that it does not have."""
    outer, shape = frame_axis(axes), values.shape[1 + len(axes) :]
    if len(axes) == 1 and outer:
        frames = values
    else:
        values = _in_order(values, axes, (outer, LAYERS, HEADS))
        count = values.shape[1]
        sets = None if box_set is None else box_set.repeat(count)
        frames = mean_maps([], values.reshape(len(ids) * count, -1, *shape), boxes, sets).values
        frames = frames.reshape(len(ids), count, *shape)
        if outer == STEPS and (is_blank := ~holds_attention(frames, 2)).any():
            # One head of NaN makes a mean of NaN, which must not pass for a step that has no map.
            is_nan = np.isnan(values[is_blank]).reshape(int(is_blank.sum()), -1)
            is_blank[is_blank] = is_nan.any(axis=1) & ~is_nan.all(axis=1)
            if is_blank.any():
                frames[is_blank] = np.inf
    whole, *others = (
        [from_stacks(ids, frames, step_counts, boxes, box_set)]
        if outer == STEPS
        else averaged(ids, frames, boxes, box_set)
    )
    if HEADS in axes:
        counted = holds_attention(frames, 2) if outer == STEPS else np.ones(frames.shape[:2], bool)
        whole = replace(whole, of_heads=_sum_where(values, counted) if outer else values[:, 0])
    return [whole, *others]


def _in_order(values: np.ndarray, axes: Axes, order: Sequence[str | None]) -> np.ndarray:
    """With an axis for each name in `order`, of length 1 where the array has none."""
    given = [1 + axes.index(name) for name in order if name in axes]
    absent = [1 + place for place, name in enumerate(order) if name not in axes]
    return np.expand_dims(np.moveaxis(values, given, range(1, 1 + len(given))), absent)


def _sum_where(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Over the (n, frames) that count. A sum scores as the mean does."""
    return values.sum(axis=1, dtype=np.float64, where=np.expand_dims(counted, (*range(2, values.ndim),)))
