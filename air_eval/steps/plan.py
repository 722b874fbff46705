"""Grounded programs as flat arrays: all that scoring needs, in a form that NumPy can run."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from air_eval.datasets.gqa.programs import OPERATIONS
from air_eval.datasets.gqa.regions import MEAN, Grounded
from air_eval.ragged import offsets_of, owners_of, ranges

LEVELS = {
    "step_counts": ("operations", "terms_per_step", "regions_per_step"),
    "term_counts": ("term_kinds", "term_values", "members_per_term"),
    "member_counts": ("members",),
    "region_counts": ("regions",),
    "box_counts": ("boxes",),
}
"""Each count per question, and the flat arrays that it cuts into questions."""


@dataclass(frozen=True)
class Plan:
    """Each question has some boxes and some steps; a step has terms, whose members are boxes.

    Members, regions and earlier steps are numbered within their question, so that plans can be
    cut and stored in pieces without renumbering.
    """

    step_counts: np.ndarray
    term_counts: np.ndarray
    member_counts: np.ndarray
    region_counts: np.ndarray
    box_counts: np.ndarray
    operations: np.ndarray
    terms_per_step: np.ndarray
    regions_per_step: np.ndarray
    term_kinds: np.ndarray
    term_values: np.ndarray
    members_per_term: np.ndarray
    members: np.ndarray
    regions: np.ndarray
    boxes: np.ndarray

    @classmethod
    def build(cls, programs: Sequence[Sequence[Grounded]], object_boxes: np.ndarray) -> Self:
        steps = list(chain.from_iterable(programs))
        terms = [term for step in steps for term in step.terms]
        members = [term.objects if term.kind <= MEAN else () for term in terms]
        regions = [step.regions for step in steps]
        step_counts, members_per_term, regions_per_step = map(_lengths, (programs, members, regions))
        terms_per_step = _lengths([step.terms for step in steps])

        step_owners = owners_of(step_counts)
        term_owners = np.repeat(step_owners, terms_per_step)
        member_owners = np.repeat(term_owners, members_per_term)
        region_owners = np.repeat(step_owners, regions_per_step)

        # A question's boxes are the distinct objects among its regions.
        stride = max(len(object_boxes), 1)
        region_keys = region_owners * stride + np.fromiter(chain.from_iterable(regions), np.int64)
        member_keys = member_owners * stride + np.fromiter(chain.from_iterable(members), np.int64)
        keys, region_boxes = np.unique(region_keys, return_inverse=True)

        def per_question(owners: np.ndarray) -> np.ndarray:
            return np.bincount(owners, minlength=len(programs)).astype(np.int32)

        box_counts = per_question(keys // stride)
        first_box = offsets_of(box_counts)
        code_of = {operation: code for code, operation in enumerate(OPERATIONS)}
        return cls(
            step_counts=step_counts,
            term_counts=per_question(term_owners),
            member_counts=per_question(member_owners),
            region_counts=per_question(region_owners),
            box_counts=box_counts,
            operations=np.array([code_of[step.step.meaning.operation] for step in steps], np.int8),
            terms_per_step=terms_per_step,
            regions_per_step=regions_per_step,
            term_kinds=np.array([term.kind for term in terms], np.int8),
            term_values=np.array([term.value for term in terms], np.float32),
            members_per_term=members_per_term,
            members=(np.searchsorted(keys, member_keys) - first_box[member_owners]).astype(np.int32),
            regions=(region_boxes - first_box[region_owners]).astype(np.int32),
            boxes=object_boxes[keys % stride],
        )

    @cached_property
    def offsets(self) -> dict[str, np.ndarray]:
        return {level: offsets_of(getattr(self, level)) for level in LEVELS}

    def take(self, questions: np.ndarray) -> Self:
        """The plan of some questions, in the order given."""
        taken = {}
        for level, names in LEVELS.items():
            taken[level] = counts = getattr(self, level)[questions]
            index = ranges(self.offsets[level][questions], counts)
            taken |= {name: getattr(self, name).take(index, axis=0) for name in names}
        return type(self)(**taken)

    def step_rows(self, questions: np.ndarray) -> np.ndarray:
        """The positions, among all steps, of the steps of some questions."""
        return ranges(self.offsets["step_counts"][questions], self.step_counts[questions])

    def box_numbers(self, local: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Positions in `boxes` of `members` or `regions`, given their count per question."""
        return local + np.repeat(offsets_of(self.box_counts)[:-1], counts)

    def step_boxes(self) -> tuple[np.ndarray, np.ndarray]:
        """Every step's regions as x0, y0, x1, y1: step s has `boxes[offsets[s] : offsets[s + 1]]`."""
        numbers = self.box_numbers(self.regions, self.region_counts)
        return offsets_of(self.regions_per_step), self.boxes.take(numbers, axis=0)


def _lengths(rows: Sequence[Sequence[object]]) -> np.ndarray:
    return np.fromiter(map(len, rows), np.int32, len(rows))
