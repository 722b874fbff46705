"""Arrays whose first axis is the question's steps, whether cut to their number or padded beyond it."""

from collections.abc import Sequence, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from air_eval.attention.maps import Maps, StepMaps
from air_eval.errors import AirError
from air_eval.formats.arrays.base import as_array
from air_eval.sources.layouts import mean_maps


def are_all_none(values: np.ndarray) -> bool:
    """Lists that hold no map, and so do not even tell a map's shape."""
    return values.dtype == object and all(one is None for one in values.flat)


def padded(stacks: Sequence[Any], ids: Sequence[str], step_counts: np.ndarray) -> list[np.ndarray]:
    """Each question's stack, filled up with empty maps to the length of the longest."""
    arrays = [np.atleast_1d(as_array(stack)) for stack in stacks]
    shape = next((own.shape[1:] for own in arrays if not are_all_none(own)), ())
    arrays = [np.zeros((len(own), *shape)) if are_all_none(own) else own for own in arrays]
    require_enough(arrays, ids, step_counts)
    most = max(map(len, arrays), default=0)
    return [np.concatenate([own, np.zeros((most - len(own), *own.shape[1:]), own.dtype)]) for own in arrays]


def require_enough(stacks: Sequence[Sized], ids: Sequence[str], step_counts: np.ndarray) -> None:
    for question_id, own, count in zip(ids, stacks, step_counts.tolist()):
        if len(own) < count:
            raise _misfit(question_id, count, len(own))


def holds_attention(maps: np.ndarray, leading: int) -> np.ndarray:
    """For each map along so many leading axes. One that is all zero or all NaN stands for no map."""
    cells = maps.reshape(*maps.shape[:leading], -1) if maps.size else maps.reshape(*maps.shape[:leading], 1)
    holds = np.asarray(cells.any(axis=-1))
    suspects = np.isnan(cells[..., 0])
    holds[suspects] = ~np.isnan(cells[suspects]).all(axis=-1)
    return holds


def from_stacks(
    ids: list[str],
    stacks: np.ndarray,
    step_counts: np.ndarray,
    boxes: np.ndarray | None = None,
    box_set: np.ndarray | None = None,
) -> Maps:
    """From (n, slots, …) maps. A question's whole map is the mean of those that it has.

    If it has none it is zero, or NaN if a step's map is.
    """
    has_map = holds_attention(stacks, 2)
    require_fit(ids, has_map, step_counts)
    owners, steps = np.nonzero(has_map)
    of_steps = StepMaps(owners, steps, stacks[has_map])
    counts, means = has_map.sum(axis=1), np.zeros((len(ids), *stacks.shape[2:]))
    for count in np.unique(counts[counts > 0]).tolist():
        rows = np.flatnonzero(counts == count)
        own = of_steps.values if len(rows) == len(ids) else of_steps.values[counts[owners] == count]
        sets = None if box_set is None else box_set[rows]
        means[rows] = mean_maps([], own.reshape(len(rows), count, *own.shape[1:]), boxes, sets).values
    for row in np.flatnonzero(counts == 0).tolist():
        means[row] = stacks[row, : step_counts[row]].sum()
    return Maps(ids, means, boxes, box_set, of_steps=of_steps)


def zero_without_steps(maps: Maps) -> Maps:
    """For a batch, which cannot leave a question out: one whose steps all have no map gets no score."""
    if maps.of_steps is None:
        return maps
    values = np.zeros_like(maps.values)
    values[maps.of_steps.owners] = maps.values[maps.of_steps.owners]
    return replace(maps, values=values)


def require_fit(ids: Sequence[str], has_map: np.ndarray, step_counts: np.ndarray) -> None:
    slots = has_map.shape[1]
    surplus = (has_map & (np.arange(slots) >= step_counts[:, None])).any(axis=1)
    if (misfits := surplus | (step_counts > slots)).any():
        row = int(misfits.argmax())
        raise _misfit(ids[row], step_counts[row], slots)


def _misfit(question_id: str, steps: int, maps: int) -> AirError:
    mend = (
        "Padding must come last, and be" if maps > steps else "For a step that has none, give a map that is"
    )
    return AirError(
        f"the steps of question {question_id!r} number {steps} in the study, and {maps} in its array.\n"
        f"{mend} all zero. If the steps are the model's own, leave out `frames=`."
    )
