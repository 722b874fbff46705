"""A study's questions as the records of a steps file, from which the same study can be made again."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from air_eval.attention.shapes import NO_MASK, Shapes
from air_eval.formats import rle
from air_eval.steps.plan import CONSTANT, MAX, STEP, Plan
from air_eval.steps.question import Conventions, Question, Region, Rle, Step, Term
from air_eval.study.decomposition_files import IMAGES, QUESTIONS, STEPS
from air_eval.study.study import Study

_AT_ONCE = 4096
_OF_A_STEP = ["operation", "words", "after", "depth", "attribute", "category", "stand_in", "no_region"]


def as_questions(study: Study) -> Iterator[Question]:
    catalog, conventions = study.catalog, study.manifest.conventions
    questions, steps = study.table(QUESTIONS, ["question", "type", "tags"]), study.table(STEPS, _OF_A_STEP)
    files, starts = study.table(IMAGES, ["file"]).column(0).to_pylist(), study.plan.offsets["step_counts"]
    for first in range(0, len(catalog.ids), _AT_ONCE):
        codes = np.arange(first, min(first + _AT_ONCE, len(catalog.ids)))
        described = steps[starts[first] : starts[codes[-1] + 1]].to_pylist()
        programs = _programs(study.plan.take(codes), described, catalog.sizes[codes].tolist())
        for code, row, program in zip(codes.tolist(), questions[first:][:_AT_ONCE].to_pylist(), programs):
            image, accepted = catalog.images[code], catalog.accepted[code]
            width, height = catalog.sizes[code].tolist()
            tags = {tag["name"]: tag["value"] for tag in row["tags"] or ()}
            yield Question(
                catalog.ids[code],
                files[image] or catalog.image_names[image],
                program,
                question=row["question"],
                answer=list(accepted) if len(accepted) > 1 else catalog.answers[code],
                width=width,
                height=height,
                tags=({"type": row["type"]} if row["type"] else {}) | tags,
                image_id=catalog.image_names[image],
                conventions=None if conventions == Conventions() else conventions,
            )


def _programs(plan: Plan, described: list[dict[str, Any]], sizes: list[list[int]]) -> Iterator[list[Step]]:
    shapes = Shapes.of(plan.boxes)
    boxes = zip(shapes.bounds.tolist(), shapes.mask_numbers.tolist())
    steps = zip(
        described, *(a.tolist() for a in (plan.takes_max, plan.terms_per_step, plan.regions_per_step))
    )
    terms = zip(plan.term_kinds.tolist(), plan.term_values.tolist(), plan.members_per_term.tolist())
    regions, members = iter(plan.regions.tolist()), iter(plan.members.tolist())
    for step_count, box_count, size in zip(plan.step_counts.tolist(), plan.box_counts.tolist(), sizes):
        own = [_region(shapes, *box, *size) for box in islice(boxes, box_count)]
        program, depths = [], []
        for row, takes_max, term_count, region_count in islice(steps, step_count):
            numbers, after = list(islice(regions, region_count)), row["after"] or []
            parts = [
                _term(kind, value, [numbers.index(member) for member in islice(members, count)])
                for kind, value, count in islice(terms, term_count)
            ]
            is_plain = parts == [Term(best_of=list(range(region_count)))]
            depths.append(row["depth"])
            usual_depth = 1 + max((depths[earlier] for earlier in after), default=0)
            fields = row | {
                "words": row["words"] or "",
                "after": after,
                "depth": None if row["depth"] == usual_depth else row["depth"],
                "regions": [own[number] for number in numbers],
                "terms": None if is_plain else parts,
                "combine": "max" if takes_max else "mean",
            }
            program.append(Step(**fields))
        yield program


def _region(shapes: Shapes, box: Any, mask: int, width: int, height: int) -> Region:
    if mask == NO_MASK:
        return Region(box=tuple(box))
    runs = shapes.masks.take(np.array([mask])).runs
    return Region(rle=Rle((height, width), rle.from_runs(runs, width, height).decode()))


def _term(kind: int, value: float, places: list[int]) -> Term:
    if kind == STEP:
        return Term(step=int(value))
    if kind == CONSTANT:
        return Term(constant=value)
    return Term(best_of=places) if kind == MAX else Term(mean_of=places)
