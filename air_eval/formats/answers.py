"""A source's performance on each question, from its answers, probabilities or flags."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from air_eval.errors import AirError, log
from air_eval.formats.cells import Table, is_null
from air_eval.formats.ids import UNKNOWN, Catalog
from air_eval.formats.source import Answers, PerformanceKind
from air_eval.formats.tables import header_key, load_json, read_table
from air_eval.memory import without_garbage_collection

ID_COLUMNS = ("question_id", "qid", "id")
COLUMNS = {
    "id": ID_COLUMNS,
    # Beside a prediction, `answer` is the right answer, so it comes late.
    "prediction": (
        *("prediction", "pred", "predicted", "predicted_answer", "pred_answer", "model_answer"),
        *("model_output", "model_response", "generated_text", "generation", "completion"),
        *("response", "output", "answer", "text"),
    ),
    "probability": ("probability", "prob", "p_correct", "prob_correct", "probability_correct"),
    "correct": ("correct", "is_correct"),
    "share": ("accuracy",),
}
ROUNDING = 1e-3
"""How far past 1 a half-precision probability may be."""
ENOUGH_TO_SUSPECT = 20
"""With this many answers, all right or all wrong is more likely the wrong file than the model."""


def normalise_answer(text: str) -> str:
    """The form in which answers are compared: no case, outer spaces or final full stop."""
    return unicodedata.normalize("NFKC", text).strip().removesuffix(".").rstrip().casefold()


def compare_answers(said: Sequence[str | None], right: Sequence[str | None]) -> np.ndarray:
    """1 where two answers match, 0 where they do not, and NaN where either is not known."""
    forms: dict[str, int] = {}
    numbers: dict[str | None, float] = {
        text: np.nan if text is None else forms.setdefault(normalise_answer(text), len(forms))
        for text in {*said, *right}
    }
    given = np.fromiter(map(numbers.__getitem__, said), float, len(said))
    numbers[""] = np.nan
    wanted = np.fromiter(map(numbers.__getitem__, right), float, len(right))
    return np.where(np.isnan(given + wanted), np.nan, given == wanted)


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
    elif hasattr(source, "items") and not hasattr(source, "columns") and not _has_id_field(source):
        table = _keyed_table(source, origin)
    else:
        table = read_table(source, COLUMNS, ["id"], origin)
    return _grade_table(table, catalog)


def _has_id_field(content: Any) -> bool:
    fields = set(map(header_key, ID_COLUMNS))
    # A mapping with a key for every question is not a record.
    return len(content) < 1000 and any(header_key(key) in fields for key, _ in content.items())


def _keyed_table(source: Any, origin: str) -> Table:
    ids, values = [key for key, _ in source.items()], [value for _, value in source.items()]
    given = [value for value in values if isinstance(value, str) or not is_null(value)]
    kinds = set(map(type, given))
    if kinds == {dict}:
        if "semantic" in given[0] or "fullAnswer" in given[0]:
            raise AirError(f"{origin}: these are GQA's questions. Give a file of a model's answers.")
        records = [{**({} if is_null(v) else v), "question_id": key} for key, v in zip(ids, values)]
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
    return Table(origin, {"id": "id", role: role}, {"id": ids, role: values})


def _grade_table(table: Table, catalog: Catalog) -> Answers:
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
    return _grade(ids, predictions, marks, catalog, table.origin)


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
    return _grade(ids, predictions, marks, catalog, origin)


def _grade(
    ids: Sequence[Any],
    predictions: Sequence[str | None] | None,
    marks: dict[PerformanceKind, np.ndarray],
    catalog: Catalog,
    origin: object,
) -> Answers:
    """Use the first of `marks` that has any value, or else compare `predictions` with the right answers."""
    codes = catalog.match(ids, origin)
    catalog.require_overlap(ids, codes, origin)
    marks = {kind: values for kind, values in marks.items() if not np.isnan(values).all()}
    left_out = Counter({"answers to unknown questions": int((codes == UNKNOWN).sum())})
    rows = _first_of_each(codes, predictions, marks.values(), catalog, origin)
    left_out["repeated answers"] = int((codes != UNKNOWN).sum()) - len(rows)
    codes = codes[rows]
    said = None if predictions is None else [predictions[row] for row in rows.tolist()]
    if said is not None and all(text is None for text in said):
        said = None
    if said is None and not marks:
        raise AirError(f"{origin}: every answer, probability and flag in it is empty.")

    kind = next(iter(marks), "correct")
    correct = None if said is None else _compare(said, codes, catalog)
    if "correct" in marks:
        if correct is not None:
            _check_flags(marks["correct"][rows], correct, origin)
        correct = marks["correct"][rows]
    elif said is not None and correct is not None:
        _suspect_predictions(said, correct, codes, catalog, origin)
    if kind == "correct" and correct is not None:
        performance = correct
    else:
        performance = _within_range(marks[kind][rows], kind, codes, catalog, origin)
    if kind == "probability" and correct is not None:
        _suspect_confidences(performance, correct, origin)

    has_value = ~np.isnan(performance)
    is_graded = np.zeros(len(rows), bool) if correct is None else ~np.isnan(correct)
    lacking = f"answers with no {'probability' if kind == 'probability' else 'value or no right answer'}"
    left_out[lacking] = int((~has_value).sum())
    if predictions is not None or correct is not None:
        left_out["probabilities with no answer or no right answer"] = int((has_value & ~is_graded).sum())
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
    for row in np.flatnonzero(known & repeated).tolist():
        both = [first[group[row]], row]
        said = [] if predictions is None else [normalise_answer(predictions[r] or "") for r in both]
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


def _compare(said: Sequence[str | None], codes: np.ndarray, catalog: Catalog) -> np.ndarray:
    return compare_answers(said, list(map(catalog.answers.__getitem__, codes.tolist())))


def _check_flags(flags: np.ndarray, correct: np.ndarray, origin: object) -> None:
    """A judge may accept other words than the right answer's, but would hardly reject those very words."""
    rejected = int((flags[correct == 1] == 0).sum())
    if rejected > (correct == 1).sum() / 10:
        raise AirError(
            f"{origin}: {rejected:,} predictions are the right answer, yet `correct` says no. If that column "
            "holds the right answers, rename or remove it."
        )


def _suspect_confidences(probability: np.ndarray, correct: np.ndarray, origin: object) -> None:
    wrong = probability[correct == 0]
    likely = int((wrong > 0.5).sum())
    if likely > len(wrong) / 10:
        log.warning(
            f"{origin}: {likely:,} of {len(wrong):,} wrong answers have a probability above 0.5. It must be "
            "the probability of the right answer; if it is the model's confidence in its own, leave it out."
        )


def _suspect_predictions(
    said: Sequence[str | None], correct: np.ndarray, codes: np.ndarray, catalog: Catalog, origin: object
) -> None:
    wrong = np.flatnonzero(correct == 0)
    texts = [said[row] or "" for row in wrong.tolist()]
    if blank := texts.count(""):
        log.warning(f"{origin}: {blank:,} answers are blank and count as wrong.")
    joined = [position for position, text in enumerate(texts) if "_" in text]
    spaced = [texts[position].replace("_", " ") for position in joined]
    if near := int(_compare(spaced, codes[wrong[joined]], catalog).sum()):
        log.warning(f"{origin}: {near:,} answers count as wrong only because they have _ for a space.")
    sample = zip(texts[:1000], (catalog.answers[code] or "" for code in codes[wrong].tolist()))
    within = [text for text, right in sample if re.search(rf"(?i)\b{re.escape(right)}\b", text)]
    if len(within) > max(min(len(texts), 1000) / 4, 2):
        log.warning(
            f"{origin}: many answers count as wrong though they contain the right one, as {within[0]!r:.60} "
            "does. Give the bare answers, or a `correct` flag."
        )
    graded = int((~np.isnan(correct)).sum())
    if graded >= ENOUGH_TO_SUSPECT and len(wrong) == 0:
        log.warning(f"{origin}: all {graded:,} answers are right. Are they a model's, or the ground truth?")
    if graded >= ENOUGH_TO_SUSPECT and len(wrong) == graded:
        log.warning(
            f"{origin}: no answer is right. Each must be the bare answer; the first is {texts[0]!r:.60}."
        )
