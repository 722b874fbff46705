"""Rows of different lengths, held as one flat array and a count per row."""

import numpy as np


def offsets_of(counts: np.ndarray) -> np.ndarray:
    """Where each row starts, and where the last one ends."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def owners_of(counts: np.ndarray) -> np.ndarray:
    """The row of each flat element."""
    return np.repeat(np.arange(len(counts)), counts)


def ranges(starts: np.ndarray | int, counts: np.ndarray) -> np.ndarray:
    """`start, start + 1, …` for each row, joined.

    >>> ranges(np.array([10, 3]), np.array([2, 3])).tolist()
    [10, 11, 3, 4, 5]
    """
    offsets = offsets_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])


def slices(count: int, size: int) -> list[slice]:
    """So many positions, `size` at a time.

    >>> ["abcde"[some] for some in slices(5, 2)]
    ['ab', 'cd', 'e']
    """
    return [slice(first, first + size) for first in range(0, count, size)]


def in_parts(counts: np.ndarray, most: int) -> list[np.ndarray]:
    """The rows' positions, in stretches of about so many elements.

    >>> [part.tolist() for part in in_parts(np.array([2, 2, 5, 1]), 4)]
    [[0, 1], [2], [3]]
    """
    labels = offsets_of(counts)[:-1] // most
    return np.split(np.arange(len(counts)), np.flatnonzero(np.diff(labels)) + 1)


def reduce_rows(function: np.ufunc, values: np.ndarray, counts: np.ndarray, empty: float) -> np.ndarray:
    """Reduce each row with a ufunc such as `np.add`. A row with no elements gives `empty`."""
    result = np.full(len(counts), empty, np.float64)
    filled = counts > 0
    result[filled] = function.reduceat(values, offsets_of(counts)[:-1][filled])
    return result
