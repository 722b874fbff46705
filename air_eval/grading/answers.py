"""A source's performance on each question, from its answers, probabilities or flags."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from air_eval.errors import AirError, doubt
from air_eval.formats.cells import Columns, header_key, is_missing, is_null
from air_eval.formats.tables import load_json, read_table
from air_eval.grading import answer_checks, harnesses
from air_eval.grading.performance import Answers, PerformanceKind
from air_eval.grading.rules import (
    Right,
    Rule,
    compare_answers,
    final_answers,
    right_answers,
    rule_of,
    without_missing,
)
from air_eval.memory import without_garbage_collection
from air_eval.steps.ids import UNKNOWN, Catalog

ID_COLUMNS = ("question_id", "qid", "id")
OF_THE_RIGHT_ANSWER = ("p_correct", "prob_correct", "probability_correct")
"""Names that say what a probability is the probability of."""
COLUMNS = {
    "id": ID_COLUMNS,
    # Beside a prediction, `answer` is the right answer, so it comes late.
    "prediction": (
        *("prediction", "pred", "predicted", "predicted_answer", "pred_answer", "model_answer"),
        *("model_output", "model_response", "generated_text", "generation", "completion"),
        *("response", "output", "answer", "text"),
    ),
    "probability": (*OF_THE_RIGHT_ANSWER, "probability", "prob"),
    "correct": ("correct", "is_correct"),
    "share": ("accuracy",),
}
OF_VLMEVALKIT = {"index": ("index",), "truth": ("answer",)}
UNFINISHED = "replies that end within a thought"
ROUNDING = 1e-3
"""How far past 1 a half-precision probability may be."""


def is_consolidated(content: Any) -> bool:
    """Whether decoded JSON is AiR-D's `consolidated_answers.json`: fields, each keyed by question id."""
    return (
        isinstance(content, Mapping)
        and isinstance(content.get("accuracy"), Mapping)
        and not _has_id_field(content)
    )


@without_garbage_collection()
def read_answers(source: Any, catalog: Catalog, origin: str = "answers") -> Answers:
    """Read a path, an `{id: answer | probability | flag}` mapping, records or a DataFrame."""
    source, origin = load_json(source, origin)
    if is_consolidated(source):
        shares = [{"id": key, "accuracy": share} for key, share in source["accuracy"].items()]
        table = read_table(shares, COLUMNS, ["id"], origin)
    elif samples := harnesses.lmms_samples(source, origin):
        table = harnesses.from_lmms(samples, read_table(samples, COLUMNS, [], origin), catalog)
    elif hasattr(source, "items") and not hasattr(source, "columns") and not _has_id_field(source):
        table = _keyed_table(source, origin)
    else:
        table = read_table(source, COLUMNS | OF_VLMEVALKIT, [], origin, spare=list(OF_VLMEVALKIT))
        if harnesses.is_vlmevalkit(table):
            table = harnesses.from_vlmevalkit(table, catalog)
        elif "id" not in table:
            raise table.lacks(ID_COLUMNS)
    return _grade_table(table, catalog)


def carried_answers(columns: Mapping[str, Sequence[Any]], catalog: Catalog, origin: str) -> Answers | None:
    """The answers that a file of maps holds. A fault in them does not stop its maps from being scored."""
    if all(is_null(cell) for name, cells in columns.items() if name != "question_id" for cell in cells):
        return None
    records = [dict(zip(columns, cells)) for cells in zip(*columns.values())]
    try:
        return read_answers(records, catalog, origin)
    except AirError as error:
        cause = " ".join(str(error).removeprefix(origin).lstrip(":,").split())
        doubt(origin, f"Its answers are left out: {cause}")
        return None


def _has_id_field(content: Any) -> bool:
    fields = set(map(header_key, (*ID_COLUMNS, "index")))
    # A mapping with a key for every question is not a record.
    return len(content) < 1000 and any(header_key(key) in fields for key, _ in content.items())


def _keyed_table(source: Any, origin: str) -> Columns:
    ids, values = [key for key, _ in source.items()], [value for _, value in source.items()]
    # R writes "NA" among numbers. If there is nothing else, such words may yet be right answers.
    given = [v for v in values if not is_missing(v)] or [v for v in values if not is_null(v)]
    kinds = set(map(type, given))
    if kinds == {dict}:
        if "semantic" in given[0] or "fullAnswer" in given[0]:
            raise AirError(f"{origin}: these are GQA's questions. Give a file of a model's answers.")
        records = [{**({} if is_missing(v) else v), "question_id": key} for key, v in zip(ids, values)]
        return read_table(records, COLUMNS, ["id"], origin)
    is_text = {issubclass(kind, str) for kind in kinds}
    if len(is_text) > 1:
        odd = next(key for key, v in zip(ids, values) if not is_null(v) and not isinstance(v, str))
        raise AirError(
            f"{origin}: question {odd!r} has no text, unlike others. Give all answers or all numbers."
        )
    if True in is_text:
        role = "prediction"
    else:
        role = "correct" if all(np.isscalar(value) and value in (0, 1) for value in given) else "probability"
    return Columns(origin, {"id": "id", role: role}, {"id": ids, role: values})


def _grade_table(table: Columns, catalog: Catalog) -> Answers:
    ids = table.labels("id")
    if header_key(table.names.get("prediction")) == "answer" and "text" in map(header_key, table.header):
        raise AirError(
            f"{table.origin}: either `answer` or `text` could be the model's. Name that one `prediction`."
        )
    predictions = table.text("prediction") if "prediction" in table else None
    marks: dict[PerformanceKind, np.ndarray] = {}
    if "probability" in table:
        marks["probability"] = table.numbers("probability")
    if "correct" in table:
        marks["correct"] = table.flags("correct")
    # Beside predictions, `accuracy` may be one figure for the whole run.
    if "share" in table and predictions is None:
        marks["share"] = table.numbers("share")
    if predictions is None and not marks:
        raise AirError(f"{table.origin}: has ids but no column named prediction, probability or correct.")
    vague = {
        role: str(name)
        for role, name in table.names.items()
        if header_key(name) not in map(header_key, OF_THE_RIGHT_ANSWER)
    }
    return _grade(ids, predictions, marks, catalog, table.origin, vague, blanks=not table.has_nulls)


def grade(
    ids: Sequence[Any],
    predictions: Sequence[str | None] | None,
    probabilities: Sequence[float | None] | np.ndarray | None,
    catalog: Catalog,
    origin: object,
) -> Answers:
    """Performance per question: the probability given to the right answer if known, else 0 or 1."""
    marks: dict[PerformanceKind, np.ndarray] = {}
    if probabilities is not None:
        marks["probability"] = np.array(probabilities, float)
    return _grade(ids, predictions, marks, catalog, origin, {}, blanks=False)


def _grade(
    ids: Sequence[Any],
    predictions: Sequence[str | None] | None,
    marks: dict[PerformanceKind, np.ndarray],
    catalog: Catalog,
    origin: object,
    vague: Mapping[str, str],
    *,
    blanks: bool,
) -> Answers:
    """Use the first of `marks` that has any value, or else compare `predictions` with the right answers.

    `vague` has, by role, the names of the columns that may hold something else.
    """
    codes = catalog.match(ids, origin)
    catalog.require_overlap(ids, codes, origin)
    is_unfinished = np.zeros(len(codes), bool)
    replies: Sequence[str | None] = ()
    if predictions is not None:
        right = right_answers(catalog, codes)
        replies = without_missing(predictions, right, blanks=blanks)
        predictions = final_answers(replies, right)
        is_unfinished[:] = [final is None and reply is not None for final, reply in zip(predictions, replies)]
    marks = {kind: values for kind, values in marks.items() if not np.isnan(values).all()}
    named = {"answers to unknown questions": [ids[row] for row in np.flatnonzero(codes == UNKNOWN).tolist()]}
    left_out = Counter({reason: len(own) for reason, own in named.items()})
    rows = _first_of_each(codes, predictions, marks.values(), catalog, origin)
    left_out["repeated answers"] = int((codes != UNKNOWN).sum()) - len(rows)
    codes, marks = codes[rows], {kind: values[rows] for kind, values in marks.items()}
    said = None if predictions is None else [predictions[row] for row in rows.tolist()]
    if said is not None and all(text is None for text in said):
        said = None
    if said is None and not marks:
        if is_unfinished[rows].any():
            raise AirError(
                f"{origin}: its replies all end within a thought. Let the model write more tokens."
            )
        raise AirError(f"{origin}: every answer, probability and flag in it is missing.")

    kind: PerformanceKind = next(iter(marks)) if marks else "correct"
    correct = marks.get("correct")
    right = right_answers(catalog, codes)
    if said is not None:
        if correct is not None:
            whole = [replies[row] for row in rows.tolist()]
            answer_checks.check_flags(correct, compare_answers(whole, right, rule_of(catalog)), origin)
        correct = _judge(said, right, rule_of(catalog), correct, origin, vague.get("prediction"))
    if kind == "correct" and correct is not None:
        performance = correct
    else:
        performance = _within_range(marks[kind], kind, codes, catalog, origin)
    if kind == "probability" and correct is not None:
        answer_checks.check_confidences(performance, correct, origin, vague.get("probability"))

    has_value = ~np.isnan(performance)
    is_graded = np.zeros(len(rows), bool) if correct is None else ~np.isnan(correct)
    reasons = {"answers with no probability": is_graded & ~has_value} if kind == "probability" else {}
    # Each row is counted once. Probabilities that come alone lack nothing.
    lacking = ~has_value if kind == "share" or (predictions is None and correct is None) else ~is_graded
    has_no_truth = np.array([not answer for answer in right], bool)
    reasons["answers to questions with no right answer"] = lacking & has_no_truth
    unanswered = lacking & ~has_no_truth
    reasons[UNFINISHED] = unanswered & is_unfinished[rows]
    reasons["missing answers"] = unanswered & ~is_unfinished[rows]
    for reason, chosen in reasons.items():
        named[reason] = [catalog.ids[code] for code in codes[chosen].tolist()]
        left_out[reason] = len(named[reason])
    answer_checks.check_missing(int(unanswered.sum()), len(rows), origin)
    kept = np.flatnonzero(has_value | is_graded)
    if not len(kept):
        raise AirError(f"{origin}: no question of the study has both a value here and a right answer.")
    return Answers(
        kind,
        [catalog.ids[code] for code in codes[kept].tolist()],
        performance[kept],
        None if said is None else [said[row] for row in kept.tolist()],
        dict(+left_out),
        correct[kept] if correct is not None and is_graded.any() else None,
        named,
    )


def _first_of_each(
    codes: np.ndarray,
    predictions: Sequence[str | None] | None,
    marks: Collection[np.ndarray],
    catalog: Catalog,
    origin: object,
) -> np.ndarray:
    """The first row of each known question. Later rows must agree with it."""
    _, first, group = np.unique(codes, return_index=True, return_inverse=True)
    known, repeated = codes != UNKNOWN, first[group] != np.arange(len(codes))
    normalise = rule_of(catalog).normalise
    for row in np.flatnonzero(known & repeated).tolist():
        both = [first[group[row]], row]
        said = [] if predictions is None else [normalise(predictions[r] or "") for r in both]
        for pair in (said, *([str(value) for value in values[both]] for values in marks)):
            if len(set(pair)) > 1:
                raise AirError(
                    f"{origin}: question {catalog.ids[codes[row]]!r} is given twice, as {pair[0][:40]!r} "
                    f"and as {pair[1][:40]!r}. Keep one."
                )
    return np.flatnonzero(known & ~repeated)


def _within_range(
    values: np.ndarray, kind: str, codes: np.ndarray, catalog: Catalog, origin: object
) -> np.ndarray:
    outside = np.flatnonzero((values < 0) | (values > 1 + ROUNDING))
    if len(outside):
        raise AirError(
            f"{origin}: question {catalog.ids[codes[outside[0]]]!r} has a {kind} of {values[outside[0]]:g}. "
            "It must lie in 0–1: not a percentage, a logit or a class number."
        )
    return np.minimum(values, 1)


def _judge(
    said: Sequence[str | None],
    right: Sequence[Right],
    rule: Rule,
    flags: np.ndarray | None,
    origin: object,
    column: str | None,
) -> np.ndarray:
    """Whether each answer is right: as the flags say, or else by its words."""
    matches = compare_answers(said, right, rule)
    if flags is not None:
        return answer_checks.with_flags(said, matches, flags, origin)
    answer_checks.check_predictions(said, right, matches, origin, column, rule)
    joined = [row for row in np.flatnonzero(matches == 0).tolist() if "_" in (said[row] or "")]
    spaced = [(said[row] or "").replace("_", " ") for row in joined]
    if near := int(compare_answers(spaced, [right[row] for row in joined], rule).astype(bool).sum()):
        doubt(origin, f"{near:,} answers count as wrong only because they have _ for a space.")
    return matches
