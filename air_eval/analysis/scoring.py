"""The one scoring function: a block of maps and a plan in, step scores out."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from air_eval.analysis.metrics import Metric
from air_eval.attention.grids import CELLS_FOR_BANDS
from air_eval.attention.maps import Maps
from air_eval.attention.painted import MANY_BOXES
from air_eval.attention.raster import lay_over
from air_eval.errors import AirError
from air_eval.ragged import in_parts, offsets_of, ranges
from air_eval.steps.plan import Plan

_NUMBERS_AT_ONCE = 1 << 19
"""Enough to make NumPy's calls worthwhile, and few enough to stay in the processor's cache."""


@dataclass(frozen=True)
class BlockScores:
    values: np.ndarray
    """(steps, metrics), map by map."""
    is_empty: np.ndarray
    is_signed: np.ndarray


def score_block(
    maps: Maps,
    questions: np.ndarray,
    plan: Plan,
    sizes: np.ndarray,
    metrics: Sequence[Metric],
    *,
    empty_is_flat: bool,
) -> BlockScores:
    """Score each map on the steps of its question, given as a position in `plan` and `sizes`."""
    require_finite(maps)
    step_counts = plan.step_counts[questions]
    starts = offsets_of(step_counts)
    values = np.empty((starts[-1], len(metrics)))
    is_empty, is_signed = np.empty((2, len(questions)), bool)

    # Neighbours that share their proposals, or have equally many regions, share a matrix product.
    # Masks are read fastest in the study's order.
    alike = plan.box_counts[questions] if plan.mask_numbers is None else questions
    order = np.argsort(alike if maps.box_set is None else maps.box_set, kind="stable")
    shape = maps.values.shape[1:]
    if prod(shape) >= CELLS_FOR_BANDS:  # These are taken one by one, and so need no copy in another order.
        order = np.arange(len(order))
    # The numbers that a map needs at a time: along its sides for a grid, in pairs for boxes.
    numbers = 8 * sum(shape) + prod(shape) // 16 if maps.boxes is None else shape[0] * (4 + shape[0] // 8)
    # Thousands of boxes never meet in all their pairs at once.
    if maps.boxes is not None and (maps.is_union or shape[0] > MANY_BOXES):
        numbers = 8 * shape[0]
    # A scene may have thousands of regions, and each needs some numbers too.
    of_regions = plan.box_counts[questions[order]].astype(np.int64) * (sum(shape) // 2 + 4)
    for some in in_parts(np.maximum(of_regions, max(numbers, 128)), _NUMBERS_AT_ONCE) if len(order) else ():
        rows = order[some]
        field, part = lay_over(maps, rows, sizes[questions[rows]]), plan.take(questions[rows])
        is_empty[rows], is_signed[rows] = field.is_empty, field.is_signed
        unscored = field.is_empty & (not empty_is_flat)
        steps = ranges(starts[rows], part.step_counts)
        for column, metric in enumerate(metrics):
            undefined = np.repeat(unscored | (field.is_signed & (not metric.takes_signed)), part.step_counts)
            measured = metric.measure(field, part)
            if np.shape(measured) != steps.shape:
                raise AirError(
                    f"{metric.label} gave values of shape {np.shape(measured)} for {len(steps)} steps."
                )
            values[steps, column] = np.where(undefined, np.nan, measured)
    if len(questions) and is_signed.all():
        _refuse_log_probabilities(maps)
    return BlockScores(values, is_empty, is_signed)


def _refuse_log_probabilities(maps: Maps) -> None:
    """Other signed maps may be meant, as gradients are."""
    if maps.values[0].size > 1 and maps.values.max() <= 0:
        totals = np.exp(maps.values.reshape(len(maps.values), -1), dtype=float).sum(axis=1)
        if np.allclose(totals, 1, atol=0.02):
            raise AirError(
                f"the maps are logarithms of attention: exp() of that of {maps.question_ids[0]!r} sums to 1. "
                "Give `log_density=True`, or take exp() of each."
            )


def require_finite(maps: Maps) -> None:
    if maps.values.dtype.kind == "f" and not np.isfinite(maps.values).all():
        bad = np.flatnonzero(~np.isfinite(maps.values).reshape(len(maps.values), -1).all(axis=1))
        raise AirError(
            f"the map of question {maps.question_ids[bad[0]]!r} holds NaN or infinity. "
            "Mend that map, or leave the question out."
        )
