"""Maps that vary only by the rounding of their own number type. Standardising would make that a pattern.

Widening keeps no record of a type: NumPy has no bfloat16, and JSON has no types at all. So an array's
precision is read from its values, as that of the narrowest type that holds them all.
"""

import numpy as np

_BFLOAT16, _FLOAT16, _FLOAT32, _FLOAT64 = 8, 11, 24, 53
"""Significant bits."""
_SMALLEST_FLOAT16 = 2.0**-24
_FRAMES_ALLOWED_FOR = 256
"""`relative_noise` covers a sum of so many. The error of a longer one grows with the root of its length."""

COARSEST = 2.0**-6
"""The largest share of a value that `relative_noise` gives."""


def rounded(values: np.ndarray, bits: np.ndarray | int) -> np.ndarray:
    fractions, exponents = np.frexp(values.astype(np.float64))
    return np.ldexp(np.rint(np.ldexp(fractions, bits)), exponents - bits)


def significant_bits(arrays: np.ndarray) -> np.ndarray:
    """The precision of each of n stacked arrays."""
    if arrays.dtype.kind != "f" or arrays.itemsize == 2:
        return np.full(len(arrays), _FLOAT16 if arrays.dtype.kind == "f" else _FLOAT64)
    values = arrays.reshape(len(arrays), -1)
    bits = np.full(len(values), _FLOAT32 if values.itemsize == 4 else _FLOAT64)
    are_whole, largest = (values == np.rint(values)).all(axis=1), np.abs(values).max(axis=1)
    for narrower in (_FLOAT32, _FLOAT16, _BFLOAT16):
        # Counts and grey levels fit a narrow type without ever having been rounded.
        are_counts = are_whole & (largest <= 2**narrower)
        bits[(rounded(values, narrower) == values).all(axis=1) & ~are_counts] = narrower
    return bits


def relative_noise(arrays: np.ndarray) -> np.ndarray:
    """How far rounding may part two equal values of each array, as a share of their size.

    Half-precision sums are made in float32 and rounded once. Wider ones are rounded at every term.
    """
    return noise_of(significant_bits(arrays))


def noise_of(bits: np.ndarray | int) -> np.ndarray:
    """The same for a number type of so many significant bits."""
    return np.ldexp(np.where(bits <= _FLOAT16, 2.0, 32.0), 1 - bits)


def levelled(values: np.ndarray, frames: np.ndarray | None = None) -> np.ndarray:
    """n stacked maps, with those that vary only by rounding made exactly constant.

    The mean of (n, F, …) `frames` has their rounding, whatever its own type.
    """
    cells = values.reshape(len(values), -1)
    terms = cells[:, None] if frames is None else frames.reshape(*frames.shape[:2], -1)
    if terms.dtype.kind != "f":
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        # Two cells clear nearly every map, which spares a pass over all of them.
        pair = [0, cells.shape[1] // 2]
        first, second = cells[:, pair].astype(np.float64).T
        sizes = np.abs(terms[:, :, pair]).max(axis=(1, 2)).astype(np.float64)
        rows = np.flatnonzero((np.abs(first - second) <= _largest_noise(sizes)) & (sizes > 0))
        low, high = cells[rows].min(axis=1).astype(np.float64), cells[rows].max(axis=1).astype(np.float64)
        if frames is None:
            sizes = np.maximum(high, -low)
        else:
            sizes = np.abs(terms[rows]).mean(axis=1, dtype=np.float64).max(axis=1)
        close = (low < high) & (high - low <= _largest_noise(sizes)) & np.isfinite(sizes)
    if not close.any():
        return values
    rows, low, high, sizes = rows[close], low[close], high[close], sizes[close]
    noise = relative_noise(terms[rows]) * sizes * max(1, (terms.shape[1] / _FRAMES_ALLOWED_FOR) ** 0.5)
    is_half = (terms[rows].astype(np.float64) % _SMALLEST_FLOAT16 == 0).all(axis=(1, 2))
    flat = high - low <= np.maximum(noise, is_half * _subnormal_noise(sizes))
    cells = cells.copy()
    # Frames that cancel leave nothing, not a faint signed map.
    cells[rows[flat]] = np.where((low <= 0) & (high >= 0), 0, low + (high - low) / 2)[flat, None]
    return cells.reshape(values.shape)


def _largest_noise(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(COARSEST * sizes, _subnormal_noise(sizes))


def _subnormal_noise(sizes: np.ndarray) -> np.ndarray:
    """Below 6e-5, as in a softmax over a large grid, float16 has even steps and loses bits."""
    return np.where(sizes < 2**-14, np.minimum(2 * _SMALLEST_FLOAT16, sizes / 4), 0)
