"""From arrays keyed by question id to shards of maps."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from air_eval.attention.maps import Maps
from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.arrays.base import Arrays, Indexed, Loader, stacks
from air_eval.sources.axes import Axes
from air_eval.sources.boxes import Proposals
from air_eval.sources.declared import Blocks, Declared
from air_eval.sources.layouts import Grid, without_nan
from air_eval.sources.source import NOT_IN_STUDY, Shard
from air_eval.steps.ids import UNKNOWN, Catalog

Interpreter = Callable[[np.ndarray, list[str], np.ndarray], Blocks]
"""Makes maps of stacked arrays, given their question ids and their places in the batch."""


@dataclass(frozen=True)
class StudySteps:
    """What a reader of step maps must know of the study's steps."""

    counts: np.ndarray
    """For each question."""
    keys: Callable[[list[str]], list[str]]
    """From question ids, as `Attended.steps_key`."""


@dataclass(frozen=True)
class Request:
    """What the user has said about the attention."""

    catalog: Catalog
    steps: StudySteps
    name: str | None = None
    grid: Grid = None
    proposals: Callable[[np.ndarray], Proposals] | None = None
    """Reads the boxes of some images, if the arrays are weights on boxes."""
    axes: Axes = ()
    log_density: bool = False

    @property
    def declared(self) -> Declared:
        return Declared(self.grid, self.axes, self.log_density)

    def require_no_geometry(self, origin: object) -> None:
        if self.grid or self.proposals:
            raise AirError(f"{origin}: carries its own geometry. Leave out `boxes=` and `grid=`.")
        if self.axes:
            raise AirError(f"{origin}: says itself what its frames are. Leave out `frames=`.")
        if self.log_density:
            raise AirError(f"{origin}: its format holds no logarithms. Leave out `log_density=`.")


def keyed_shards(
    arrays: Arrays,
    origin: object,
    request: Request,
    interpreter_for: Callable[[np.ndarray], Interpreter] | None = None,
) -> tuple[Iterable[Shard], dict[str, int], dict[str, list[str]]]:
    """The shards of the questions that the study has, and counts and ids of what is left out.

    `interpreter_for` takes a batch's question codes, for a format that has a geometry of its own.
    """
    catalog = request.catalog
    ids = catalog.as_text(arrays.ids, origin)
    codes = catalog.match(ids, origin)
    catalog.require_overlap(ids, codes, origin)
    known = np.flatnonzero(codes != UNKNOWN)
    wanted = _without_repeats(arrays, ids, codes, known, origin)
    dropped = {NOT_IN_STUDY: np.flatnonzero(codes == UNKNOWN)}
    if len(wanted) < len(known):
        dropped["exact repeats of a question"] = np.setdiff1d(known, wanted)

    if request.proposals:
        images = catalog.images[codes[wanted]]
        proposals = request.proposals(images)
        has_boxes = proposals.counts[images] > 0
        dropped["questions whose image has no boxes"] = wanted[~has_boxes]
        # Questions on one image share the overlaps of its boxes, if they share a shard.
        wanted = wanted[has_boxes][np.argsort(images[has_boxes], kind="stable")]

    def interpreter(batch: np.ndarray) -> Interpreter:
        if interpreter_for:
            return interpreter_for(batch)
        declared, step_counts = request.declared, request.steps.counts[batch]
        if not request.proposals:
            return partial(_grids, declared, catalog.sizes[batch], step_counts)
        used, box_set = np.unique(catalog.images[batch], return_inverse=True)
        own = Proposals(proposals.boxes[used], proposals.counts[used])
        return partial(_weights, declared, own, box_set, step_counts)

    def shards() -> Iterator[Shard]:
        with files.reading(origin, "attention"):
            for positions, load in arrays.batches(wanted):
                batch_ids, batch = [ids[position] for position in positions.tolist()], codes[positions]
                yield partial(_load_maps, str(origin), batch_ids, batch, load, interpreter(batch))

    named = {reason: [ids[position] for position in own.tolist()] for reason, own in dropped.items()}
    left_out = Counter(arrays.left_out) + Counter({reason: len(own) for reason, own in named.items()})
    return list(shards()) if isinstance(arrays, Indexed) else shards(), dict(left_out), named


def _without_repeats(
    arrays: Arrays, ids: list[str], codes: np.ndarray, known: np.ndarray, origin: object
) -> np.ndarray:
    """Keep one of the entries that share an id, after checking that they agree."""
    repeated = known[np.bincount(codes[known])[codes[known]] > 1]
    if not len(repeated):
        return known
    seen: dict[str, object] = {}
    with files.reading(origin, "attention"):
        for positions, load in arrays.batches(repeated):
            for position, array in zip(positions.tolist(), load()):
                content = array.shape, hash(array.astype(np.float64).tobytes())
                if seen.setdefault(ids[position], content) != content:
                    raise AirError(
                        f"question {ids[position]!r} is given twice, with different values. Keep one."
                    )
    return known[np.sort(np.unique(codes[known], return_index=True)[1])]


def _load_maps(
    origin: str, ids: list[str], codes: np.ndarray, load: Loader, interpret: Interpreter
) -> list[Maps]:
    loaded = []
    with files.reading(origin, "attention"):
        for rows, values in stacks(load()):
            own_ids = ids if len(rows) == len(ids) else [ids[row] for row in rows.tolist()]
            for part, blocks in interpret(values, own_ids, rows):
                loaded += without_nan([replace(maps, codes=codes[rows[part]]) for maps in blocks])
    return loaded


def _grids(
    declared: Declared,
    sizes: np.ndarray,
    step_counts: np.ndarray,
    values: np.ndarray,
    ids: list[str],
    rows: np.ndarray,
) -> Blocks:
    return declared.grids(values, ids, sizes[rows], step_counts[rows])


def _weights(
    declared: Declared,
    proposals: Proposals,
    box_set: np.ndarray,
    step_counts: np.ndarray,
    values: np.ndarray,
    ids: list[str],
    rows: np.ndarray,
) -> Blocks:
    return declared.weights(values, ids, proposals, box_set[rows], step_counts[rows])
