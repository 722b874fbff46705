"""A bundle's maps and answers as a source."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from air_eval.attention.maps import Maps, SourceInfo
from air_eval.errors import log
from air_eval.formats import files
from air_eval.formats.arrays.zips import Member
from air_eval.formats.bundle import (
    BundleBlock,
    block_members,
    read_block,
    read_block_replies,
    read_index,
    read_steps,
)
from air_eval.formats.cells import is_missing
from air_eval.sources.boxes import FRACTIONS, place_stacked
from air_eval.sources.keyed import Request
from air_eval.sources.layouts import distinct_sets, levelled_mean, with_frames, without_nan
from air_eval.sources.source import NOT_IN_STUDY, OTHER_STEPS, Source
from air_eval.sources.step_stacks import holds_attention
from air_eval.steps.ids import UNKNOWN, few
from air_eval.text.passage import Passage


def read_bundle(path: Path, members: dict[str, Member], request: Request) -> Source:
    request.require_no_geometry(path)
    catalog = request.catalog
    index = read_index(path, members)
    ids = [i for block in index.blocks for i in block.question_ids]
    codes = catalog.match(ids, path)
    catalog.require_overlap(ids, codes, path)

    misfits = _made_for_other_steps(index.blocks, codes, request)
    shards, replies, replied, start = [], [], [], 0
    for number, block in enumerate(index.blocks):
        arrays, own = block_members(members, number), slice(start, start := start + len(block.question_ids))
        rows = np.flatnonzero(codes[own] != UNKNOWN)
        shards.append(
            partial(_load, path, arrays, block, rows, catalog.sizes[codes[own][rows]], misfits[own])
        )
        if "replies" in arrays and len(rows):
            replies.append(partial(_load_replies, path, arrays, block.question_ids, rows))
            replied += codes[own][rows].tolist()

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
    if misfits.any():
        left_out[OTHER_STEPS] = int(request.steps.counts[codes[misfits]].sum())
        log.warning(
            f"{path}: the step maps of {misfits.sum():,} of {len(known):,} questions "
            f"({few([ids[row] for row in np.flatnonzero(misfits)])}) were made for other steps than this "
            "study has, and are left out. Run `air_eval.attend()` on this study."
        )
    name = request.name or files.stem(path)
    return Source(
        name,
        str(path),
        shards,
        index.info,
        answers,
        dict(+left_out),
        left_out_ids={NOT_IN_STUDY: [ids[row] for row in np.flatnonzero(codes == UNKNOWN)]},
        replies=replies,
        reply_questions=replied,
        fit_is_default=not (replies or _is_from_attend(index.info)),
    )


def _is_from_attend(info: SourceInfo) -> bool:
    """Whether `attend` wrote it, of a pretrained model or of one of ours. Its grids then span the photo."""
    names = info.settings.keys()
    return (info.frame_kind == "layer" and names >= {"model", "method"}) or names >= {"preset", "epochs"}


def _made_for_other_steps(blocks: list[BundleBlock], codes: np.ndarray, request: Request) -> np.ndarray:
    """For each record, whether its steps are not the study's, by their number or by their key."""
    misfits = np.zeros(len(codes), bool)
    if not any(block.steps for block in blocks):
        return misfits
    counts: list[int] = []
    keys: list[str | None] = []
    for block in blocks:
        counts += map(len, block.steps) if block.steps else [-1] * len(block.question_ids)
        keys += block.steps_keys or [None] * len(block.question_ids)
    given = np.array(counts)
    rows = np.flatnonzero((codes != UNKNOWN) & (given >= 0))
    misfits[rows] = given[rows] != request.steps.counts[codes[rows]]
    keyed = [row for row in rows.tolist() if keys[row] is not None]
    ours = request.steps.keys([request.catalog.ids[code] for code in codes[keyed].tolist()])
    misfits[[row for row, key in zip(keyed, ours) if keys[row] != key]] = True
    return misfits


def _load_replies(
    path: Path, members: dict[str, Member], ids: list[str], rows: np.ndarray
) -> dict[str, Passage]:
    with files.reading(path, "attention"):
        replies = read_block_replies(path, members)
        return {ids[row]: replies[row] for row in rows.tolist()}


def _load(
    path: Path,
    members: dict[str, Member],
    block: BundleBlock,
    rows: np.ndarray,
    sizes: np.ndarray,
    misfits: np.ndarray,
) -> list[Maps]:
    if not len(rows):
        return []
    ids = [block.question_ids[row] for row in rows.tolist()]
    with files.reading(path, "attention"):
        arrays = read_block(path, members, rows)
        whole = Maps(ids, arrays["attention"], token_grid=block.token_grid)
        if "boxes" in arrays:
            whole = Maps(
                ids, whole.values, *distinct_sets(place_stacked(arrays["boxes"], sizes, ids, FRACTIONS))
            )
        blocks = [whole]
        if "frames" in arrays:
            blocks = with_frames(_levelled(whole, arrays["frames"]), arrays["frames"])
        if block.steps:
            stored = read_steps(path, members, block.steps)
            stored = stored.take(~misfits[stored.owners] & holds_attention(stored.values, 1))
            blocks[0] = replace(blocks[0], of_steps=stored.of_rows(rows, len(misfits)))
        # A reply's words are scored apart from its map, and cannot be left out with it.
        return blocks if "replies" in members else without_nan(blocks)


def _levelled(whole: Maps, frames: np.ndarray) -> Maps:
    """A whole map has its frames' rounding only if it is their mean, which in a bundle it need not be."""
    values = levelled_mean(whole, frames)
    if values is whole.values:
        return whole
    is_mean = np.isclose(frames.mean(axis=1, dtype=np.float64), whole.values, rtol=1e-5, atol=0)
    is_mean = is_mean.all(axis=tuple(range(1, values.ndim)), keepdims=True)
    return replace(whole, values=np.where(is_mean, values, whole.values))
