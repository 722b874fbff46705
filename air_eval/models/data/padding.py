"""Padding some of many rows of different lengths."""

import numpy as np


def take_rows(offsets: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The chosen rows' items, in order, and a (rows, longest) mask of where they go in a padded array."""
    starts, lengths = offsets[rows], offsets[rows + 1] - offsets[rows]
    places = np.arange(max(1, lengths.max(initial=0)))
    mask = places < lengths[:, None]
    return (starts[:, None] + places)[mask], mask


def padded(items: np.ndarray, mask: np.ndarray) -> np.ndarray:
    result = np.zeros(mask.shape + items.shape[1:], items.dtype)
    result[mask] = items
    return result
