"""What `torch.save` and pickled tensors hold, found without torch and without running the pickle."""

import io
from collections.abc import Sequence
from typing import IO, Any

import msgspec
import numpy as np

from air_eval import limits
from air_eval.formats.arrays.arrangement import text_of
from air_eval.formats.arrays.raw import item_size, numbers
from air_eval.formats.arrays.unpickling import unpickle
from air_eval.formats.arrays.zips import Member, read_member
from air_eval.formats.files import check_bytes

_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
"""The first pickle of the form that PyTorch wrote before 1.6, and still writes within a plain pickle."""
_STORAGES = {"Double": "<f8", "Float": "<f4", "Half": "<f2", "BFloat16": "bfloat16", "Bool": "?"}
_STORAGES |= {"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1"}


class _Storage(msgspec.Struct, gc=False):
    code: str
    member: Member | None = None
    """Its place in a zip. Without one, `data` is its bytes."""
    data: bytes = b""


class StoredTensor(msgspec.Struct, gc=False):
    """Stands for torch's `_rebuild_tensor_v2`."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool = False
    hooks: Any = None
    metadata: Any = None

    def rows(self) -> list["StoredTensor"]:
        starts = (self.offset + row * self.strides[0] for row in range(self.shape[0]))
        return [StoredTensor(self.storage, start, self.shape[1:], self.strides[1:]) for start in starts]

    def array(self, archive: Any) -> np.ndarray:
        code, member = self.storage.code, self.storage.member
        data = read_member(archive, member, verify=False) if member else memoryview(self.storage.data)
        span = 1 + sum([(side - 1) * stride for side, stride in zip(self.shape, self.strides)])
        flat = numbers(code, data[self.offset * item_size(code) : (self.offset + span) * item_size(code)])
        return np.ndarray(self.shape, flat.dtype, flat, strides=[s * flat.itemsize for s in self.strides])


def unpickle_zip(archive: memoryview, names: Sequence[str], rows: np.ndarray) -> Any:
    members = {name.partition("/")[2]: member for name, member in zip(names, rows.tolist())}
    check_bytes(members["data.pkl"][2], limits.MAX_FILE_BYTES, "its pickle")
    pickled = io.BytesIO(read_member(archive, members["data.pkl"], verify=False))
    return unpickle(pickled, _STAND_INS, lambda key: _Storage(key[1], members[f"data/{text_of(key[2])}"]))


def unpickle_stream(file: IO[bytes]) -> Any:
    """A plain pickle, which may hold tensors, or torch's older form."""
    first = unpickle(file, _STAND_INS)
    if not isinstance(first, int) or first != _MAGIC_NUMBER:
        return first
    storages: dict[Any, _Storage] = {}

    def storage(key: Any) -> _Storage:
        if key[5:] and key[5] is not None:
            raise ValueError("a view of a storage, as PyTorch wrote before 0.4")
        return storages.setdefault(key[2], _Storage(key[1]))

    unpickle(file), unpickle(file)  # A version, and the sizes of C's types.
    content = unpickle(file, _STAND_INS, storage)
    for key in unpickle(file):
        size = int.from_bytes(file.read(8), "little") * item_size(storages[key].code)
        storages[key].data = file.read(size)
        if len(storages[key].data) < size:
            raise EOFError("a tensor lacks some bytes")
    return content


_STAND_INS: dict[str, Any] = {
    **{f"torch.{name}Storage": code for name, code in _STORAGES.items()},
    "torch._utils._rebuild_tensor": StoredTensor,
    "torch._utils._rebuild_tensor_v2": StoredTensor,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch.storage._load_from_bytes": lambda data: unpickle_stream(io.BytesIO(data)),
    "torch.Size": lambda sides: sides,
}
