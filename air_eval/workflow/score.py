"""`score`: attention, from files or from memory, to scores in a study."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from air_eval.analysis.metrics import STEP_METRICS, metric_names, of_whole_maps
from air_eval.analysis.scoring import score_block
from air_eval.analysis.step_maps import score_step_maps
from air_eval.attention.maps import Maps, SourceInfo
from air_eval.errors import AirError, doubt, gathering_doubts, keep_doubts
from air_eval.formats.arrays.arrangement import has_only_answer
from air_eval.formats.arrays.base import as_array, from_mapping, stacks
from air_eval.formats.features.store import is_feature_store, open_features
from air_eval.formats.files import PathLike, suffix
from air_eval.ragged import offsets_of, owners_of, ranges
from air_eval.sources import plain
from air_eval.sources.axes import STEPS
from air_eval.sources.boxes import BoxFile, Proposals, place_stacked, read_proposals
from air_eval.sources.declared import Declared
from air_eval.sources.keyed import Request, StudySteps
from air_eval.sources.source import Source
from air_eval.sources.step_stacks import padded, zero_without_steps
from air_eval.sources.sweeps import answers_of_each, source_names
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.adding import KEEP_MAPS_MB, Scored, add_sources, scorer_of, with_doubts
from air_eval.workflow.attention_files import attention_files, read_attention
from air_eval.workflow.fits import fitted, parse_fit, with_fit
from air_eval.workflow.gaze_files import looks_like_gaze

if TYPE_CHECKING:
    from pandas import DataFrame

Boxes = BoxFile | PathLike | Mapping[str, Any]


def score(
    study: StudyLike,
    attention: PathLike | Sequence[PathLike] | Mapping[str, Any],
    *,
    name: str | None = None,
    group: str | None = None,
    boxes: Boxes | None = None,
    grid: tuple[int, int] | str | None = None,
    fit: str | None = None,
    frames: str | Sequence[str] | None = None,
    log_density: bool = False,
    answers: Any = None,
    metrics: Sequence[str] = (),
    info: SourceInfo | None = None,
    replace: bool = False,
    keep_maps: float = KEEP_MAPS_MB,
    scheduler: str | None = None,
) -> Scored:
    """Score attention on every step, and keep it in the study as a source.

    Args:
        study: A study, or its folder.
        attention: A file or folder, several of them, or `{question id: array or tensor}`.
        name: The source's name: by default the file's stem, or `attention`.
        group: Sources of one group share a table. By default a source stays in its group; `""` is none.
        boxes: Each image's proposals, on which the arrays are then weights: a `BoxFile`, or its source.
        grid: The rows and columns of flat arrays. `"aspect"` finds them from each image's shape, and
            `"stored"` takes each array as it is.
        fit: How the photo was brought to the grid's shape: `stretch`, `pad` or `crop`. Left out, it is
            `stretch` unless the maps clearly say otherwise.
        frames: Each array's leading axes. `"steps"` gives `own_step` and `specificity`, and `"layers,heads"`
            a score for every head.
        log_density: The values are logarithms.
        answers: A file, a DataFrame or a mapping; for several files, a folder of files with their stems.
        metrics: Those to score beside AiR-E, such as `mass` or `pointing`.
        info: What the tables must say about the source, such as that it is supervised.
        replace: Take the place of any source of this name. The same file, the same arrays, and a notebook's
            cell that is run again do not need it, unless the source would lose its answers, metrics, step
            maps or fit. An edited cell needs it unless the cell itself gives the source's name.
        keep_maps: How many megabytes of each source's maps the study keeps.
        scheduler: The address of a Dask scheduler.
    """
    study = open_study(study)
    if boxes is not None and grid is not None:
        raise AirError("Give `boxes=` or `grid=`, not both.")
    proposals = None if boxes is None else proposal_reader(study, boxes)
    declared, chosen = Declared.parse(grid, frames, log_density), parse_fit(fit)
    request = Request(study.catalog, study_steps(study), name, proposals=proposals, **vars(declared))
    if not isinstance(attention, Mapping):
        given: list[Any] = list(attention) if isinstance(attention, list | tuple | Iterator) else [attention]
        if not all(isinstance(path, str | os.PathLike) for path in given):
            raise AirError("Give attention as paths, or as a dictionary from question id to array.")
        # Workers elsewhere have other working directories.
        attention = [Path(path).absolute() if scheduler else Path(path) for path in given]
    sources = (with_fit(source, chosen) for source in _read(study, attention, request, answers))
    if info:
        described = msgspec.structs.replace(info, settings=info.settings | declared.info.settings)
        sources = (dataclasses.replace(one, info=_with_findings(described, one.info)) for one in sources)
    if scheduler is None:
        connection: Any = nullcontext()
    else:
        from air_eval.workflow.cluster import Cluster

        connection = Cluster(scheduler, study)
    with connection as cluster:
        return add_sources(
            study,
            sources,
            metrics=metrics,
            group=group,
            replace=replace,
            keep_maps=keep_maps,
            cluster=cluster,
        )


def study_steps(study: Study) -> StudySteps:
    def keys(question_ids: list[str]) -> list[str]:
        from air_eval.study.step_keys import steps_keys

        return steps_keys(study, question_ids)

    return StudySteps(study.plan.step_counts, keys)


def _with_findings(info: SourceInfo, found: SourceInfo) -> SourceInfo:
    """A user's description, with what only the reader can know."""
    return msgspec.structs.replace(
        info,
        frame_kind=found.frame_kind if info.frame_kind == SourceInfo().frame_kind else info.frame_kind,
        group=info.group or found.group,
        simulated=info.simulated or found.simulated,
        supervised=info.supervised or found.supervised,
        warnings=(*info.warnings, *found.warnings),
        map_warnings=(*info.map_warnings, *found.map_warnings),
        all_were_right=found.all_were_right if info.all_were_right is None else info.all_were_right,
    )


def _read(study: Study, attention: Any, request: Request, answers: Any) -> Iterator[Source]:
    for own, name, own_answers in _inputs(attention, request.name, answers):
        with gathering_doubts() as doubts:
            sources = _read_one(study, own, dataclasses.replace(request, name=name), own_answers)
        yield from (_with_replies(study, with_doubts(source, doubts)) for source in sources)


def _with_replies(study: Study, source: Source) -> Source:
    if not source.replies:
        return source
    from air_eval.workflow.reply_scoring import reply_tables

    return dataclasses.replace(source, streamed=reply_tables(study, source))


def _inputs(attention: Any, name: str | None, answers: Any) -> Iterable[tuple[Any, str | None, Any]]:
    """Each file or mapping, with its name and its answers."""
    if isinstance(attention, Mapping):
        return [(attention, name, answers)]
    paths = [
        file for path in attention for file in ([path] if looks_like_gaze(path) else attention_files(path))
    ]
    if not paths:
        raise AirError("Name a file of attention, or a baseline.")
    return zip(paths, source_names(paths, name), answers_of_each(paths, answers))


def _read_one(study: Study, attention: Any, request: Request, answers: Any) -> list[Source]:
    if isinstance(attention, Mapping):
        name = request.name or "attention"
        sources = [plain.from_arrays(from_mapping(attention), name, "the arrays given", request)]
    elif looks_like_gaze(attention):
        from air_eval.workflow.gaze import gaze_sources

        request.require_no_geometry(attention)
        return gaze_sources(study, attention, name=request.name, answers=answers)
    else:
        sources = read_attention(attention, request)
    return _with_answers(sources, answers, study)


def _with_answers(sources: list[Source], answers: Any, study: Study) -> list[Source]:
    if answers is None:
        return [_with_own_answers(source, study) for source in sources]
    from air_eval.grading.answers import read_answers

    graded = read_answers(answers, study.catalog)
    return [dataclasses.replace(source, answers=graded, answers_given=True) for source in sources]


def _with_own_answers(source: Source, study: Study) -> Source:
    if source.answer_columns is None:
        return source
    from air_eval.grading.answers import carried_answers

    graded = carried_answers(source.answer_columns, study.catalog, source.origin)
    if graded and has_only_answer(source.answer_columns):
        doubt(
            source.origin,
            "Its field `answer` was graded as the model's. If it holds the right answer, the accuracy is "
            "wrong. Name the model's own `prediction`.",
        )
    return dataclasses.replace(source, answers=graded)


def box_file(boxes: Boxes) -> BoxFile:
    return boxes if isinstance(boxes, BoxFile) else BoxFile(boxes)


def proposal_reader(study: Study, boxes: Boxes) -> Callable[[np.ndarray], Proposals]:
    """Reads the boxes of some images, and not again for a file of a sweep that has no others."""
    file = box_file(boxes)
    asked = np.zeros(len(study.catalog.image_names), bool)
    latest: list[Proposals] = []
    doubts: list[str] = []

    def photo_size(image_id: str) -> tuple[int, int]:
        if (size := study.picture_size(image_id)) is None:
            raise AirError(
                f'`BoxFile(size="photo")` needs the photo of image {image_id!r}. Decompose with `images=`.'
            )
        return size

    def read(images: np.ndarray) -> Proposals:
        if not asked[images].all() or not latest[0].counts[images].any():
            asked[:] = False
            asked[images] = True
            with gathering_doubts() as raised:
                latest[:] = [read_proposals(file, study.catalog, images, photo_size)]
                _check_store(study, file, images)
            doubts[:] = raised
        keep_doubts(doubts)
        return latest[0]

    return read


def _check_store(study: Study, file: BoxFile, images: np.ndarray) -> None:
    path = None if isinstance(file.source, Mapping) else Path(file.source)
    if path and suffix(path) == ".safetensors" and is_feature_store(path):
        from air_eval.workflow.orientation import check_orientation

        names = [study.catalog.image_names[image] for image in np.unique(images).tolist()]
        check_orientation(study, open_features(path), names)


def score_maps(
    study: StudyLike,
    question_ids: Sequence[str],
    maps: Any,
    boxes: Any = None,
    *,
    grid: tuple[int, int] | str | None = None,
    fit: str = "stretch",
    frames: str | Sequence[str] | None = None,
    log_density: bool = False,
    metrics: Sequence[str] = (),
) -> "DataFrame":
    """Score one batch and store nothing, as a training loop would.

    Args:
        study: Open it once, beforehand.
        question_ids: n ids, which may repeat. The rows follow them.
        maps: An array or tensor of n grids, shaped as `score` takes each, or of (n, P) weights. With
            `frames="steps"` they are (n, steps, H, W) or (n, steps, P), padded with zeros or NaN, or a list
            of each question's own stack. With `grid="aspect"` they may be a list of maps of any lengths.
        boxes: For weights, (n, P, 4) as x0, y0, x1, y1 in the scene's pixels or in 0–1.
        grid, fit, frames, log_density, metrics: As for `score`.
    """
    import pandas as pd

    study, declared = open_study(study), Declared.parse(grid, frames, log_density)
    questions, plan, sizes = study.codes(question_ids), study.plan, study.catalog.sizes
    ids = [study.catalog.ids[question] for question in questions.tolist()]
    counts, per_step = plan.step_counts[questions], STEPS in declared.axes
    names = of_whole_maps(asked := metric_names(metrics))
    if names != asked and not per_step:
        raise AirError(
            'own_step and specificity need a map for each step. Give those, with `frames="steps"`.'
        )
    scorer, starts = scorer_of(study, names), offsets_of(counts)
    values = np.empty((starts[-1], len(names) + len(STEP_METRICS) * per_step))
    for rows, block in _batch_blocks(declared, ids, maps, boxes, sizes[questions], counts):
        scored = fitted(block, parse_fit(fit) or "stretch"), questions[rows], plan, sizes
        steps = ranges(starts[rows], counts[rows])
        whole = score_block(*scored, scorer.metrics, empty_is_flat=scorer.empty_is_flat)
        values[steps, : len(names)] = whole.values
        if per_step:
            values[steps, len(names) :] = score_step_maps(*scored, scorer.metrics[:1]).own
    columns = {
        "question_id": np.array(ids, object)[owners_of(counts)],
        "step": ranges(0, counts),
        "operation": study.operation_column(plan.operations[plan.step_rows(questions)]),
    } | dict(zip([*names, *STEP_METRICS], values.T))
    return pd.DataFrame(columns, copy=False)


def _batch_blocks(
    declared: Declared, ids: list[str], maps: Any, boxes: Any, sizes: np.ndarray, step_counts: np.ndarray
) -> Iterator[tuple[np.ndarray, Maps]]:
    """The whole maps of a batch, in blocks of one geometry, each with its rows of the batch."""
    is_list, named = isinstance(maps, list | tuple), len(declared.axes)
    if is_list and declared.axes[:1] == (STEPS,):
        maps = padded(maps, ids, step_counts)
    is_ragged = is_list and len(maps) == len(ids) and declared.grid == "aspect" and boxes is None
    groups = stacks(list(map(as_array, maps))) if is_ragged else [(np.arange(len(ids)), as_array(maps))]
    boxes = None if boxes is None else as_array(boxes)
    for rows, values in groups:
        fits = values.ndim >= 2 + named
        if boxes is not None:
            fits = values.ndim == 2 + named and boxes.shape == (len(values), values.shape[-1], 4)
        if not fits or len(values) != len(rows) or not values.size or values.dtype.kind not in "fiub":
            n, given = len(ids), "" if boxes is None else f" and the boxes {boxes.shape}"
            lead = ", ".join([str(n), *declared.axes])
            raise AirError(
                f"For {n} ids give ({lead}, H, W) grids, or ({lead}, P) weights with ({n}, P, 4) boxes. "
                f"The maps are {values.shape}{given}."
            )
        if boxes is None:
            own_ids = [ids[row] for row in rows.tolist()]
            blocks = declared.grids(values, own_ids, sizes[rows], step_counts[rows])
        else:
            proposals = Proposals(place_stacked(boxes, sizes, ids), np.full(len(ids), boxes.shape[1]))
            blocks = declared.weights(values, ids, proposals, rows, step_counts)
        yield from ((rows[part], zero_without_steps(whole)) for part, (whole, *_) in blocks)
