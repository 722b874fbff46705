"""A bundle's maps and answers as a source."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from air_eval.attention.maps import Maps
from air_eval.formats import files
from air_eval.formats.arrays.zips import Member
from air_eval.formats.bundle import BundleBlock, block_members, read_block, read_index
from air_eval.formats.cells import is_missing
from air_eval.sources.boxes import FRACTIONS, place_stacked
from air_eval.sources.keyed import Request
from air_eval.sources.layouts import distinct_sets, levelled_mean, with_frames
from air_eval.sources.source import NOT_IN_STUDY, Source
from air_eval.steps.ids import UNKNOWN


def read_bundle(path: Path, members: dict[str, Member], request: Request) -> Source:
    request.require_no_geometry(path)
    catalog = request.catalog
    index = read_index(path, members)
    ids = [i for block in index.blocks for i in block.question_ids]
    codes = catalog.match(ids, path)
    catalog.require_overlap(ids, codes, path)

    def shard(number: int, block: BundleBlock) -> partial[list[Maps]]:
        arrays = block_members(members, number)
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
        arrays = read_block(path, members, rows)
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
