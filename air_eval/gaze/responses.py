"""What each person answered, and whether it was right."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from air_eval.errors import AirError
from air_eval.formats.cells import Columns, header_key, is_missing
from air_eval.formats.tables import read_table
from air_eval.gaze.recording import match_trials
from air_eval.grading.answer_checks import check_failed, with_flags
from air_eval.grading.performance import Answers
from air_eval.grading.rules import accepted, compare_answers, right_answers, rule_of, without_missing
from air_eval.steps.ids import UNKNOWN, Catalog

PERSON_COLUMNS = {
    "subject": (
        *("subject", "participant", "subject_id", "participant_id", "participant name"),
        "RECORDING_SESSION_LABEL",
    ),
    "question": ("question_id", "qid"),
    "correct": ("correct", "is_correct"),
    "answer": ("subject_answer", "response", "answer"),
}


@dataclass(frozen=True)
class Responses:
    correct: dict[tuple[int, str], float]
    """1 or 0, by question code and subject."""
    accuracy: Answers | None
    origin: str


def read_responses(source: Any, catalog: Catalog, origin: str) -> Responses:
    """Read a table with a row for each person and question."""
    table = read_table(source, PERSON_COLUMNS, ["subject", "question"], origin)
    if "correct" not in table and "answer" not in table:
        raise AirError(f"{origin}: no column named answer or correct. Add what each person answered.")
    ids = table.labels("question")
    questions = match_trials(ids, catalog, origin)
    catalog.require_overlap(ids, questions, origin)
    keys = zip(questions.tolist(), table.keys("subject"))
    correct: dict[tuple[int, str], float] = {}
    for row, (key, flag) in enumerate(zip(keys, correctness(table, questions, catalog).tolist())):
        if key[0] != UNKNOWN and not np.isnan(flag) and correct.setdefault(key, flag) != flag:
            raise AirError(
                f"{table.where(row)}: subject {key[1]!r} has answered {ids[row]!r} before. Keep one."
            )
    answered = np.array([code for code, _ in correct], np.int64)
    return Responses(correct, share_correct(answered, np.array(list(correct.values())), catalog), origin)


def judge_people(
    said: Sequence[str | None],
    questions: Sequence[int] | np.ndarray,
    catalog: Catalog,
    stated: Sequence[Any] = (),
) -> np.ndarray:
    """1 or 0 for each answer by the study's rule, and NaN for a missing one, whose person is in no group.

    A right answer that a file of gaze has `stated`, and that the study lacks, overrules the study's.
    """
    right = right_answers(catalog, questions)
    for row, answer in enumerate(stated):
        if not is_missing(answer) and str(answer) not in accepted(right[row]):
            right[row] = str(answer)
    credit = compare_answers(without_missing(said, right), right, rule_of(catalog))
    # Where the rule gives shares, a person with over half is right.
    return np.where(np.isnan(credit), np.nan, credit > 0.5)


def correctness(table: Columns, questions: np.ndarray, catalog: Catalog) -> np.ndarray:
    """1, 0 or NaN for each row, from its `correct` flag or else its answer."""
    flags = table.flags("correct") if "correct" in table else np.full(len(questions), np.nan)
    if "answer" not in table:
        return flags
    said = without_missing(table.text("answer"), right_answers(catalog, questions))
    matches = judge_people(said, questions, catalog)
    if "correct" not in table:
        return matches
    # Beside flags, a column named `answer` is often the right answer, not the person's.
    if header_key(table.names["answer"]) != "answer":
        return with_flags(said, matches, flags, table.origin)
    check_failed(said, flags, table.origin)
    return flags


def share_correct(questions: np.ndarray, correct: np.ndarray, catalog: Catalog) -> Answers | None:
    """Each question's share of right answers, among the trials that have an answer."""
    answered = (questions != UNKNOWN) & ~np.isnan(correct)
    if not answered.any():
        return None
    codes, group = np.unique(questions[answered], return_inverse=True)
    shares = np.bincount(group, correct[answered]) / np.bincount(group)
    return Answers("share", [catalog.ids[code] for code in codes.tolist()], shares)
