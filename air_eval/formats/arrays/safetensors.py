"""A safetensors file with a tensor for each id, or a stacked one.

Its own library cannot give bfloat16 without torch.
"""

from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from air_eval.formats.arrays.arrangement import arrange, has_array_field, has_named_ids
from air_eval.formats.arrays.base import Indexed, Loaded
from air_eval.formats.arrays.raw import decode
from air_eval.formats.arrays.zips import map_file
from air_eval.formats.files import check_rows

LENGTH_BYTES = 8
CODES = {"BF16": "bfloat16", "BOOL": "?"} | {
    f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "FIU" for bits in (8, 16, 32, 64)
}


class Tensor(msgspec.Struct, gc=False):
    # The defaults let the header's `__metadata__` entry through.
    dtype: str = ""
    shape: tuple[int, ...] | str = ()
    data_offsets: tuple[int, int] = (0, 0)


class _Metadata(msgspec.Struct):
    entries: dict[str, str] | None = msgspec.field(default=None, name="__metadata__")


def read(path: Path) -> Indexed:
    tensors, start = list_tensors(content := map_file(path))
    load, columns = partial(_load, path, start), dict[str, Any](tensors)
    if has_array_field(tensors):
        # A tensor cannot hold text, so ids and answers may be JSON lists in the metadata.
        columns = {key: text for key, text in read_metadata(content).items() if text[:1] == "["} | columns

    def plain(value: Tensor | str) -> Any:
        return msgspec.json.decode(value) if isinstance(value, str) else load([value])[0].tolist()

    ids, own, answers = arrange(columns if has_named_ids(columns) else tensors, plain, _rows)
    sizes = np.array([t.data_offsets[1] - t.data_offsets[0] for t in own], np.int64)
    return Indexed(ids, own, load, sizes, answers=answers)


def _rows(stacked: Tensor) -> list[Tensor]:
    count, *shape = map(int, stacked.shape or (0,))
    check_rows(count)
    start, end = stacked.data_offsets
    size = (end - start) // max(count, 1)
    return [
        Tensor(stacked.dtype, tuple(shape), (start + n * size, start + (n + 1) * size)) for n in range(count)
    ]


def list_tensors(content: memoryview) -> tuple[dict[str, Tensor], int]:
    """The tensors by name, and where their data starts."""
    header = _header(content)
    # MLX writes null where it has no metadata.
    entries = msgspec.json.decode(header, type=dict[str, Tensor | None])
    tensors = {name: tensor for name, tensor in entries.items() if tensor and name != "__metadata__"}
    if unknown := {tensor.dtype for tensor in tensors.values()} - CODES.keys():
        raise ValueError(f"tensors of type {unknown.pop()!r}")
    return tensors, LENGTH_BYTES + len(header)


def read_metadata(content: memoryview) -> dict[str, str]:
    return msgspec.json.decode(_header(content), type=_Metadata).entries or {}


def _header(content: memoryview) -> memoryview:
    return content[LENGTH_BYTES : LENGTH_BYTES + int.from_bytes(content[:LENGTH_BYTES], "little")]


def _load(path: Path, start: int, tensors: list[Tensor]) -> Loaded:
    data = map_file(path)[start:]
    return decode(
        [((CODES[t.dtype], tuple(map(int, t.shape)), False), data[slice(*t.data_offsets)]) for t in tensors]
    )
