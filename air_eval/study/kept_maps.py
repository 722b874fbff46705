"""The maps that a study keeps of a source, for pictures, baselines and comparisons with people.

The file is a run of MessagePack records, each behind its length in eight bytes.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa

from air_eval.attention.maps import Fit, Maps
from air_eval.formats.arrays.zips import map_file


class PackedArray(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    lz4: memoryview

    @classmethod
    def of(cls, array: np.ndarray) -> "PackedArray":
        packed = pa.compress(np.ascontiguousarray(array).reshape(-1).view(np.uint8), "lz4", asbytes=True)
        return cls(array.dtype.str, array.shape, memoryview(packed))

    def unpack(self) -> np.ndarray:
        size = int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize
        return np.frombuffer(pa.decompress(self.lz4, size, "lz4"), self.dtype).reshape(self.shape)


class KeptBlock(msgspec.Struct):
    questions: PackedArray
    """Rows of `questions.parquet`."""
    values: PackedArray
    boxes: PackedArray | None
    box_set: PackedArray | None
    frame: int
    step: int | None
    centre_sigma: float | None
    is_union: bool = False
    fit: Fit = "stretch"

    @classmethod
    def of(cls, maps: Maps, questions: np.ndarray) -> "KeptBlock":
        boxes, box_set = (None if a is None else PackedArray.of(a) for a in (maps.boxes, maps.box_set))
        packed = PackedArray.of(questions.astype(np.int32)), PackedArray.of(maps.values)
        return cls(*packed, boxes, box_set, maps.frame, maps.step, maps.centre_sigma, maps.is_union, maps.fit)

    def unpack(self, ids: list[str]) -> Maps:
        boxes, box_set = (None if a is None else a.unpack() for a in (self.boxes, self.box_set))
        own_ids = [ids[question] for question in self.questions.unpack().tolist()]
        geometry = boxes, box_set, self.frame, self.step, self.centre_sigma
        return Maps(own_ids, self.values.unpack(), *geometry, is_union=self.is_union, fit=self.fit)


def append_block(file: IO[bytes], block: KeptBlock) -> None:
    record = msgspec.msgpack.encode(block)
    file.write(len(record).to_bytes(8, "little"))
    file.write(record)


def read_blocks(path: Path) -> Iterator[KeptBlock]:
    """The blocks, still packed: their arrays are views of the file."""
    rest = map_file(path)
    while rest:
        end = 8 + int.from_bytes(rest[:8], "little")
        yield msgspec.msgpack.decode(rest[8:end], type=KeptBlock)
        rest = rest[end:]
