"""The one .npz that `attend` writes: maps, frames, geometry and answers, in blocks of one shape."""

import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from air_eval.attention.maps import SourceInfo
from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.arrays.base import BATCH_BYTES
from air_eval.formats.arrays.raw import decode, split_npy
from air_eval.formats.arrays.zips import Member, map_file, read_member
from air_eval.formats.files import PathLike
from air_eval.text.passage import Passage

INDEX = "air-attention.json"
VERSION = 1
_ARRAYS = ("attention", "frames", "boxes")


@dataclass(frozen=True)
class Attended:
    """What a model did on one question."""

    question_id: str
    attention: np.ndarray
    """The whole map: an (H, W) grid, or (P,) weights on `boxes`."""
    frames: np.ndarray | None = None
    """(F, H, W) or (F, P)."""
    boxes: np.ndarray | None = None
    """(P, 4) x0, y0, x1, y1 as fractions of the image."""
    answer: str | None = None
    probability: float | None = None
    """Of the right answer."""
    steps: list[np.ndarray | None] | None = None
    """For each of the question's steps in the study, a map of the shape of `attention`, or None."""
    steps_key: str | None = None
    """Which steps those are, so that the maps are never scored on other ones."""
    reply: Passage | None = None
    """What the model wrote, with a map for each word."""


@dataclass(frozen=True)
class WrittenBundle:
    """What `attend` returns."""

    path: Path
    questions: int
    accuracy: float | None
    left_out: dict[str, int]


class BundleBlock(msgspec.Struct):
    """Block k's arrays are the members `attention_k.npy`, `frames_k.npy` and `boxes_k.npy`."""

    question_ids: list[str]
    answers: list[str | None]
    probabilities: list[float | None]


class BundleIndex(msgspec.Struct):
    format_version: int
    info: SourceInfo
    blocks: list[BundleBlock]


def write_bundle(path: PathLike, records: Iterable[Attended], info: SourceInfo | None = None) -> None:
    """Write records as they come, holding a few megabytes at a time."""
    index = BundleIndex(VERSION, info or SourceInfo(), [])
    waiting: defaultdict[object, list[Attended]] = defaultdict(list)
    waiting_bytes = 0

    def flush() -> None:
        for block in waiting.values():
            for name in _ARRAYS:
                if getattr(block[0], name) is not None:
                    with archive.open(f"{name}_{len(index.blocks)}.npy", "w", force_zip64=True) as member:
                        np.save(member, _stacked([getattr(record, name) for record in block]))
            probabilities = [None if r.probability is None else float(r.probability) for r in block]
            index.blocks.append(
                BundleBlock([r.question_id for r in block], [r.answer for r in block], probabilities)
            )
        waiting.clear()

    with files.replacing(Path(path)) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for record in records:
            waiting[_checked_shapes(record)].append(record)
            waiting_bytes += 4 * sum(np.size(getattr(record, name)) for name in _ARRAYS)
            if waiting_bytes > BATCH_BYTES:
                flush()
                waiting_bytes = 0
        flush()
        archive.writestr(INDEX, msgspec.json.encode(index))


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    """In float32, unless that would blur a faint pattern, or turn a tiny map to zero."""
    values = np.array(arrays, np.float64)
    cells = values.reshape(len(values), -1)
    with np.errstate(invalid="ignore", over="ignore"):
        single = values.astype(np.float32)
        errors = np.abs(single.reshape(cells.shape) - cells).max(axis=1, initial=0)
        is_blurred = cells.size and (errors > 1e-4 * np.ptp(cells, axis=1)).any()
    return values if is_blurred else single


def _checked_shapes(record: Attended) -> tuple[tuple[int, ...], ...]:
    whole, frames, boxes = (np.shape(getattr(record, name)) for name in _ARRAYS)
    fits = boxes == (*whole, 4) and len(whole) == 1 if boxes else len(whole) == 2
    if not fits or (frames and frames[1:] != whole) or not isinstance(record.question_id, str):
        raise AirError(
            f"question {record.question_id!r}: give its id as text, and an (H, W) grid or (P,) weights with "
            f"(P, 4) boxes. It has attention {whole}, frames {frames} and boxes {boxes}."
        )
    return whole, frames, boxes


def read_index(path: Path, members: Mapping[str, Member]) -> BundleIndex:
    index = msgspec.json.decode(read_member(map_file(path), members[INDEX]), type=BundleIndex)
    if index.format_version > VERSION:
        raise AirError("was written by a later air-eval. Upgrade to read it.")
    return index


def block_members(members: Mapping[str, Member], number: int) -> dict[str, Member]:
    """Where a block's `attention` is, and its `frames` and `boxes` if it has them."""
    return {name: members[key] for name in _ARRAYS if (key := f"{name}_{number}.npy") in members}


def read_block(path: Path, members: Mapping[str, Member], rows: np.ndarray) -> dict[str, np.ndarray]:
    """Some rows of each of `block_members`."""
    archive = map_file(path)
    return {name: decode([split_npy(read_member(archive, m))])[0][rows] for name, m in members.items()}
