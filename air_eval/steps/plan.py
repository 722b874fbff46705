"""Steps as flat arrays: all that scoring needs, in a form that NumPy can run."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Protocol, Self

import msgspec
import numpy as np

from air_eval.attention.masks import NO_MASKS, Masks
from air_eval.attention.shapes import Shapes
from air_eval.columns import numbered
from air_eval.errors import AirError
from air_eval.limits import MAX_OPERATIONS
from air_eval.ragged import offsets_of, owners_of, ranges
from air_eval.steps.question import EVIDENCE

MAX, MEAN, STEP, CONSTANT = range(4)
"""The kinds of term: the max or the mean over some regions, an earlier step's score, a number."""

NOTHING_ABOVE = "the steps that it depends on leave it none"
"""Why a step that only builds on others may have no region."""

LEVELS = {
    "step_counts": ("operations", "takes_max", "terms_per_step", "regions_per_step"),
    "term_counts": ("term_kinds", "term_values", "members_per_term"),
    "member_counts": ("members",),
    "region_counts": ("regions",),
    "box_counts": ("bounds",),
}
"""Each count per question, and the flat arrays that it cuts into questions."""

Objects = tuple[int, ...]
"""Positions among the shapes that a plan is built from."""


class Part(msgspec.Struct, gc=False):
    """One term of a step's score."""

    kind: int
    objects: Objects
    """The regions behind the term."""
    value: float = 0
    """The constant, or the number of the earlier step."""


class Described(Protocol):
    """What a plan and a study take from a `Step`, or from a data set's own kind of step."""

    operation: str
    words: str
    attribute: str
    depth: int
    after: Sequence[int]
    combine: str


class Grounded(msgspec.Struct, gc=False):
    """A step whose regions have been found."""

    step: Described
    terms: tuple[Part, ...]
    label: str
    """Its category."""
    regions: Objects
    """All that the score looks at."""
    stand_in: bool
    gap: str | None
    """Why there is no region, if there is none."""


@dataclass(frozen=True)
class GroundedSteps:
    """The `Grounded` steps of some questions as columns, which are named as a `Plan`'s.

    `members` and `regions` are positions among the shapes that a plan is built from.
    """

    step_counts: np.ndarray
    operation_names: tuple[str, ...]
    operations: np.ndarray
    takes_max: np.ndarray
    terms_per_step: np.ndarray
    term_kinds: np.ndarray
    term_values: np.ndarray
    members_per_term: np.ndarray
    members: np.ndarray
    regions_per_step: np.ndarray
    regions: np.ndarray
    depths: np.ndarray
    after_counts: np.ndarray
    after: np.ndarray
    attributes: Sequence[str]
    words: Sequence[str]
    labels: Sequence[str]
    stand_in: np.ndarray
    gaps: Sequence[str | None]

    @classmethod
    def of(cls, programs: Sequence[Sequence[Grounded]]) -> Self:
        steps = list(chain.from_iterable(programs))
        terms, described = [term for step in steps for term in step.terms], [step.step for step in steps]
        members = [term.objects if term.kind <= MEAN else () for term in terms]
        regions, after = [step.regions for step in steps], [step.after for step in described]
        code_of, operations = numbered(step.operation for step in described)
        require_few_operations(list(code_of))
        return cls(
            step_counts=lengths(programs),
            operation_names=tuple(code_of),
            operations=operations.astype(np.int8),
            takes_max=np.array([step.combine == "max" for step in described], bool),
            terms_per_step=lengths([step.terms for step in steps]),
            term_kinds=np.array([term.kind for term in terms], np.int8),
            term_values=np.array([term.value for term in terms], np.float32),
            members_per_term=lengths(members),
            members=np.fromiter(chain.from_iterable(members), np.int64),
            regions_per_step=lengths(regions),
            regions=np.fromiter(chain.from_iterable(regions), np.int64),
            depths=np.array([step.depth for step in described], np.int16),
            after_counts=lengths(after),
            after=np.fromiter(chain.from_iterable(after), np.int16),
            attributes=[step.attribute for step in described],
            words=[step.words for step in described],
            labels=[step.label for step in steps],
            stand_in=np.array([step.stand_in for step in steps], bool),
            gaps=[step.gap for step in steps],
        )


@dataclass(frozen=True)
class Plan:
    """Each question has some boxes and some steps; a step has terms, whose members are boxes.

    A box may hold a mask. Members, regions and earlier steps are numbered within their question, so that
    plans can be cut and stored in pieces without renumbering.
    """

    step_counts: np.ndarray
    term_counts: np.ndarray
    member_counts: np.ndarray
    region_counts: np.ndarray
    box_counts: np.ndarray
    operations: np.ndarray
    """Positions in `operation_names`."""
    takes_max: np.ndarray
    """1 for a step that scores the max of its terms, and 0 for the mean."""
    terms_per_step: np.ndarray
    regions_per_step: np.ndarray
    term_kinds: np.ndarray
    term_values: np.ndarray
    members_per_term: np.ndarray
    members: np.ndarray
    regions: np.ndarray
    bounds: np.ndarray
    operation_names: tuple[str, ...]
    mask_numbers: np.ndarray | None = None
    """For each of `bounds`, as in `Shapes`. None if no region is a mask."""
    masks: Masks = NO_MASKS

    @classmethod
    def build(cls, programs: Sequence[Sequence[Grounded]], shapes: Shapes) -> Self:
        return cls.of_steps(GroundedSteps.of(programs), shapes)

    @classmethod
    def of_steps(cls, steps: GroundedSteps, shapes: Shapes) -> Self:
        step_owners = owners_of(steps.step_counts)
        term_owners = np.repeat(step_owners, steps.terms_per_step)
        member_owners = np.repeat(term_owners, steps.members_per_term)
        region_owners = np.repeat(step_owners, steps.regions_per_step)

        # A question's boxes are the distinct objects among its regions.
        stride = max(len(shapes), 1)
        member_keys = member_owners * stride + steps.members
        keys, region_boxes = np.unique(region_owners * stride + steps.regions, return_inverse=True)

        def per_question(owners: np.ndarray) -> np.ndarray:
            return np.bincount(owners, minlength=len(steps.step_counts)).astype(np.int32)

        box_counts, used = per_question(keys // stride), shapes.take(keys % stride)
        first_box = offsets_of(box_counts)
        return cls(
            step_counts=steps.step_counts,
            term_counts=per_question(term_owners),
            member_counts=per_question(member_owners),
            region_counts=per_question(region_owners),
            box_counts=box_counts,
            operations=steps.operations,
            takes_max=steps.takes_max.view(np.int8),
            terms_per_step=steps.terms_per_step.astype(np.int32),
            regions_per_step=steps.regions_per_step.astype(np.int32),
            term_kinds=steps.term_kinds.astype(np.int8),
            term_values=steps.term_values.astype(np.float32),
            members_per_term=steps.members_per_term.astype(np.int32),
            members=(np.searchsorted(keys, member_keys) - first_box[member_owners]).astype(np.int32),
            regions=(region_boxes - first_box[region_owners]).astype(np.int32),
            bounds=used.bounds,
            operation_names=steps.operation_names,
            mask_numbers=used.mask_numbers.astype(np.int32) if used.is_mask.any() else None,
            masks=shapes.masks,
        )

    @classmethod
    def of_boxes(cls, counts: np.ndarray, bounds: np.ndarray) -> Self:
        """Questions of one step, which scores the best of so many boxes."""
        zeros, terms, own = np.zeros(len(counts), np.int8), np.minimum(counts, 1), ranges(0, counts)
        return cls(
            step_counts=zeros + 1,
            term_counts=terms,
            member_counts=counts,
            region_counts=counts,
            box_counts=counts,
            operations=zeros,
            takes_max=zeros,
            terms_per_step=terms,
            regions_per_step=counts,
            term_kinds=np.full(terms.sum(), MAX, np.int8),
            term_values=np.zeros(terms.sum(), np.float32),
            members_per_term=counts[counts > 0],
            members=own,
            regions=own,
            bounds=bounds.astype(np.int32),
            operation_names=(EVIDENCE,),
        )

    @cached_property
    def offsets(self) -> dict[str, np.ndarray]:
        return {level: offsets_of(getattr(self, level)) for level in LEVELS}

    @property
    def boxes(self) -> np.ndarray | Shapes:
        """The questions' regions, as a `Field` and `areas` take them. They are an array if none is a mask."""
        return (
            self.bounds if self.mask_numbers is None else Shapes(self.bounds, self.mask_numbers, self.masks)
        )

    def take(self, questions: np.ndarray) -> Self:
        """The plan of some questions, in the order given."""
        taken = {}
        for level, names in LEVELS.items():
            taken[level] = counts = getattr(self, level)[questions]
            index = ranges(self.offsets[level][questions], counts)
            taken |= {name: getattr(self, name).take(index, axis=0) for name in names}
            if level == "box_counts" and self.mask_numbers is not None:
                taken["mask_numbers"] = self.mask_numbers[index]
        return replace(self, **taken)

    def step_rows(self, questions: np.ndarray) -> np.ndarray:
        """The positions, among all steps, of the steps of some questions."""
        return ranges(self.offsets["step_counts"][questions], self.step_counts[questions])

    def box_numbers(self, local: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Positions in `boxes` of `members` or `regions`, given their count per question."""
        return local + np.repeat(offsets_of(self.box_counts)[:-1], counts)

    def step_shapes(self) -> Shapes:
        """Every step's regions: the first `regions_per_step[0]` are the first step's, and so on."""
        return Shapes.of(self.boxes).take(self.box_numbers(self.regions, self.region_counts))


def require_few_operations(names: Sequence[str]) -> None:
    if len(names) > MAX_OPERATIONS:
        raise AirError(
            f"its steps have more than {MAX_OPERATIONS} operations, such as {names[-1][:60]!r}. An operation "
            "is a kind of step, and a column of the tables. Put what a step is about in its `words`."
        )


def lengths(rows: Sequence[Sized]) -> np.ndarray:
    return np.fromiter(map(len, rows), np.int32, len(rows))
