"""Putting several photos, and their questions, into one pass."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


def packed(
    items: Iterable[T],
    size: Callable[[T], int],
    most: int,
    kind: Callable[[T], object] = lambda _: None,
    total: Callable[[list[int]], int] = sum,
) -> Iterator[list[T]]:
    """Runs of one `kind` whose sizes have a `total` of `most` or less. An item that is larger stays alone."""
    run: list[T] = []
    sizes: list[int] = []
    for item in items:
        if run and (total([*sizes, size(item)]) > most or kind(item) != kind(run[0])):
            yield run
            run, sizes = [], []
        run.append(item)
        sizes.append(size(item))
        if total(sizes) >= most:
            yield run
            run, sizes = [], []
    if run:
        yield run


def when_padded(sizes: list[int]) -> int:
    return len(sizes) * max(sizes)


def spans(counts: Iterable[int]) -> list[slice]:
    """Where runs of these lengths lie once they are joined."""
    return [slice(*ends) for ends in pairwise(accumulate(counts, initial=0))]


class Slots:
    """Lays a batch's rows side by side with the others about the same photo.

    One product then serves all photos, and no photo's keys are copied for each of its rows.
    """

    def __init__(self, owners: Sequence[int], photos: int, device: torch.device) -> None:
        """`owners` has each row's photo."""
        taken, slots = Counter[int](), []
        for photo in owners:
            slots.append(taken[photo])
            taken[photo] += 1
        self._photos, self._width = photos, max(slots) + 1
        rows = [0] * (photos * self._width)  # An empty slot repeats a row, and is never read.
        for row, (photo, slot) in enumerate(zip(owners, slots)):
            rows[photo * self._width + slot] = row
        self._is_in_order = rows == list(range(len(owners)))
        if not self._is_in_order:
            self._rows = torch.tensor(rows, device=device)
            self._owners, self._slots = torch.tensor([owners, slots], device=device)

    def by_photo(self, values: Tensor) -> Tensor:
        """From (rows, heads, m, n) to (photos, heads, slots × m, n)."""
        if not self._is_in_order:
            values = values[self._rows.to(values.device)]
        if self._width == 1:
            return values
        return values.unflatten(0, (self._photos, self._width)).transpose(1, 2).flatten(2, 3)

    def by_row(self, values: Tensor) -> Tensor:
        """The way back."""
        if self._is_in_order and self._width == 1:
            return values
        apart = values.unflatten(2, (self._width, -1))
        if self._is_in_order:
            return apart.transpose(1, 2).flatten(0, 1)
        return apart[self._owners.to(values.device), :, self._slots.to(values.device)]
