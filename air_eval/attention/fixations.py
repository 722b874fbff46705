"""Fixation maps, made as AiR-D's were: one Gaussian a fixation, mirrored at the edges, in 8 bits."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np

from air_eval.attention.maps import WHOLE, Maps

NO_BIN = -1

# A hair above 255, so that rounding cannot floor the peak to 254.
_PEAK = 255 * (1 + 3e-7)


def time_bins(start: np.ndarray, edges: Sequence[float]) -> np.ndarray:
    """The bin `[edges[i], edges[i + 1])` in which each fixation starts, or `NO_BIN`."""
    bins = np.searchsorted(edges, start, side="right") - 1
    return np.where(bins < len(edges) - 1, bins, NO_BIN)


def to_cells(fractions: np.ndarray, size: int) -> np.ndarray:
    """The cell, of `size` along a side, that holds each position in 0–1."""
    # The nudge keeps a position on a cell's edge, such as 0.29 of 100, out of the cell before.
    return np.minimum((fractions * size + 1e-9).astype(np.intp), size - 1)


@lru_cache(maxsize=4)
def _profiles(size: int, sigma: float) -> np.ndarray:
    """Row i is a fixation on cell i, blurred along one axis."""
    from scipy.ndimage import gaussian_filter1d

    return gaussian_filter1d(np.eye(size), sigma, axis=1, mode="reflect").astype(np.float32)


def _scaled(density: np.ndarray) -> np.ndarray:
    density *= _PEAK / (float(density.max()) or 1)
    return density


def fixation_maps(
    question_ids: list[str],
    offsets: np.ndarray,
    positions: np.ndarray,
    bins: np.ndarray,
    *,
    frames: int,
    size: int,
    sigma: float,
) -> list[Maps]:
    """The whole maps of some questions, then one block for each of `frames` time bins.

    Question i owns `positions[offsets[i]:offsets[i + 1]]`, which are x, y in 0–1. Each map is scaled
    to a peak of 255, and a bin with no fixation is all zero. A Gaussian is the outer product of
    two profiles, so a sum of them is one small matrix product.
    """
    profiles, cells = _profiles(size, sigma), to_cells(positions, size)
    values = np.zeros((1 + frames, len(question_ids), size, size), np.uint8)
    whole, part = np.empty((2, size, size), np.float32)
    for index, (first, last) in enumerate(pairwise(offsets)):
        own, own_bins = cells[first:last], bins[first:last]
        whole.fill(0)
        for frame in set(own_bins.tolist()):
            x, y = own[own_bins == frame].T
            whole += np.matmul(profiles[y].T, profiles[x], out=part)
            if frame != NO_BIN:
                values[1 + frame, index] = _scaled(part)
        values[0, index] = _scaled(whole)
    return [Maps(question_ids, block, frame=frame) for block, frame in zip(values, [WHOLE, *range(frames)])]
