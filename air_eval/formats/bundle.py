"""The one .npz that `attend` writes: maps, frames, step maps, replies and answers, in blocks of one shape."""

import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from air_eval.attention.maps import SourceInfo, StepMaps
from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.arrays.base import BATCH_BYTES
from air_eval.formats.arrays.raw import decode, numbers, split_npy
from air_eval.formats.arrays.zips import Member, map_file, read_member
from air_eval.formats.files import PathLike
from air_eval.ragged import owners_of, ranges
from air_eval.text.passage import Passage

INDEX = "air-attention.json"
VERSION = 2
"""A bundle with neither step maps nor replies is written as version 1, which older readers take."""
_ARRAYS = ("attention", "frames", "boxes")
_Count = Annotated[int, msgspec.Meta(ge=1)]


@dataclass(frozen=True)
class Attended:
    """What a model did on one question.

    Args:
        question_id: Its id in the study.
        attention: The whole map: an (H, W) grid, or (P,) weights on `boxes`.
        frames: The maps of glimpses or layers: (F, H, W) or (F, P).
        boxes: (P, 4) x0, y0, x1, y1 as fractions of the image.
        answer: The model's own answer.
        probability: What the model gave to the right answer.
        steps: For each of the question's steps in the study, a map of the shape of `attention`, or None.
        steps_key: Which steps those are, so that the maps are never scored on other ones: see `steps_keys`.
        reply: What the model wrote, with a map for each word.
        token_grid: The rows and columns of the model's tokens that would span the photo, if `attention` was
            resampled to more cells. Resolutions are matched by these.
    """

    question_id: str
    attention: np.ndarray
    frames: np.ndarray | None = None
    boxes: np.ndarray | None = None
    answer: str | None = None
    probability: float | None = None
    steps: list[np.ndarray | None] | None = None
    steps_key: str | None = None
    reply: Passage | None = None
    token_grid: tuple[int, int] | None = None


@dataclass(frozen=True)
class WrittenBundle:
    """What `attend` returns."""

    path: Path
    questions: int
    accuracy: float | None
    left_out: dict[str, int]


class BundleBlock(msgspec.Struct, omit_defaults=True):
    """Block k's arrays are the members `attention_k.npy`, `frames_k.npy` and `boxes_k.npy`.

    `steps_k.npy` holds its step maps one after another, and `words_k.npy` the maps of the words of
    `replies_k.json`.
    """

    question_ids: list[str]
    answers: list[str | None]
    probabilities: list[float | None]
    steps: list[Annotated[str, msgspec.Meta(pattern="^[01]*$")]] | None = None
    """For each question, a digit for each step: 1 if it has a map."""
    steps_keys: list[str | None] | None = None
    token_grid: tuple[_Count, _Count] | None = None


class _Reply(msgspec.Struct):
    text: str
    spans: list[tuple[int, int]]
    on_image: list[float | None] | None
    is_cut_off: bool


class _Version(msgspec.Struct):
    format_version: int


class BundleIndex(_Version):
    info: SourceInfo
    blocks: list[BundleBlock]


def write_bundle(path: PathLike, records: Iterable[Attended], info: SourceInfo | None = None) -> None:
    """Write `records` to the file `path` as they come, holding a few megabytes at a time.

    `info` says what the tables must say about the source.
    """
    index = BundleIndex(1, info or SourceInfo(), [])
    waiting: defaultdict[object, list[Attended]] = defaultdict(list)
    waiting_bytes = 0

    def flush() -> None:
        for block in waiting.values():
            index.blocks.append(_write_block(archive, len(index.blocks), block))
        waiting.clear()

    with files.replacing(Path(path)) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for record in records:
            kind = _checked_shapes(record), _has_steps(record), _reply_grid(record), _token_grid(record)
            waiting[kind].append(record)
            waiting_bytes += 4 * sum(np.size(getattr(record, name)) for name in _ARRAYS)
            if record.steps is not None or record.reply:
                index.format_version = VERSION
                waiting_bytes += 4 * sum(map(np.size, _step_maps(record)))
                waiting_bytes += (
                    4 * np.size(record.reply.maps) + len(record.reply.text) if record.reply else 0
                )
            if waiting_bytes > BATCH_BYTES:
                flush()
                waiting_bytes = 0
        flush()
        archive.writestr(INDEX, msgspec.json.encode(index))


def _write_block(archive: zipfile.ZipFile, number: int, records: list[Attended]) -> BundleBlock:
    def save(name: str, arrays: list[np.ndarray], shape: tuple[int, ...] = ()) -> None:
        with archive.open(f"{name}_{number}.npy", "w", force_zip64=True) as member:
            np.save(member, _stacked(arrays) if arrays else np.zeros((0, *shape), np.float32))

    for name in _ARRAYS:
        if getattr(records[0], name) is not None:
            save(name, [getattr(record, name) for record in records])
    probabilities = [None if r.probability is None else float(r.probability) for r in records]
    block = BundleBlock([r.question_id for r in records], [r.answer for r in records], probabilities)
    block.token_grid = _token_grid(records[0])
    if steps := [record.steps for record in records if record.steps is not None]:
        save("steps", [one for r in records for one in _step_maps(r)], np.shape(records[0].attention))
        block.steps = ["".join(["0" if one is None else "1" for one in own]) for own in steps]
        block.steps_keys = [record.steps_key for record in records]
    if replies := [record.reply for record in records if record.reply]:
        save("words", [one for reply in replies for one in reply.maps], np.shape(replies[0].maps)[1:])
        archive.writestr(f"replies_{number}.json", msgspec.json.encode(list(map(_without_maps, replies))))
    return block


def _step_maps(record: Attended) -> list[np.ndarray]:
    return [] if record.steps is None else [one for one in record.steps if one is not None]


def _without_maps(reply: Passage) -> _Reply:
    on_image = None if reply.on_image is None else np.asarray(reply.on_image, float).tolist()
    return _Reply(reply.text, np.asarray(reply.spans, int).tolist(), on_image, bool(reply.is_cut_off))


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


def _has_steps(record: Attended) -> bool:
    whole = np.shape(record.attention)
    if other := {np.shape(one) for one in _step_maps(record)} - {whole}:
        raise AirError(
            f"question {record.question_id!r}: give each step a map of the shape of its attention, {whole}, "
            f"or None. One is {min(other)}."
        )
    return record.steps is not None


def _token_grid(record: Attended) -> tuple[int, int] | None:
    if record.token_grid is None:
        return None
    tokens, cells = np.asarray(record.token_grid), np.shape(record.attention)
    if tokens.shape != (2,) or len(cells) != 2 or not ((tokens >= 1) & (tokens <= cells)).all():
        raise AirError(
            f"question {record.question_id!r}: give as `token_grid` at most the rows and columns of its "
            f"attention, {cells}. It is {record.token_grid}."
        )
    return int(tokens[0]), int(tokens[1])


def _reply_grid(record: Attended) -> tuple[int, ...] | None:
    if (reply := record.reply) is None:
        return None
    spans, maps = np.shape(reply.spans), np.shape(reply.maps)
    on_image = maps[:1] if reply.on_image is None else np.shape(reply.on_image)
    if len(maps) != 3 or spans != (maps[0], 2) or on_image != maps[:1]:
        raise AirError(
            f"question {record.question_id!r}: give its reply (words, 2) spans and (words, H, W) maps. "
            f"It has spans {spans}, maps {maps} and on_image {on_image}."
        )
    return maps[1:]


def read_index(path: Path, members: Mapping[str, Member]) -> BundleIndex:
    content = read_member(map_file(path), members[INDEX])
    if msgspec.json.decode(content, type=_Version).format_version > VERSION:
        raise AirError("was written by a later air-eval. Upgrade to read it.")
    return msgspec.json.decode(content, type=BundleIndex)


def block_members(members: Mapping[str, Member], number: int) -> dict[str, Member]:
    """Where a block's `attention` is, and whichever it has of `frames`, `boxes`, `steps` and so on."""
    names = {name: f"{name}_{number}.npy" for name in (*_ARRAYS, "steps", "words")}
    names["replies"] = f"replies_{number}.json"
    return {name: members[key] for name, key in names.items() if key in members}


def read_block(path: Path, members: Mapping[str, Member], rows: np.ndarray) -> dict[str, np.ndarray]:
    """From `block_members`, some rows of the attention, the frames and the boxes."""
    archive = map_file(path)
    own = {name: members[name] for name in _ARRAYS if name in members}
    return {name: decode([split_npy(read_member(archive, m))])[0][rows] for name, m in own.items()}


def read_steps(path: Path, members: Mapping[str, Member], steps: list[str]) -> StepMaps:
    """All step maps of a block, given `BundleBlock.steps`."""
    counts = np.fromiter(map(len, steps), np.int64, len(steps))
    has_map = np.frombuffer("".join(steps).encode(), np.uint8) == ord("1")
    values = _joined_maps(path, members["steps"], int(has_map.sum()))
    return StepMaps(owners_of(counts)[has_map], ranges(0, counts)[has_map], values)


def read_block_replies(path: Path, members: Mapping[str, Member]) -> list[Passage]:
    replies = msgspec.json.decode(read_member(map_file(path), members["replies"]), type=list[_Reply])
    ends = np.cumsum([len(reply.spans) for reply in replies])
    return [
        Passage(
            reply.text,
            np.array(reply.spans, np.int32).reshape(-1, 2),
            maps,
            None if reply.on_image is None else np.array(reply.on_image, float),
            reply.is_cut_off,
        )
        for reply, maps in zip(replies, np.split(_joined_maps(path, members["words"], ends[-1]), ends[:-1]))
    ]


def _joined_maps(path: Path, member: Member, count: int) -> np.ndarray:
    """Not by `decode`, whose limit is that of one map: a long reply's maps together may pass it."""
    (code, shape, fortran), data = split_npy(read_member(map_file(path), member))
    if shape[:1] != (count,):
        raise ValueError(f"an array of shape {shape} where {count} maps belong")
    return numbers(code, data).reshape(shape, order="F" if fortran else "C").copy()
