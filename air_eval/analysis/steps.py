"""From the scores of regions to the scores of steps, on NumPy's arrays or on any others."""

from typing import Any

import numpy as np

from air_eval.ragged import offsets_of, reduce_rows
from air_eval.steps.plan import CONSTANT, MAX, STEP, Plan


class Arrays:
    """What the rules ask of a library of arrays. All that comes from the plan is NumPy's."""

    def take(self, values: Any, positions: np.ndarray) -> Any:
        return values[positions]

    def where(self, condition: np.ndarray, first: Any, second: Any) -> Any:
        return np.where(condition, first, second)

    def max_or_mean(self, values: Any, counts: np.ndarray, takes_max: np.ndarray) -> Any:
        """Of each row of so many values."""
        means = reduce_rows(np.add, values, counts, np.nan) / counts
        return np.where(takes_max, reduce_rows(np.maximum, values, counts, np.nan), means)


_NUMPY = Arrays()


def aggregate(plan: Plan, box_scores: Any, arrays: Arrays = _NUMPY) -> Any:
    """Each step's score, NaN where it has none, from a score for each of `plan.boxes`."""
    members = arrays.take(box_scores, plan.box_numbers(plan.members, plan.member_counts))
    terms = arrays.max_or_mean(members, plan.members_per_term, plan.term_kinds == MAX)
    if (is_constant := plan.term_kinds == CONSTANT).any():
        terms = arrays.where(is_constant, plan.term_values, terms)

    # A term that quotes an earlier step waits for the round that scores that step.
    is_quote = waiting = plan.term_kinds == STEP
    first_steps = np.repeat(offsets_of(plan.step_counts)[:-1], plan.term_counts)
    quoted = first_steps + np.where(is_quote, plan.term_values, 0).astype(np.int64)
    while True:
        steps = arrays.max_or_mean(terms, plan.terms_per_step, plan.takes_max == 1)
        if not waiting.any():
            return steps
        terms = arrays.where(is_quote, arrays.take(steps, quoted), terms)
        waiting = is_quote & (reduce_rows(np.maximum, waiting, plan.terms_per_step, 0) > 0)[quoted]
