"""A pickled `{id: array}`, bare or as `numpy.save` wraps it: the AiR script's format."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from air_eval.formats import files
from air_eval.formats.arrays.base import Indexed, Loaded, as_array
from air_eval.formats.arrays.raw import decode, split_npy
from air_eval.formats.arrays.unpickling import StoredArray, require_dictionary, unpickle

_SMALL_BYTES = 1024
"""Small arrays are joined at once: picking them one by one in a worker costs more than scoring them."""


def read(path: Path) -> Indexed:
    arrays, size = _unpickled(path)
    ids, values, item_bytes = list(arrays), list(arrays.values()), size // max(len(arrays), 1)
    if item_bytes < _SMALL_BYTES and isinstance(stacked := _load(values), np.ndarray):
        return Indexed(ids, stacked, np.asarray, item_bytes)
    return Indexed(ids, values, _load, item_bytes)


def _unpickled(path: Path) -> tuple[dict[Any, Any], int]:
    """The dictionary, and the number of bytes that it came from."""
    content = files.read_bytes(path)
    file = io.BytesIO(content)
    if files.suffix(path) == ".npy":
        (code, shape, _), data = split_npy(content)
        file.seek(len(content) - len(data))
        wrapper = unpickle(file) if "O" in code and shape == () else None
        saved = wrapper.raw()[1][0] if isinstance(wrapper, StoredArray) else None
    else:
        saved = unpickle(file)
    return require_dictionary(saved), len(content)


def _load(values: list[Any]) -> Loaded:
    if set(map(type, values)) == {StoredArray}:
        return decode([value.raw() for value in values])
    return [restore(value) for value in values]


def restore(value: Any) -> np.ndarray:
    """An array from a stored one, or from a list of numbers or of stored arrays."""
    if isinstance(value, StoredArray):
        return decode([value.raw()])[0]
    if isinstance(value, list | tuple) and value and isinstance(value[0], StoredArray):
        return as_array([restore(part) for part in value])
    return as_array(value)
