"""Reading pickles without running them.

No name in a pickle is ever imported. Those that NumPy writes are given inert stand-ins that only
record their arguments, so a file cannot even reach NumPy's own constructors. Any other is refused.
"""

import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import IO, Any

import msgspec
import numpy as np

from air_eval.errors import AirError
from air_eval.formats.arrays.arrangement import text_of
from air_eval.formats.arrays.raw import Layout, Raw, decode


class StoredType:
    """Stands for `numpy.dtype`."""

    def __init__(self, code: str | bytes, *_: object) -> None:
        self.code = text_of(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = text_of(state[1]) + self.code
        np.dtype(self.code)  # Refuses a damaged code.

    def __reduce__(self) -> tuple[type, tuple[str]]:
        """For the way to a worker, where `__setstate__` must not be called."""
        return StoredType, (self.code,)


_stored_type = lru_cache(maxsize=64)(StoredType)


class StoredArray(msgspec.Struct, gc=False):
    """Stands for NumPy's `_reconstruct`, whose three arguments say nothing."""

    subtype: Any
    dimensions: Any
    state: Any

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state

    @classmethod
    def of(cls, layout: Layout, data: bytes) -> "StoredArray":
        return cls(None, None, (1, layout[1], _stored_type(layout[0]), layout[2], data))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.raw()[0][1]

    def raw(self) -> Raw:
        try:
            _, shape, stored_type, fortran, data = self.state
            return (stored_type.code, tuple(shape), bool(fortran)), data
        except (TypeError, AttributeError) as error:
            raise ValueError("a damaged array") from error


def split_stored(arrays: Sequence[StoredArray]) -> tuple[set[Layout], list[Any]]:
    """The distinct layouts of many arrays, and the data of each."""
    # Arrays that are alike share their type's stand-in, so few need a closer look.
    unlike = {array.state[:4]: array for array in arrays}
    return {array.raw()[0] for array in unlike.values()}, [array.state[4] for array in arrays]


class _Dictionary(dict[Any, Any]):
    """Stands for `OrderedDict` and `defaultdict`."""

    def __init__(self, first: object = None) -> None:
        # Python 2 passes the items of an `OrderedDict`; a `defaultdict` passes its factory.
        super().__init__(first if isinstance(first, list) else ())


def _from_buffer(
    data: bytes, stored_type: StoredType, shape: tuple[int, ...], order: str, axes: Any = None
) -> StoredArray:
    if order == "K" and axes:
        transposed = decode([((stored_type.code, shape, False), data)])[0].transpose(axes)
        data, shape = transposed.tobytes(), transposed.shape
    return StoredArray.of((stored_type.code, shape, order == "F"), data)


def _scalar(stored_type: StoredType, data: bytes) -> Any:
    if "U" in stored_type.code:
        return data.decode("utf-32-le")
    if "S" in stored_type.code:
        return data
    return decode([((stored_type.code, (), False), data)])[0].item()


_STAND_INS: dict[str, Any] = {
    "numpy.core.multiarray._reconstruct": StoredArray,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.dtype": StoredType,
    "numpy.ndarray": None,
    "collections.OrderedDict": _Dictionary,
    "collections.defaultdict": _Dictionary,
    "builtins.list": None,
    "builtins.dict": None,
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
}


def unpickle(
    file: IO[bytes], more: Mapping[str, Any] | None = None, persistent: Callable[[Any], Any] | None = None
) -> Any:
    """Plain containers, with a `StoredArray` for each array."""
    stand_ins = _STAND_INS | dict(more or {})

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            module = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
            key = f"{module}.{name}"
            if key not in stand_ins:
                raise AirError(
                    f"refused, and nothing in it was run: this pickle names {key[:80]!r}. "
                    "Save plain NumPy arrays, for example with numpy.savez."
                )
            return stand_ins[key]

        def persistent_load(self, key: Any) -> Any:
            return persistent(key) if persistent else super().persistent_load(key)

    try:
        # Python 2 has one type for text and for an array's bytes.
        return Unpickler(file, encoding="bytes").load()
    except (TypeError, AttributeError, IndexError, KeyError, OverflowError) as error:
        raise pickle.UnpicklingError(repr(error)) from error
