"""Signs that a file of answers is not what its columns say. A clear one stops; an unclear one is a doubt."""

import re
from collections.abc import Sequence

import numpy as np

from air_eval.errors import AirError, doubt
from air_eval.grading.rules import EXACT, Right, Rule, accepted

ENOUGH_TO_SUSPECT = 20
"""With this many answers, all right or all wrong is more likely the wrong file than the model."""
_SAMPLE = 1000
_OR_FLAGS = "Give the bare answers, or say which are right in a `correct` column."


def check_flags(flags: np.ndarray, matches: np.ndarray, origin: object) -> None:
    """A judge may accept other words than the right answer's, but would hardly reject those very words."""
    rejected = int((flags[matches == 1] == 0).sum())
    if rejected > (matches == 1).sum() / 10:
        raise AirError(
            f"{origin}: {rejected:,} predictions are the right answer, yet `correct` says no. If that column "
            "holds the right answers, rename or remove it."
        )


def with_flags(
    said: Sequence[str | None], matches: np.ndarray, flags: np.ndarray, origin: object
) -> np.ndarray:
    """The flags, and the answers' words where a flag is blank: people often mark only the right ones."""
    # A strict judge rejects `**red**`, so only whole replies can show that the column holds something else.
    if (rejected := int((flags[matches == 1] == 0).sum())) > (matches == 1).sum() / 10:
        doubt(origin, f"{rejected:,} replies end in the right answer, but `correct` counts them as wrong.")
    if blank := int((np.isnan(flags) & ~np.isnan(matches)).sum()):
        doubt(origin, f"{blank:,} answers have no `correct` flag, and were graded by their words.")
    check_failed(said, flags, origin)
    return np.where(np.isnan(flags), matches, flags)


def check_failed(said: Sequence[str | None], flags: np.ndarray, origin: object) -> None:
    """A flag computed from a missing answer is usually false."""
    if failed := int((flags[np.array([text is None for text in said], bool)] == 0).sum()):
        doubt(origin, f"{failed:,} missing answers count as wrong, because their `correct` flag says so.")


def check_missing(missing: int, total: int, origin: object) -> None:
    """Missing answers are seldom a random part."""
    if missing > total / 10:
        doubt(origin, f"{missing:,} of {total:,} answers are missing, and accuracy leaves them out.")


def check_confidences(
    probability: np.ndarray, correct: np.ndarray, origin: object, column: str | None
) -> None:
    """A model that gives the right answer over half of its probability says that answer, unless it samples.

    `column` is the probabilities' name, if that does not say what they are the probabilities of.
    """
    wrong = probability[(correct == 0) & ~np.isnan(probability)]
    likely = int((wrong > 0.5).sum())
    sign = f"{likely:,} of {len(wrong):,} wrong answers have a probability above 0.5"
    if column and likely >= 3 and likely > len(wrong) / 4:
        raise AirError(
            f"{origin}: {sign}, so {column!r} seems to be the model's confidence in its own answer.\n"
            "Remove that column. If it is the probability of the right answer, name it `p_correct`."
        )
    if likely > len(wrong) / 10:
        doubt(origin, f"{sign}, so it may be the model's confidence in its own answer, not in the right one.")


def check_predictions(
    said: Sequence[str | None],
    right: Sequence[Right],
    correct: np.ndarray,
    origin: object,
    column: str | None,
    rule: Rule = EXACT,
) -> None:
    """`column` is the predictions' name in a table. Without it, they are known to be a model's own words."""
    wrong = [(said[row] or "", right[row]) for row in np.flatnonzero(correct == 0).tolist()]
    graded = int((~np.isnan(correct)).sum())
    is_enough = graded >= ENOUGH_TO_SUSPECT
    if is_enough and not wrong:
        if column is not None and column.strip().casefold() == "answer":
            raise AirError(
                f"{origin}: all {graded:,} answers are right, so {column!r} seems to be the ground truth. "
                "Name the model's column `prediction`."
            )
        doubt(origin, f"All {graded:,} answers are right, so they may be the ground truth, not a model's.")

    sample = wrong[:: len(wrong) // _SAMPLE + 1]
    within = [text for text, answers in sample if _contains(text, answers)]
    if len(within) > max(len(sample) / 4, 2):
        sign = f"answers count as wrong though they contain the right one, as {within[0]!r:.60} does."
        # A good model's few mistakes may well be `teddy bear` for `bear`.
        if column and is_enough and len(within) / len(sample) * len(wrong) > graded / 4:
            raise AirError(f"{origin}: many {sign}\n{_OR_FLAGS}")
        doubt(origin, f"Many {sign}")
    if is_enough and len(wrong) == graded:
        first = f"{wrong[0][0]!r:.60}"
        known = {rule.normalise(answer) for _, answers in wrong for answer in accepted(answers)}
        if column and known.isdisjoint(rule.normalise(text) for text, _ in wrong):
            raise AirError(f"{origin}: its answers, such as {first}, are no question's answer.\n{_OR_FLAGS}")
        doubt(origin, f"No answer is right, so they may not be bare answers. The first is {first}.")
    if blank := sum(not text for text, _ in wrong):
        doubt(origin, f"{blank:,} answers are blank and count as wrong.")


def _contains(text: str, right: Right) -> bool:
    return any(re.search(rf"(?i)\b{re.escape(answer)}\b", text) for answer in accepted(right))
