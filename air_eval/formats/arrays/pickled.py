"""Whatever `pickle`, `numpy.save` and `torch.save` write. People give any of them any ending."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from air_eval.formats import files
from air_eval.formats.arrays.arrangement import arrange
from air_eval.formats.arrays.base import Indexed, Loaded, as_array, check_size, first_given
from air_eval.formats.arrays.raw import any_array, decode, decode_alike, numbers, split_npy
from air_eval.formats.arrays.torch_save import StoredTensor, unpickle_stream, unpickle_zip
from air_eval.formats.arrays.unpickling import StoredArray, split_stored
from air_eval.formats.arrays.zips import list_members, map_file

_SMALL_BYTES = 1024
"""Small arrays are joined at once: picking them one by one in a worker costs more than scoring them."""
_STORED = (StoredArray, StoredTensor)


def read(path: Path) -> Indexed:
    return from_content(*load(path))


def load(path: Path) -> tuple[Any, Path | None]:
    """A file's content with stand-ins for its arrays, and the zip in which its tensors lie."""
    if path.is_file():
        with path.open("rb") as file:
            is_zip = file.read(4) == b"PK\x03\x04"
        if is_zip:
            names, members = list_members(path)
            if not any(name.endswith("/data.pkl") for name in names):
                raise zipfile.BadZipFile("a zip that torch.save did not write")
            return _opened(unpickle_zip(map_file(path), names, members)), path
    return from_bytes(files.read_bytes(path)), None


def from_bytes(content: bytes) -> Any:
    """That of a pickle or an .npy file."""
    file = io.BytesIO(content)
    if content.startswith(b"\x93NUMPY"):
        layout, data = split_npy(content)
        if "O" not in layout[0]:
            return StoredArray.of(layout, bytes(data))
        file.seek(len(content) - len(data))
    with _checking():
        return _opened(unpickle_stream(file))


def from_content(content: Any, zipped: Path | None = None) -> Indexed:
    with _checking():
        archive = zipped and map_file(zipped)
        ids, values, answers = arrange(content, partial(plain, archive), _rows)
        return replace(_indexed(ids, values, zipped), answers=answers)


@contextmanager
def _checking() -> Iterator[None]:
    """A damaged pickle may put anything anywhere in a stand-in."""
    try:
        yield
    except (TypeError, AttributeError, IndexError) as error:
        raise ValueError(f"a damaged array: {error}") from error


def _indexed(ids: list[Any], values: list[Any], zipped: Path | None) -> Indexed:
    kinds = set(map(type, values))
    if kinds == {StoredArray}:
        layouts, chunks = split_stored(values)
        if not any("O" in code for code, _, _ in layouts):
            # Not from the file's size: a pickle holds an array once, however many ids share it.
            sizes = np.fromiter(map(len, chunks), np.int64, len(chunks))
            if sizes.sum() < _SMALL_BYTES * len(ids) and len(layouts) == 1:
                return Indexed(ids, decode_alike(layouts.pop(), chunks), np.asarray, int(sizes[0]))
            return Indexed(ids, [value.raw() for value in values], decode, sizes)
    if StoredTensor in kinds and not zipped:
        # Views, so that a storage that many share is not sent whole with every batch.
        values = [restore(None, value) if isinstance(value, StoredTensor) else value for value in values]
    return Indexed(ids, values, partial(_load, zipped), _stored_sizes)


def _opened(value: Any) -> Any:
    """The objects in an array of objects, as a list or alone. Anything else stays as it is."""
    if not isinstance(value, StoredArray) or "O" not in (raw := value.raw())[0][0]:
        return value
    (_, shape, _), objects = raw
    return np.fromiter(objects, object, len(objects)).reshape(shape).tolist()


def plain(archive: Any, value: Any) -> Any:
    """Ids or answers as Python's own."""
    value = _opened(value)
    if isinstance(value, StoredArray):
        return any_array(value.raw()).tolist()
    if isinstance(value, list | tuple):
        return [plain(archive, part) if isinstance(part, _STORED) else part for part in value]
    return restore(archive, value).tolist() if isinstance(value, StoredTensor) else value


def _rows(stacked: Any) -> list[Any]:
    stacked = _opened(stacked)
    if not isinstance(stacked, _STORED) or not stacked.shape:
        return list(stacked) if isinstance(stacked, list | tuple) else []
    files.check_rows(stacked.shape[0])
    if isinstance(stacked, StoredTensor):
        return stacked.rows()
    (code, shape, fortran), data = stacked.raw()
    return list(numbers(code, data).reshape(shape, order="F" if fortran else "C"))


def _stored_sizes(values: list[Any]) -> list[int]:
    """About how many bytes each will take as an array."""
    with _checking():
        return [4 * prod(_stored_shape(value)) for value in values]


def _stored_shape(value: Any) -> tuple[int, ...]:
    """That of an array or tensor, or of nested lists by their first items."""
    sides: list[int] = []
    while isinstance(value, list | tuple) and value and len(sides) < 64:  # A list may hold itself.
        sides.append(len(value))
        value = first_given(value)
    return (*sides, *getattr(value, "shape", ()))


def _load(zipped: Path | None, values: list[Any]) -> Loaded:
    archive = zipped and map_file(zipped)
    with _checking():
        return [restore(archive, value) for value in values]


def restore(archive: Any, value: Any) -> np.ndarray:
    """An array from a stored one, or from nested lists of numbers or of stored ones."""
    value = _opened(value)
    if isinstance(value, StoredArray):
        return decode([value.raw()])[0]
    check_size(_stored_shape(value))
    if isinstance(value, StoredTensor):
        return value.array(archive)
    if isinstance(value, list | tuple) and _holds_stored(value):
        return as_array([None if part is None else restore(archive, part) for part in value])
    return as_array(value)


def _holds_stored(value: Any) -> bool:
    first = first_given(value)
    return _holds_stored(first) if isinstance(first, list | tuple) else isinstance(first, _STORED)


def one_array(content: Any, zipped: Path | None) -> np.ndarray:
    with _checking():
        # A copy, or every file of a batch would stay open.
        return np.array(restore(zipped and map_file(zipped), content))
