"""Scoring a map for each step: on its own step, and against the maps of the question's other steps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from air_eval.analysis.metrics import Metric
from air_eval.analysis.scoring import score_block
from air_eval.attention.field import areas, ratio
from air_eval.attention.maps import Maps, StepMaps
from air_eval.attention.shapes import NO_MASK, Shapes
from air_eval.ragged import offsets_of, owners_of, ranges
from air_eval.steps.plan import Plan

_ROUNDING = 1e-9
"""Equal maps may differ by so much in AiR-E. A correlation would take that for variance."""


@dataclass(frozen=True)
class StepScores:
    maps: StepMaps
    """Those that hold some attention."""
    crossed: np.ndarray
    """(pairs, metrics): each of those maps on every step of its question."""
    own: np.ndarray
    """(steps, 2) `own_step` and `specificity`, for every step of the block's questions."""
    is_signed: np.ndarray
    """For each map."""


def score_step_maps(
    whole: Maps, questions: np.ndarray, plan: Plan, sizes: np.ndarray, metrics: Sequence[Metric]
) -> StepScores:
    """Score a block's `of_steps`. The first of the metrics is AiR-E."""
    assert whole.of_steps is not None
    asked = questions[whole.of_steps.owners]
    scores = score_block(whole.step_block(), asked, plan, sizes, metrics, empty_is_flat=False)
    maps, crossed, is_signed = whole.of_steps, scores.values, scores.is_signed
    if scores.is_empty.any():
        maps, is_signed = maps.take(~scores.is_empty), is_signed[~scores.is_empty]
        crossed = crossed[np.repeat(~scores.is_empty, plan.step_counts[asked])]
    return StepScores(maps, crossed, _own_and_specific(plan.take(questions), maps, crossed[:, 0]), is_signed)


def _own_and_specific(plan: Plan, maps: StepMaps, crossed: np.ndarray) -> np.ndarray:
    counts, firsts = plan.step_counts[maps.owners], plan.offsets["step_counts"][maps.owners]
    map_steps, scored_steps = np.repeat(firsts + maps.steps, counts), ranges(firsts, counts)
    total, is_own = len(plan.operations), map_steps == scored_steps
    own = np.full(total, np.nan)
    own[scored_steps[is_own]] = crossed[is_own]
    others = np.flatnonzero(have_other_regions(plan, map_steps, scored_steps))
    steps = scored_steps[others]
    leads = np.bincount(steps, own[steps] - crossed[others], total)
    specificity = ratio(leads, np.bincount(steps, minlength=total))
    specificity[np.abs(specificity) < _ROUNDING] = 0
    return np.column_stack([own, specificity])


def have_other_regions(plan: Plan, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For pairs of steps of one question, as rows of the plan: whether both have regions, and share none."""
    steps = owners_of(plan.regions_per_step)
    regions = _distinct_regions(plan)[plan.box_numbers(plan.regions, plan.region_counts)]
    # Each step has a row of flags, one for each step of its question.
    numbers = ranges(0, plan.step_counts)
    starts = offsets_of(np.repeat(plan.step_counts, plan.step_counts))
    shares = np.zeros(starts[-1], bool)
    users, counts = steps[np.argsort(regions)], np.bincount(regions)
    fellows = users[ranges(offsets_of(counts)[regions], counts[regions])]
    shares[np.repeat(starts[steps], counts[regions]) + numbers[fellows]] = True
    has_regions = plan.regions_per_step > 0
    return has_regions[first] & has_regions[second] & ~shares[starts[first] + numbers[second]]


def _distinct_regions(plan: Plan) -> np.ndarray:
    """A number for each of `plan.boxes`. Those of one question that cover the same pixels have the same."""
    shapes = Shapes.of(plan.boxes)
    masks = np.where(shapes.areas == areas(shapes.bounds), NO_MASK, shapes.mask_numbers)
    corners = shapes.bounds.astype(np.int16, order="C").view(np.int64)[:, 0]
    keys = np.stack([corners, owners_of(plan.box_counts) << 32 | masks - NO_MASK])
    order, numbers = np.lexsort(keys), np.empty(len(shapes), np.int64)
    numbers[order] = np.diff(keys[:, order], prepend=-1).any(axis=0).cumsum()
    return numbers
