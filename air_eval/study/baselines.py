"""Baselines: attention that knows nothing of the question, and the oracle that knows its regions."""

import hashlib
import pickle
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace as with_fields
from functools import partial
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np

from air_eval.analysis.metrics import metric_names
from air_eval.attention.field import areas
from air_eval.attention.maps import Maps, SourceInfo
from air_eval.attention.unions import disjoint
from air_eval.errors import AirError, log
from air_eval.formats.source import Shard, Source
from air_eval.ragged import offsets_of, ranges
from air_eval.study.score import Boxes, box_file, proposal_reader
from air_eval.study.shards import score_here
from air_eval.study.source_files import Tally
from air_eval.study.sources import Scored, add_sources, scorer_of
from air_eval.study.study import Study, StudyLike, open_study

if TYPE_CHECKING:
    from pandas import DataFrame

Baseline = Literal["uniform", "center", "proposals", "shuffled", "oracle"]
CENTRE_SIGMA = 0.25
_SHARD = 16_384


def score_baseline(
    study: StudyLike,
    baseline: Baseline,
    *,
    source: str | None = None,
    boxes: Boxes | None = None,
    name: str | None = None,
    metrics: Sequence[str] = (),
    seed: int = 0,
    replace: bool = False,
) -> Scored:
    """Score a baseline and keep it in the study as a source.

    `shuffled` moves the maps of `source` to other images. `proposals` takes `boxes`, or those of
    `source`. Where only one source of the study fits, it need not be named.
    """
    study = open_study(study)
    if baseline not in get_args(Baseline):
        raise AirError(f"{baseline!r} is not a baseline. Choose from {', '.join(get_args(Baseline))}.")
    if (boxes is not None and baseline != "proposals") or (
        source and baseline not in ("proposals", "shuffled")
    ):
        raise AirError(
            "--boxes goes with the proposals baseline only, and --source with proposals or shuffled."
        )
    settings: dict[str, str] = {"baseline": baseline}
    if baseline == "shuffled" or (baseline == "proposals" and boxes is None):
        settings["source"] = source = source or _only_source(study, baseline)
        if (record := study.source(source)).maps_kept < record.scored:
            log.warning(
                f"Only {record.maps_kept:,} of the {record.scored:,} maps of {source} were kept, so the "
                "baseline lacks the others. Score that source with a larger --keep-maps."
            )
    if baseline == "shuffled":
        settings["seed"] = str(seed)
        blocks = _shuffled(study, settings["source"], np.random.default_rng(seed))
    elif baseline == "proposals":
        blocks = _proposals_of(study, settings["source"]) if boxes is None else _proposals_in(study, boxes)
    else:
        blocks = _oracle(study) if baseline == "oracle" else _fixed(study, baseline)
    basis = source if boxes is None else box_file(boxes)
    origin = f"the {baseline} baseline" + (f" of {basis}" if basis else "")
    info = SourceInfo("baseline", supervised=baseline == "oracle", settings=settings)
    made = Source(name or baseline, origin, _shards(blocks), info)
    return add_sources(study, [made], metrics=metrics, replace=replace)


def default_baselines(study: Study, metrics: Sequence[str] = ()) -> dict[str, "DataFrame"]:
    """`center`, and `proposals` for each detector behind the sources: a `row` and each metric a step."""
    import pandas as pd

    names = metric_names(metrics)
    scorer = scorer_of(study, names)

    def tally_of(blocks: Iterator[Maps]) -> Tally:
        tally = Tally(study.plan, study.catalog, len(names), "a baseline")
        for block in score_here(scorer, _shards(blocks), "a baseline", lambda: False):
            tally.add(block)
        return tally

    detectors: dict[str, Tally] = {}
    seen: set[bytes] = set()
    for record in study.sources.values():
        if not (record.uses_boxes and record.maps_kept) or record.info.kind == "baseline":
            continue
        blocks = list(_proposals_of(study, record.name))
        # The sources of a sweep have the very same boxes, which need scoring once.
        if (digest := hashlib.sha256(pickle.dumps(blocks)).digest()) not in seen:
            seen.add(digest)
            tally = tally_of(iter(blocks))
            if not any(other.absorb(tally) for other in detectors.values()):
                detectors[record.name] = tally
    tallies = {"center": tally_of(_fixed(study, "center"))}
    tallies |= {"proposals" if len(detectors) == 1 else f"proposals of {n}": t for n, t in detectors.items()}

    def frame_of(tally: Tally) -> "DataFrame":
        rows = study.plan.step_rows(np.flatnonzero(tally.has_map))
        return pd.DataFrame({"row": rows} | dict(zip(names, tally.values[rows].T)))

    return {name: frame_of(tally) for name, tally in tallies.items()}


def _shards(blocks: Iterator[Maps]) -> list[Shard]:
    return [partial(list, [maps]) for maps in blocks]


def _only_source(study: Study, baseline: str) -> str:
    real = [record for record in study.sources.values() if record.info.kind != "baseline"]
    names = [record.name for record in real if record.uses_boxes or baseline == "shuffled"]
    if len(names) != 1:
        other = ", or give --boxes" if baseline == "proposals" else ""
        raise AirError(
            f"Name the source of the {baseline} baseline with --source{other}. These fit: {names}."
        )
    return names[0]


def _cut(questions: np.ndarray) -> list[np.ndarray]:
    return np.split(questions, range(_SHARD, len(questions), _SHARD))


def _ids(study: Study, questions: np.ndarray) -> list[str]:
    ids = study.catalog.ids
    return [ids[question] for question in questions.tolist()]


def _fixed(study: Study, baseline: str) -> Iterator[Maps]:
    sigma = CENTRE_SIGMA if baseline == "center" else None
    for questions in _cut(np.arange(len(study.catalog.ids))):
        yield Maps(_ids(study, questions), np.ones((len(questions), 1, 1), np.uint8), centre_sigma=sigma)


def _proposals_in(study: Study, boxes: Boxes) -> Iterator[Maps]:
    images = study.catalog.images
    proposals = proposal_reader(study, boxes)(images)
    covered = np.flatnonzero(proposals.counts[images])
    for questions in _cut(covered[np.argsort(images[covered], kind="stable")]):
        used, box_set = np.unique(images[questions], return_inverse=True)
        weights = np.ones((len(questions), proposals.boxes.shape[1]), np.uint8)
        yield Maps(_ids(study, questions), weights, proposals.boxes[used], box_set)


def _proposals_of(study: Study, source: str) -> Iterator[Maps]:
    if not study.source(source).uses_boxes:
        raise AirError(f"{source} has no boxes. Name a source of weights on boxes, or give --boxes.")
    for maps in study.maps(source):
        if maps.boxes is not None:
            yield with_fields(maps, values=np.ones(maps.values.shape, np.uint8))


def _shuffled(study: Study, source: str, rng: np.random.Generator) -> Iterator[Maps]:
    """Each question keeps its boxes, and takes the map of a question on another image.

    Maps move among those of one shape, with equally many real boxes. A question that finds no
    other image among those is left out.
    """
    alike = defaultdict(list)
    for maps in study.maps(source):
        if maps.boxes is None or maps.box_set is None:
            alike[maps.values.shape[1:], 0].append(maps)
            continue
        real = maps.boxes.shape[1] - (areas(maps.boxes) > 0)[:, ::-1].argmax(axis=1)[maps.box_set]
        for count in np.unique(real).tolist():
            alike[maps.values.shape[1:], count].append(maps.take(np.flatnonzero(real == count)))
    for blocks in alike.values():
        values = np.concatenate([maps.values for maps in blocks])
        images = study.catalog.images[study.codes(i for maps in blocks for i in maps.question_ids)]
        # In an order that keeps each image's questions together, a turn by the largest group leaves it.
        order = np.lexsort((rng.random(len(images)), rng.permutation(images.max() + 1)[images]))
        donors = np.empty_like(order)
        donors[order] = np.roll(order, np.bincount(images).max())
        starts = offsets_of(np.array([len(maps.values) for maps in blocks]))
        for maps, start in zip(blocks, starts.tolist()):
            own = slice(start, start + len(maps.values))
            moved = np.flatnonzero(images[donors[own]] != images[own])
            if len(moved):
                yield with_fields(maps, values=values[donors[own]]).take(moved)


def _oracle(study: Study) -> Iterator[Maps]:
    """For each step, 1 on the union of its regions and 0 elsewhere."""
    for questions in _cut(np.arange(len(study.catalog.ids))):
        plan = study.plan.take(questions)
        counts, pieces = disjoint(plan.regions_per_step, plan.step_boxes()[1])
        starts, owners = offsets_of(counts), np.repeat(questions, plan.step_counts)
        # Padding each count to a power of two makes few blocks.
        widths = 1 << np.ceil(np.log2(np.maximum(counts, 1))).astype(np.int64)
        kinds = ranges(0, plan.step_counts) << 32 | widths
        for kind in np.unique(kinds).tolist():
            steps = np.flatnonzero(kinds == kind)
            used = np.arange(kind & 0xFFFFFFFF) < counts[steps, None]
            boxes = np.zeros((*used.shape, 4), np.int16)
            boxes[used] = pieces[ranges(starts[steps], counts[steps])]
            yield Maps(_ids(study, owners[steps]), used, boxes, np.arange(len(steps)), step=kind >> 32)
