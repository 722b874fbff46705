"""`score`: attention, from files or from memory, to scores in a study."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from air_eval.analysis.metrics import STEP_METRICS, metric_names, of_whole_maps
from air_eval.analysis.scoring import score_block
from air_eval.analysis.step_maps import score_step_maps
from air_eval.attention.maps import SourceInfo
from air_eval.errors import AirError, gathering_doubts, keep_doubts
from air_eval.formats.arrays.base import as_array, from_mapping
from air_eval.formats.features.store import is_feature_store, open_features
from air_eval.formats.files import PathLike, suffix
from air_eval.ragged import owners_of, ranges
from air_eval.sources import plain
from air_eval.sources.boxes import BoxFile, Proposals, place_stacked, read_proposals
from air_eval.sources.keyed import Request, StudySteps
from air_eval.sources.layouts import as_grids, mean_maps
from air_eval.sources.sides import parse_sides
from air_eval.sources.source import Source
from air_eval.sources.step_stacks import from_stacks, padded, parse_axes
from air_eval.sources.sweeps import answers_of_each, source_names
from air_eval.study.step_keys import steps_keys
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.adding import KEEP_MAPS_MB, Scored, add_sources, scorer_of, with_doubts
from air_eval.workflow.attention_files import attention_files, read_attention
from air_eval.workflow.gaze_files import looks_like_gaze

if TYPE_CHECKING:
    from pandas import DataFrame

Boxes = BoxFile | PathLike | Mapping[str, Any]


def score(
    study: StudyLike,
    attention: PathLike | Sequence[PathLike] | Mapping[str, Any],
    *,
    name: str | None = None,
    boxes: Boxes | None = None,
    grid: tuple[int, int] | str | None = None,
    frames: str | Sequence[str] | None = None,
    answers: Any = None,
    metrics: Sequence[str] = (),
    info: SourceInfo | None = None,
    replace: bool = False,
    keep_maps: float = KEEP_MAPS_MB,
    scheduler: str | None = None,
) -> Scored:
    """Score attention on every step, and keep it in the study as a source.

    `attention` is a file or folder, several of them, or `{question id: array or tensor}`. `boxes`
    makes the arrays weights on each image's proposals; `grid` gives the rows and columns of flat ones.
    `frames="steps"` says that each array's first axis is the question's steps, which gives `own_step` and
    `specificity`.
    `answers` is a file, a DataFrame or a mapping; for several files, a folder of files with their stems.
    `metrics` adds to AiR-E. `keep_maps` is how many megabytes of each source's maps the study keeps.
    `scheduler` is the address of a Dask scheduler.
    """
    study = open_study(study)
    if boxes is not None and grid is not None:
        raise AirError("Give `boxes=` or `grid=`, not both.")
    proposals = None if boxes is None else proposal_reader(study, boxes)
    sides = parse_sides(grid, "grid=", "stored")
    request = Request(study.catalog, study_steps(study), name, sides, proposals, parse_axes(frames))
    if not isinstance(attention, Mapping):
        given: list[Any] = list(attention) if isinstance(attention, list | tuple | Iterator) else [attention]
        if not all(isinstance(path, str | os.PathLike) for path in given):
            raise AirError("Give attention as paths, or as a dictionary from question id to array.")
        # Workers elsewhere have other working directories.
        attention = [Path(path).absolute() if scheduler else Path(path) for path in given]
    sources = _read(study, attention, request, answers)
    if info:
        sources = (dataclasses.replace(source, info=_with_findings(info, source.info)) for source in sources)
    if scheduler is None:
        connection: Any = nullcontext()
    else:
        from air_eval.workflow.cluster import Cluster

        connection = Cluster(scheduler, study)
    with connection as cluster:
        return add_sources(
            study, sources, metrics=metrics, replace=replace, keep_maps=keep_maps, cluster=cluster
        )


def study_steps(study: Study) -> StudySteps:
    return StudySteps(study.plan.step_counts, partial(steps_keys, study))


def _with_findings(info: SourceInfo, found: SourceInfo) -> SourceInfo:
    """A user's description, with what only the reader can know."""
    return msgspec.structs.replace(
        info,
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
        return sources
    from air_eval.grading.answers import read_answers

    graded = read_answers(answers, study.catalog)
    return [dataclasses.replace(source, answers=graded) for source in sources]


def box_file(boxes: Boxes) -> BoxFile:
    return boxes if isinstance(boxes, BoxFile) else BoxFile(boxes)


def proposal_reader(study: Study, boxes: Boxes) -> Callable[[np.ndarray], Proposals]:
    """Reads the boxes of some images, and not again for a file of a sweep that has no others."""
    file = box_file(boxes)
    asked = np.zeros(len(study.catalog.image_names), bool)
    latest: list[Proposals] = []
    doubts: list[str] = []

    def photo_size(image_id: str) -> tuple[int, int]:
        if study.photos is None or (photo := study.photo(image_id)) is None:
            raise AirError(
                f'`BoxFile(size="photo")` needs the photo of image {image_id!r}. Decompose with `images=`.'
            )
        return study.photos.size(photo)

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
    frames: str | Sequence[str] | None = None,
    metrics: Sequence[str] = (),
) -> "DataFrame":
    """Score one batch and store nothing, as a training loop would. Open the study once, beforehand.

    `maps` is an array or tensor of n grids, shaped as `score` takes each, or of (n, P) weights on (n, P, 4)
    `boxes`: x0, y0, x1, y1 in the scene's pixels or in 0–1. The rows follow the ids, which may repeat.
    With `frames="steps"` the maps are (n, steps, H, W) or (n, steps, P), padded with zeros or NaN, or a list
    of each question's own stack.
    """
    import pandas as pd

    study, per_step = open_study(study), bool(parse_axes(frames))
    questions = study.codes(question_ids)
    ids, plan = [study.catalog.ids[question] for question in questions.tolist()], study.plan
    boxes = None if boxes is None else as_array(boxes)
    counts, axis = plan.step_counts[questions], "steps, " * per_step
    values = as_array(padded(maps, ids, counts) if per_step and isinstance(maps, list | tuple) else maps)
    fits = values.ndim >= 2 + per_step
    if boxes is not None:
        fits = values.ndim == 2 + per_step and boxes.shape == (len(values), values.shape[-1], 4)
    if not fits or len(values) != len(ids) or not values.size or values.dtype.kind not in "fiub":
        n, given = len(ids), "" if boxes is None else f" and the boxes {boxes.shape}"
        raise AirError(
            f"For {n} ids give ({n}, {axis}H, W) grids, or ({n}, {axis}P) weights with ({n}, P, 4) boxes. "
            f"The maps are {values.shape}{given}."
        )
    if boxes is None:
        stacks, box_set = as_grids(values, parse_sides(grid, "grid=", "stored"), ids, framed=per_step), None
    else:
        stacks, box_set = values.reshape(len(ids), -1, values.shape[-1]), np.arange(len(ids))
        boxes = place_stacked(boxes, study.catalog.sizes[questions], ids)
    block = (
        from_stacks(ids, stacks, counts, boxes, box_set)
        if per_step
        else mean_maps(ids, stacks, boxes, box_set)
    )
    names = of_whole_maps(asked := metric_names(metrics))
    if names != asked and not per_step:
        raise AirError(
            'own_step and specificity need a map for each step. Give those, with `frames="steps"`.'
        )
    scorer, sizes = scorer_of(study, names), study.catalog.sizes
    scores = score_block(block, questions, plan, sizes, scorer.metrics, empty_is_flat=scorer.empty_is_flat)
    columns = {
        "question_id": np.array(ids, object)[owners_of(counts)],
        "step": ranges(0, counts),
        "operation": study.operation_column(plan.operations[plan.step_rows(questions)]),
    } | dict(zip(names, scores.values.T))
    if per_step:
        columns |= zip(STEP_METRICS, score_step_maps(block, questions, plan, sizes, scorer.metrics[:1]).own.T)
    return pd.DataFrame(columns, copy=False)
