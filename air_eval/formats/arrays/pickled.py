"""A pickled `{id: array}`, bare or as `numpy.save` wraps it: the AiR script's format."""

import io
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from air_eval.formats import files
from air_eval.formats.arrays.base import Indexed, Loaded, as_array, check_size, first_given
from air_eval.formats.arrays.raw import decode, split_npy
from air_eval.formats.arrays.unpickling import StoredArray, require_dictionary, unpickle

_SMALL_BYTES = 1024
"""Small arrays are joined at once: picking them one by one in a worker costs more than scoring them."""


def read(path: Path) -> Indexed:
    arrays = _unpickled(path)
    ids, values = list(arrays), list(arrays.values())
    if set(map(type, values)) != {StoredArray}:
        return Indexed(ids, values, _load, stored_sizes)
    raws = [value.raw() for value in values]
    # Not from the file's size: a pickle holds an array once, however many ids share it.
    sizes = [len(data) for _, data in raws]
    if sum(sizes) < _SMALL_BYTES * len(ids) and all(layout == raws[0][0] for layout, _ in raws):
        return Indexed(ids, decode(raws), np.asarray, sizes[0])
    return Indexed(ids, raws, decode, np.array(sizes))


def stored_sizes(values: list[Any]) -> list[int]:
    """About how many bytes each will take as an array."""
    return [4 * prod(stored_shape(value)) for value in values]


def stored_shape(value: Any) -> tuple[int, ...]:
    """That of an array or tensor, or of nested lists by their first items."""
    sides: list[int] = []
    while isinstance(value, list | tuple) and value and len(sides) < 64:  # A list may hold itself.
        sides.append(len(value))
        value = first_given(value)
    return (*sides, *(value.raw()[0][1] if isinstance(value, StoredArray) else getattr(value, "shape", ())))


def _unpickled(path: Path) -> dict[Any, Any]:
    content = files.read_bytes(path)
    file = io.BytesIO(content)
    if files.suffix(path) == ".npy":
        (code, shape, _), data = split_npy(content)
        file.seek(len(content) - len(data))
        wrapper = unpickle(file) if "O" in code and shape == () else None
        saved = wrapper.raw()[1][0] if isinstance(wrapper, StoredArray) else None
    else:
        saved = unpickle(file)
    return require_dictionary(saved)


def _load(values: list[Any]) -> Loaded:
    return [restore(value) for value in values]


def restore(value: Any) -> np.ndarray:
    """An array from a stored one, or from a list of numbers or of stored arrays."""
    if isinstance(value, StoredArray):
        return decode([value.raw()])[0]
    check_size(stored_shape(value))
    if isinstance(value, list | tuple) and isinstance(first_given(value), StoredArray):
        return as_array([None if part is None else restore(part) for part in value])
    return as_array(value)
