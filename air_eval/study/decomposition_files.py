"""The files that hold a decomposition: what a worker makes of some questions, and reading a plan back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from air_eval.attention.masks import Masks
from air_eval.attention.shapes import NO_MASK
from air_eval.columns import as_table, labels, lists, texts, to_arrow, to_numpy
from air_eval.ragged import owners_of, ranges, reduce_rows
from air_eval.steps.decomposed import Decomposed
from air_eval.steps.plan import LEVELS, GroundedSteps, Plan, lengths
from air_eval.study import migration
from air_eval.study.left_out_files import OF_STUDY, ids_table

QUESTIONS, STEPS, IMAGES, PLAN = "questions.parquet", "steps.parquet", "images.parquet", "plan.arrow"
MASKS, PHOTOS = "masks.arrow", "stored-photos"
"""Only where there are masks, and where a data set's pictures are no files of their own."""
FILES = QUESTIONS, STEPS, IMAGES, PLAN, MASKS, OF_STUDY
_STORED_AS = {"bounds": "boxes"}
_RUNS = "x", "y0", "y1"


@dataclass(frozen=True)
class Chunk:
    """Some questions, ready to be written. Their operations and masks are not yet numbered as the study's."""

    questions: dict[str, pa.Array]
    steps: pa.Table
    plan: Plan
    images: np.ndarray | None
    sizes: np.ndarray
    image_files: Sequence[str]
    mask_keys: Sequence[bytes]
    left_out: Counter[str]
    gaps: Counter[str]
    stand_in: np.ndarray
    id_hashes: np.ndarray
    joined: dict[str, bytes]
    left_out_ids: pa.Table


def tabulate(given: Decomposed) -> Chunk:
    steps, count = given.steps, len(given.ids)
    plan = Plan.of_steps(steps, given.shapes)
    several = [answer if isinstance(answer, list) else () for answer in given.answers]
    names, values = (
        list(chain.from_iterable(part)) for part in (given.tags, (t.values() for t in given.tags))
    )
    tags = pa.StructArray.from_arrays([labels(names), labels(values)], ["name", "value"])
    questions = {
        "question_id": texts(given.ids),
        "image_id": texts(given.image_ids),
        "question": texts(given.texts),
        "answer": labels([answer[0] if isinstance(answer, list) else answer for answer in given.answers]),
        "type": labels(given.types),
        "accepted": lists(lengths(several), labels(list(chain.from_iterable(several)))),
        "tags": lists(lengths(given.tags) if given.tags else np.zeros(count, int), tags),
    }
    return Chunk(
        questions,
        as_table(_step_columns(plan, steps, questions, given.sizes)),
        plan,
        given.images,
        given.sizes,
        given.image_files,
        given.mask_keys,
        given.left_out,
        Counter(filter(None, steps.gaps)),
        steps.stand_in,
        np.fromiter(map(hash, given.ids), np.int64, count),
        joined_texts(given.ids, given.image_ids, given.answers),
        ids_table(given.left_out_ids),
    )


def joined_texts(
    ids: Iterable[str], image_ids: Iterable[str], answers: Iterable[str | list[str] | None]
) -> dict[str, bytes]:
    """The text that scores depend on."""
    columns = {"ids": ids, "image ids": image_ids, "answers": map(str, answers)}
    return {name: "\0".join([*column, ""]).encode() for name, column in columns.items()}


def _step_columns(
    plan: Plan, steps: GroundedSteps, questions: dict[str, pa.Array], sizes: np.ndarray
) -> dict[str, pa.Array]:
    owners, shapes = owners_of(plan.step_counts), plan.step_shapes()
    regions = pa.StructArray.from_arrays(list(map(to_arrow, shapes.bounds.T)), ["x0", "y0", "x1", "y1"])
    largest = reduce_rows(np.maximum, shapes.areas, plan.regions_per_step, np.nan)
    return {
        "question_id": questions["question_id"].take(to_arrow(owners)),
        "image_id": questions["image_id"].take(to_arrow(owners)),
        "step": to_arrow(ranges(0, plan.step_counts).astype(np.int16)),
        "depth": to_arrow(steps.depths),
        "operation": texts(plan.operation_names).take(to_arrow(plan.operations)),
        "attribute": labels(steps.attributes),
        "category": labels(steps.labels),
        "regions": lists(plan.regions_per_step, regions),
        "region_area": to_arrow((largest / sizes.prod(axis=1)[owners]).astype(np.float32)),
        "stand_in": to_arrow(steps.stand_in),
        "no_region": labels(steps.gaps),
        "words": labels(steps.words),
        "after": lists(steps.after_counts, to_arrow(steps.after)),
    }


def plan_table(plan: Plan) -> pa.Table:
    """A row a question. `masks` is empty throughout a chunk that has none."""
    columns = {
        _STORED_AS.get(name, name): lists(
            getattr(plan, level) * (4 if name == "bounds" else 1), to_arrow(getattr(plan, name).ravel())
        )
        for level, names in LEVELS.items()
        for name in names
    }
    numbers = np.zeros(0, np.int32) if plan.mask_numbers is None else plan.mask_numbers
    return as_table(columns | {"masks": lists(plan.box_counts * bool(len(numbers)), to_arrow(numbers))})


def masks_table(masks: Masks) -> pa.Table:
    runs = {name: lists(masks.counts, to_arrow(values)) for name, values in zip(_RUNS, masks.runs)}
    return as_table(runs | {"area": to_arrow(masks.areas)})


def read_plan(folder: Path, operation_names: tuple[str, ...]) -> Plan:
    with pa.memory_map(str(folder / PLAN)) as file:
        table = migration.with_combining(pa.ipc.open_file(file).read_all(), operation_names)
        arrays: dict[str, Any] = {}
        for level, names in LEVELS.items():
            columns = [table[_STORED_AS.get(name, name)] for name in names]
            arrays[level] = _counts(columns[0])
            arrays |= {name: np.concatenate(_values(column)) for name, column in zip(names, columns)}
        arrays["box_counts"] //= 4
        arrays["bounds"] = arrays["bounds"].reshape(-1, 4)
        plan = Plan(**arrays, operation_names=operation_names)
        if "masks" not in table.column_names or not (counts := _counts(table["masks"])).any():
            return plan
        numbers = np.full(len(plan.bounds), NO_MASK, np.int32)
        numbers[np.repeat(counts > 0, plan.box_counts)] = np.concatenate(_values(table["masks"]))
    return replace(plan, mask_numbers=numbers, masks=_read_masks(folder / MASKS))


def _read_masks(path: Path) -> Masks:
    with pa.memory_map(str(path)) as file:
        table = pa.ipc.open_file(file).read_all()
        counts = _counts(table["x"])
        runs = np.empty((3, counts.sum()), np.int16)
        for name, row in zip(_RUNS, runs):
            np.concatenate(_values(table[name]), out=row)
        return Masks(counts, runs, to_numpy(table["area"]).copy())


def _counts(column: pa.ChunkedArray) -> np.ndarray:
    return np.concatenate([np.diff(to_numpy(chunk.offsets)) for chunk in column.chunks])


def _values(column: pa.ChunkedArray) -> list[np.ndarray]:
    return [to_numpy(chunk.values) for chunk in column.chunks]
