"""The interface of every container of arrays."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import prod
from types import NoneType
from typing import Any, Protocol

import numpy as np

from air_eval.errors import AirError
from air_eval.formats.arrays.arrangement import AnswerColumns, arrange
from air_eval.limits import MAX_CELLS

BATCH_BYTES = 8 << 20
BATCH_ITEMS = 16_384

Loaded = np.ndarray | Sequence[np.ndarray]
"""One array for each item of a batch, stacked if they are alike."""
Loader = Callable[[], Loaded]


class Arrays(Protocol):
    @property
    def ids(self) -> Sequence[Any]:
        """As the file has them, text or not, repeats included."""

    @property
    def left_out(self) -> dict[str, int]: ...

    @property
    def answers(self) -> AnswerColumns | None:
        """Those that the file's records carry beside their arrays."""

    def batches(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Loader]]:
        """Cut positions in `ids` into batches, each with a loader that can be pickled."""


@dataclass(frozen=True)
class Indexed:
    """A container whose items can be read in any order."""

    ids: Sequence[Any]
    items: Sequence[Any] | np.ndarray
    """For each id, whatever `load` needs to find its array."""
    load: Callable[[Any], Loaded]
    item_bytes: np.ndarray | int | Callable[[Any], Sequence[int]]
    """Each array's own size once loaded, or a function that finds those of a list of items."""
    left_out: dict[str, int] = field(default_factory=dict)
    answers: AnswerColumns | None = None

    def batches(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, Loader]]:
        if callable(self.item_bytes):
            sizes = np.array(self.item_bytes(self._items_at(wanted)), np.float64)
        else:
            sizes = np.broadcast_to(self.item_bytes, len(self.ids))[wanted]
        sizes = np.clip(sizes, BATCH_BYTES // BATCH_ITEMS, BATCH_BYTES).astype(np.int64)
        cuts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // BATCH_BYTES)) + 1
        for positions in np.split(wanted, cuts) if len(wanted) else ():
            yield positions, partial(self.load, self._items_at(positions))

    def _items_at(self, positions: np.ndarray) -> Any:
        items = self.items
        return items[positions] if isinstance(items, np.ndarray) else [items[p] for p in positions.tolist()]


def batch_rows(row_bytes: int) -> int:
    """How many rows of a stacked array make a batch."""
    return min(max(BATCH_BYTES // max(row_bytes, 1), 1), BATCH_ITEMS)


def from_mapping(arrays: Mapping[Any, Any]) -> Indexed:
    """Arrays, tensors or nested lists that are already in memory."""
    ids, values, answers = arrange(arrays, _plain, list)
    items = [as_array(value) for value in values]
    return Indexed(ids, items, list, np.array([item.nbytes for item in items], np.int64), answers=answers)


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def as_array(value: Any) -> np.ndarray:
    """A NumPy array from an array, a nested list, or a tensor on any device.

    None in a list of maps, as for a step that has none, becomes a map of NaN.
    """
    if isinstance(value, list | tuple):
        first = first_given(value)
        if hasattr(first, "detach") or (hasattr(first, "__len__") and NoneType in map(type, value)):
            blank = np.full(as_array(first).shape, np.nan, np.float32)
            value = [blank if part is None else as_array(part) for part in value]
    elif hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.element_size() < 4 else value
    try:
        return np.asarray(value)
    except ValueError as error:
        raise AirError("an array has rows of different lengths") from error


def first_given(parts: Sequence[Any]) -> Any:
    """The first that is not None."""
    for part in parts:
        if part is not None:
            return part
    return None


def check_size(shape: Sequence[int]) -> None:
    if prod(shape) > MAX_CELLS:
        raise AirError(f"an array of shape {tuple(shape)} is over the limit of {MAX_CELLS:,} values")


def check_stored_size(size: int) -> None:
    """The same from an array's bytes, before they are read."""
    if size > 16 * MAX_CELLS:
        raise AirError(f"an array of {size:,} bytes is over the limit of {MAX_CELLS:,} values")


def stacks(loaded: Loaded) -> list[tuple[np.ndarray, np.ndarray]]:
    """Group a batch by shape, as pairs of positions and stacked arrays."""
    if isinstance(loaded, np.ndarray):
        return [(np.arange(len(loaded)), loaded)]
    alike = defaultdict(list)
    for position, array in enumerate(loaded):
        alike[array.shape, array.dtype].append(position)
    return [(np.array(group), np.array([loaded[p] for p in group])) for group in alike.values()]
