"""From the scores of boxes to the scores of steps."""

import numpy as np

from air_eval.ragged import offsets_of, reduce_rows
from air_eval.steps.plan import CONSTANT, MAX, STEP, Plan


def aggregate(plan: Plan, box_scores: np.ndarray) -> np.ndarray:
    """Each step's score, NaN where it has none, from a score for each of `plan.boxes`."""
    members = box_scores[plan.box_numbers(plan.members, plan.member_counts)]
    terms = _max_or_mean(members, plan.members_per_term, plan.term_kinds == MAX)
    terms = np.where(plan.term_kinds == CONSTANT, plan.term_values, terms)

    # Terms that quote an earlier step are NaN until a round has scored that step.
    waiting = np.flatnonzero(plan.term_kinds == STEP)
    first_steps = np.repeat(offsets_of(plan.step_counts)[:-1], plan.term_counts)
    quoted = first_steps[waiting] + plan.term_values[waiting].astype(np.int64)
    while True:
        steps = _max_or_mean(terms, plan.terms_per_step, plan.takes_max)
        ready = ~np.isnan(steps[quoted])
        if not ready.any():
            return steps
        terms[waiting[ready]] = steps[quoted[ready]]
        waiting, quoted = waiting[~ready], quoted[~ready]


def _max_or_mean(values: np.ndarray, counts: np.ndarray, takes_max: np.ndarray) -> np.ndarray:
    means = reduce_rows(np.add, values, counts, np.nan) / counts
    return np.where(takes_max, reduce_rows(np.maximum, values, counts, np.nan), means)
