"""Answers that version 0.1.0 stored. It kept no grades or warnings, so they are found again on reading."""

from typing import TYPE_CHECKING

import numpy as np

from air_eval.errors import AirError, gathering_doubts
from air_eval.grading import answer_checks
from air_eval.grading.rules import compare_answers, without_missing

if TYPE_CHECKING:
    from pandas import DataFrame


def regraded(
    answers: "DataFrame", right: list[str | None], kind: str | None
) -> tuple["DataFrame", list[str]]:
    """The answers with `correct`, less those that are missing, and the warnings that they deserve."""
    stored = answers["prediction"].astype(object).where(answers["prediction"].notna(), None).tolist()
    said = without_missing(stored, right, blanks=False)
    performance = answers["performance"].to_numpy()
    with gathering_doubts(quiet=True) as warnings:
        if kind == "probability":
            correct = compare_answers(said, right)
            try:
                answer_checks.check_predictions(said, right, correct, "", "prediction")
            except AirError:
                # A judge's flags may have come with them, and were not stored.
                correct[:] = np.nan
                warnings.append("Its answers are not bare ones, so it has no accuracy. Score it again.")
            answer_checks.check_confidences(performance, correct, "", None)
        else:
            is_missing = np.array([new is None and old is not None for new, old in zip(said, stored)], bool)
            correct = performance = np.where(is_missing & (performance == 0), np.nan, performance)
    return answers.assign(performance=performance, correct=correct), warnings
