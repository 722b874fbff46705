"""Baselines: attention that knows nothing of the question, and the oracle that knows its regions."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace as with_fields
from functools import partial
from typing import Literal, get_args

import numpy as np

from air_eval.analysis.shuffling import partners_elsewhere
from air_eval.attention.field import areas
from air_eval.attention.fits import padding_cells
from air_eval.attention.maps import Maps, SourceInfo, StepMaps
from air_eval.errors import AirError, MapDoubt, doubt, gathering_doubts
from air_eval.ragged import offsets_of, owners_of, ranges, reduce_rows
from air_eval.sources.source import Shard, Source
from air_eval.study.manifest import SourceRecord
from air_eval.study.source_files import proposals_file
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.adding import Scored, add_sources, scorer_of, with_doubts
from air_eval.workflow.score import Boxes, box_file, proposal_reader
from air_eval.workflow.shards import score_here
from air_eval.workflow.source_writer import Tally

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

    Args:
        study: A study, or its folder.
        baseline: `uniform`, `center`, `proposals`, `shuffled` or `oracle`.
        source: The one whose maps `shuffled` moves to other images, or whose boxes `proposals` takes. Where
            only one source of the study fits, it need not be named.
        boxes: For `proposals`, in place of a source's.
        name: By default, the baseline's own.
        metrics: Those to score beside AiR-E, such as `mass` or `pointing`.
        seed: Fixes which maps `shuffled` swaps.
        replace: Take the place of another source of this name.
    """
    study = open_study(study)
    if baseline not in get_args(Baseline):
        raise AirError(f"{baseline!r} is not a baseline. Choose from {', '.join(get_args(Baseline))}.")
    if (boxes is not None and baseline != "proposals") or (
        source and baseline not in ("proposals", "shuffled")
    ):
        raise AirError(
            "`boxes=` goes with the proposals baseline only, and `source=` with proposals or shuffled."
        )
    seen, settings = study.manifest, {"baseline": str(baseline)}
    if baseline == "shuffled" or (baseline == "proposals" and boxes is None):
        settings["source"] = source = source or _only_source(study, baseline)
        if study.source(source).name == (name or baseline):
            raise AirError(
                f"The baseline cannot take the place of {source}, its source. Give another `name=`."
            )
    if baseline == "shuffled":
        settings["seed"] = str(seed)
    with gathering_doubts() as doubts:
        if "source" in settings:
            blocks = _made_from_source(study, settings)
            for warning in handed_on(study, baseline, settings["source"]):
                doubt(name or baseline, MapDoubt(warning))
        elif boxes is not None:
            blocks = _proposals_in(study, boxes)
        else:
            blocks = _oracle(study) if baseline == "oracle" else fixed_maps(study, baseline)
        shards = _shards(blocks)
    basis = source if boxes is None else box_file(boxes)
    origin = f"the {baseline} baseline" + (f" of {basis}" if basis else "")
    moved = study.sources[settings["source"]] if baseline == "shuffled" else None
    simulated, fit = (moved.info.simulated, moved.fit) if moved else (False, "stretch")
    info = SourceInfo("baseline", simulated=simulated, supervised=baseline == "oracle", settings=settings)
    made = with_doubts(Source(name or baseline, origin, shards, info, fit=fit), doubts)
    return add_sources(study, [made], metrics=metrics, replace=replace, seen=seen)


def handed_on(study: Study, baseline: str, source: str) -> list[str]:
    """The warnings that a baseline takes from its source. Those about answers do not concern it."""
    record = study.source(source)
    warnings = list(record.info.map_warnings)
    if record.maps_kept < record.scored and (
        baseline == "shuffled" or proposals_file(source) not in record.files
    ):
        warnings.append(
            f"It rests on only the first {record.maps_kept:,} of the {record.scored:,} maps of {source}, as "
            f"no more were kept. Score {source} again, and keep more of its maps."
        )
    return warnings


def check_unstamped(study: Study, record: SourceRecord, basis: str) -> list[str]:
    """Version 0.1.0 kept outdated baselines, so one of those is made again. Returns its warnings."""
    settings, stored = record.info.settings, study.scores(record.name)
    fits = study.sources[basis].uses_boxes or settings["baseline"] == "shuffled"
    again = tally_of(study, _made_from_source(study, settings) if fits else [], ["air_e"]).values[
        stored["row"], 0
    ]
    # That version scored the rounding of a flat map.
    if not (np.isclose(again, stored["air_e"], atol=1e-6, equal_nan=True) | (again == 0)).all():
        raise AirError(f"{record.name} was made from an earlier {basis}. Score it again, or remove it.")
    return handed_on(study, settings["baseline"], basis)


def tally_of(study: Study, blocks: Iterable[Maps], metrics: list[str]) -> Tally:
    return tally_of_shards(study, _shards(blocks), metrics)


def tally_of_shards(study: Study, shards: list[Shard], metrics: list[str]) -> Tally:
    tally = Tally(study.plan, study.catalog, len(metrics), "a baseline")
    for block in score_here(scorer_of(study, metrics), shards, "a baseline", lambda: False):
        tally.add(block)
    return tally


def _made_from_source(study: Study, settings: dict[str, str]) -> Iterator[Maps]:
    source = settings["source"]
    if settings["baseline"] == "shuffled":
        if not study.source(source).maps_kept:
            raise AirError(f"No map of {source} was kept. Score it again with a larger `keep_maps=`.")
        return _shuffled(study, source, np.random.default_rng(int(settings["seed"])))
    if not study.source(source).uses_boxes:
        raise AirError(f"{source} has no boxes. Name a source of weights on boxes, or give `boxes=`.")
    return study.proposals(source)


def _shards(blocks: Iterable[Maps]) -> list[Shard]:
    return [partial(list, [maps]) for maps in blocks]


def _only_source(study: Study, baseline: str) -> str:
    real = [record for record in study.sources.values() if record.info.kind != "baseline"]
    names = [record.name for record in real if record.uses_boxes or baseline == "shuffled"]
    if len(names) != 1:
        other = ", or give `boxes=`" if baseline == "proposals" else ""
        raise AirError(
            f"Name the source of the {baseline} baseline with `source=`{other}. These fit: {names}."
        )
    return names[0]


def _cut(questions: np.ndarray, size: int = _SHARD) -> list[np.ndarray]:
    return np.split(questions, range(size, len(questions), size))


def _ids(study: Study, questions: np.ndarray) -> list[str]:
    ids = study.catalog.ids
    return [ids[question] for question in questions.tolist()]


def fixed_maps(study: Study, baseline: str) -> Iterator[Maps]:
    sigma = CENTRE_SIGMA if baseline == "center" else None
    for questions in _cut(np.arange(len(study.catalog.ids))):
        ids, ones = (
            study.catalog.ids[questions[0] : questions[-1] + 1],
            np.ones((len(questions), 1, 1), np.uint8),
        )
        yield Maps(ids, ones, centre_sigma=sigma, codes=questions)


def _proposals_in(study: Study, boxes: Boxes) -> Iterator[Maps]:
    images = study.catalog.images
    proposals = proposal_reader(study, boxes)(images)
    covered = np.flatnonzero(proposals.counts[images])
    for questions in _cut(covered[np.argsort(images[covered], kind="stable")]):
        used, box_set = np.unique(images[questions], return_inverse=True)
        weights = np.ones((len(questions), proposals.boxes.shape[1]), np.uint8)
        yield Maps(_ids(study, questions), weights, proposals.boxes[used], box_set, codes=questions)


def _shuffled(study: Study, source: str, rng: np.random.Generator) -> Iterator[Maps]:
    """Each question keeps its boxes, and takes the map of a question on another image.

    Maps move among those of one shape, with equally many real boxes. A question that finds no
    other image among those is left out. Grids of padded photos move among those with about as much padding.
    """
    alike, step_maps = defaultdict(list), _step_maps_by_shape(study, source)
    for maps in study.maps(source):
        if maps.boxes is None or maps.box_set is None:
            alike[maps.values.shape[1:], 0].append(maps)
            continue
        real = maps.boxes.shape[1] - (areas(maps.boxes) > 0)[:, ::-1].argmax(axis=1)[maps.box_set]
        for count in np.unique(real).tolist():
            alike[maps.values.shape[1:], count].append(maps.take(np.flatnonzero(real == count)))
    for (shape, _), blocks in alike.items():
        values = np.concatenate([maps.values for maps in blocks])
        questions = study.codes(i for maps in blocks for i in maps.question_ids)
        images = study.catalog.images[questions]
        padding = padding_cells(study.catalog.sizes[questions], shape) if blocks[0].fit == "pad" else None
        donors = partners_elsewhere(images, rng, padding)
        starts = offsets_of(np.array([len(maps.values) for maps in blocks]))
        for maps, start in zip(blocks, starts.tolist()):
            own = slice(start, start + len(maps.values))
            moved = np.flatnonzero(images[donors[own]] != images[own])
            if len(moved):
                kept = step_maps.get(shape)
                of_steps = kept and _handed_over(kept, questions[donors[own]], questions[own])
                yield with_fields(maps, values=values[donors[own]], of_steps=of_steps).take(moved)


def _step_maps_by_shape(study: Study, source: str) -> dict[tuple[int, ...], StepMaps]:
    """A source's kept step maps, whose owners are rows of the study."""
    alike = defaultdict(list)
    for maps in study.step_maps(source):
        owners = study.codes(maps.question_ids)
        alike[maps.values.shape[1:]].append((owners, np.full(len(owners), maps.step), maps.values))
    joined = {shape: StepMaps(*map(np.concatenate, zip(*parts))) for shape, parts in alike.items()}
    return {shape: own.take(np.lexsort((own.steps, own.owners))) for shape, own in joined.items()}


def _handed_over(kept: StepMaps, donors: np.ndarray, takers: np.ndarray) -> StepMaps:
    """The steps that had a map take their donor's step maps in order, starting over where those run out."""
    (given, stops), (taken, ends) = (np.searchsorted(kept.owners, [own, own + 1]) for own in (donors, takers))
    counts = np.where(stops > given, ends - taken, 0)
    owners, places = owners_of(counts), ranges(0, counts)
    values = kept.values[given[owners] + places % (stops - given)[owners]]
    return StepMaps(owners, kept.steps[taken[owners] + places], values)


def _oracle(study: Study) -> Iterator[Maps]:
    """For each step, 1 on the union of its regions and 0 elsewhere."""
    has_masks = study.plan.mask_numbers is not None
    for questions in _cut(np.arange(len(study.catalog.ids)), _SHARD // 32 if has_masks else _SHARD):
        plan = study.plan.take(questions)
        per_step, unions = plan.step_shapes().unions(plan.regions_per_step)
        per_union, pieces = unions.pieces()
        counts = reduce_rows(np.add, per_union, per_step, 0).astype(np.int64)
        starts, owners = offsets_of(counts), np.repeat(questions, plan.step_counts)
        # Padding each count to a power of two makes few blocks.
        widths = 1 << np.ceil(np.log2(np.maximum(counts, 1))).astype(np.int64)
        kinds = ranges(0, plan.step_counts) << 32 | widths
        for kind in np.unique(kinds).tolist():
            steps = np.flatnonzero(kinds == kind)
            used = np.arange(kind & 0xFFFFFFFF) < counts[steps, None]
            boxes = np.zeros((*used.shape, 4), np.int16)
            boxes[used] = pieces[ranges(starts[steps], counts[steps])]
            yield Maps(
                _ids(study, owners[steps]),
                used,
                boxes,
                np.arange(len(steps)),
                step=kind >> 32,
                codes=owners[steps],
                is_union=True,
            )
