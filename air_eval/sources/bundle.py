"""The one .npz that `air attend` writes: maps, frames, geometry and answers, in blocks of one shape."""

import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from air_eval.attention.maps import Maps, SourceInfo
from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.arrays.base import BATCH_BYTES
from air_eval.formats.arrays.raw import decode, split_npy
from air_eval.formats.arrays.zips import Member, map_file, read_member
from air_eval.formats.cells import is_missing
from air_eval.formats.files import PathLike
from air_eval.sources.boxes import FRACTIONS, place_stacked
from air_eval.sources.keyed import Request
from air_eval.sources.layouts import distinct_sets, levelled_mean, with_frames
from air_eval.sources.source import NOT_IN_STUDY, Source
from air_eval.steps.ids import UNKNOWN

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


def read_bundle(path: Path, members: dict[str, Member], request: Request) -> Source:
    request.require_no_geometry(path)
    catalog = request.catalog
    index = msgspec.json.decode(read_member(map_file(path), members[INDEX]), type=BundleIndex)
    if index.format_version > VERSION:
        raise AirError("was written by a later air-eval. Upgrade to read it.")
    ids = [i for block in index.blocks for i in block.question_ids]
    codes = catalog.match(ids, path)
    catalog.require_overlap(ids, codes, path)

    def shard(number: int, block: BundleBlock) -> partial[list[Maps]]:
        arrays = {name: members[key] for name in _ARRAYS if (key := f"{name}_{number}.npy") in members}
        own = catalog.lookup(block.question_ids)
        rows = np.flatnonzero(own != UNKNOWN)
        return partial(_load, path, arrays, block.question_ids, rows, catalog.sizes[own[rows]])

    said = [answer for block in index.blocks for answer in block.answers]
    probabilities = [p for block in index.blocks for p in block.probabilities]
    answers, left_out = None, Counter({NOT_IN_STUDY: int((codes == UNKNOWN).sum())})
    known = np.flatnonzero(codes != UNKNOWN).tolist()
    graded = (row for row in known if catalog.answers[codes[row]])
    if any(probabilities[row] is not None or not is_missing(said[row], blanks=False) for row in graded):
        from air_eval.grading.answers import grade

        answers = grade(ids, said, probabilities, catalog, path)
    elif "model" in index.info.settings:
        # A model was asked, so these are answers that it did not give, not a file of maps alone.
        left_out["answers: missing answers"] = sum(is_missing(said[row], blanks=False) for row in known)
    shards = [shard(number, block) for number, block in enumerate(index.blocks)]
    name = request.name or files.stem(path)
    return Source(name, str(path), shards, index.info, answers, dict(+left_out))


def _load(
    path: Path, members: dict[str, Member], ids: list[str], rows: np.ndarray, sizes: np.ndarray
) -> list[Maps]:
    if not len(rows):
        return []
    ids = [ids[row] for row in rows.tolist()]
    with files.reading(path, "attention"):
        archive = map_file(path)
        arrays = {name: decode([split_npy(read_member(archive, m))])[0][rows] for name, m in members.items()}
        whole = Maps(ids, arrays["attention"])
        if "boxes" in arrays:
            whole = Maps(
                ids, whole.values, *distinct_sets(place_stacked(arrays["boxes"], sizes, ids, FRACTIONS))
            )
        if "frames" not in arrays:
            return [whole]
        return with_frames(_levelled(whole, arrays["frames"]), arrays["frames"])


def _levelled(whole: Maps, frames: np.ndarray) -> Maps:
    """A whole map has its frames' rounding only if it is their mean, which in a bundle it need not be."""
    values = levelled_mean(whole, frames)
    if values is whole.values:
        return whole
    is_mean = np.isclose(frames.mean(axis=1, dtype=np.float64), whole.values, rtol=1e-5, atol=0)
    is_mean = is_mean.all(axis=tuple(range(1, values.ndim)), keepdims=True)
    return replace(whole, values=np.where(is_mean, values, whole.values))


@dataclass(frozen=True)
class WrittenBundle:
    """What `attend` returns."""

    path: Path
    questions: int
    accuracy: float | None
    left_out: dict[str, int]
