"""The maps that a study keeps of a source, for pictures, baselines and comparisons with people.

The file is a run of MessagePack records, each behind its length in eight bytes.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa

from air_eval.attention.maps import WHOLE, Fit, Maps, StepMaps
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
    token_grid: tuple[int, int] | None = None

    @classmethod
    def of(cls, maps: Maps, questions: np.ndarray) -> "KeptBlock":
        boxes, box_set = (None if a is None else PackedArray.of(a) for a in (maps.boxes, maps.box_set))
        packed = PackedArray.of(questions.astype(np.int32)), PackedArray.of(maps.values)
        return cls(*packed, boxes, box_set, **_description(maps))

    def unpack(self, ids: list[str], rows: np.ndarray | None = None) -> Maps:
        """All its maps, or some `rows`."""
        boxes, box_set = (None if a is None else a.unpack() for a in (self.boxes, self.box_set))
        questions = self.questions.unpack()
        maps = Maps([""] * len(questions), self.values.unpack(), boxes, box_set, **_description(self))
        if rows is not None:
            maps, questions = maps.take(rows), questions[rows]
        return replace(maps, question_ids=[ids[question] for question in questions.tolist()])


def _description(block: Maps | KeptBlock) -> dict[str, Any]:
    names = "frame", "step", "centre_sigma", "is_union", "fit", "token_grid"
    return {name: getattr(block, name) for name in names}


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


def whole_blocks(path: Path) -> Iterator[KeptBlock]:
    """Those that are not frames."""
    return (block for block in read_blocks(path) if block.frame == WHOLE)


def wanted_maps(
    path: Path, steps_path: Path | None, wanted: np.ndarray, ids: list[str]
) -> Iterator[tuple[np.ndarray, Maps]]:
    """Block by block, those questions of a mask that have a whole map, and their maps.

    With `steps_path`, each block has its `of_steps`.
    """
    blocks = [(block.questions.unpack(), block) for block in whole_blocks(path)]
    block_of, row_of = np.zeros((2, len(wanted)), np.int64)
    for number, (questions, _) in enumerate(blocks):
        block_of[questions], row_of[questions] = number, np.arange(len(questions))
    # A block's step maps are kept in a block for each step number.
    of_steps = defaultdict(list)
    for block in read_blocks(steps_path) if steps_path else ():
        of_steps[block_of[block.questions.unpack()[0]]].append(block)
    for number, (questions, block) in enumerate(blocks):
        if len(rows := np.flatnonzero(wanted[questions])):
            steps = _joined(of_steps[number], row_of) if of_steps[number] else None
            of_rows = steps and steps.of_rows(rows, len(questions))
            yield questions[rows], replace(block.unpack(ids, rows), of_steps=of_rows)


def _joined(blocks: list[KeptBlock], row_of: np.ndarray) -> StepMaps:
    parts = [
        (row_of[block.questions.unpack()], np.full(block.questions.shape, block.step), block.values.unpack())
        for block in blocks
    ]
    joined = StepMaps(*map(np.concatenate, zip(*parts)))
    return joined.take(np.lexsort((joined.steps, joined.owners)))
