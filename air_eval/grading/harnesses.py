"""Answers as lmms-eval and VLMEvalKit write them. Both keep the right answer, if not the id."""

import ast
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from air_eval.errors import AirError, doubt
from air_eval.formats.cells import Columns, all_are, as_key, header_key, is_null
from air_eval.formats.tables import require_single
from air_eval.grading.final_answer import THOUGHT_CLOSES
from air_eval.grading.rules import accepted, normaliser, right_answers
from air_eval.steps.ids import UNKNOWN, Catalog

_FAILED = "Failed to obtain answer"
"""How VLMEvalKit's prediction starts where the model or its server gave none."""
_FEW_TARGETS = 3
"""So many may differ because a data set has corrected its answers."""
_ADD_IDS = "Give each record its `question_id`, or make the study from the same questions in the same order."


def lmms_samples(content: Any, origin: str) -> Sequence[Any] | None:
    """The samples, if decoded JSON is a log of lmms-eval's."""
    if isinstance(content, Mapping):
        if "results" in content and "configs" in content:
            raise AirError(
                f"{origin}: holds lmms-eval's totals, and no answers. Give the file of samples that its "
                "`log_samples` setting writes."
            )
        content = content.get("logs", [content])  # Until 0.2.2, one object held them.
    is_list = isinstance(content, list) and content and all_are(dict, content)
    return content if is_list and "filtered_resps" in content[0] else None


def from_lmms(samples: Sequence[dict[str, Any]], fields: Columns, catalog: Catalog) -> Columns:
    """`fields` is the samples read as a table, which has what a user has added to them."""
    # A task may keep its right answer as `answer`.
    if "id" in fields and "prediction" in fields and header_key(fields.names["prediction"]) != "answer":
        return fields
    origin = fields.origin
    names = {"id": "question_id", "prediction": "filtered_resps", "truth": "target"}
    columns: dict[str, Sequence[Any]] = {
        "id": [_own_id(sample) for sample in samples],
        "prediction": [_reply(sample, f"{origin}, record {row + 1}") for row, sample in enumerate(samples)],
        "truth": [sample.get("target") for sample in samples],
    }
    for role in fields.names.keys() & {"id", "probability", "correct"}:
        names[role], columns[role] = fields.names[role], fields.columns[role]
    table = Columns(origin, names, columns)
    if all(key is None for key in columns["id"]):
        return _with_ids(table, _by_position(table, [sample.get("doc_id") for sample in samples], catalog))
    _check_targets(table, catalog)
    return table


def _check_targets(table: Columns, catalog: Catalog) -> None:
    codes = catalog.match(table.labels("id"), table.origin)
    agrees = _agreement(table, codes, catalog)
    others, compared = np.flatnonzero(agrees == 0), int(np.isfinite(agrees).sum())
    # Where a task has no answer in its documents, the target is one placeholder.
    targets = set(map(str, table.columns["truth"]))
    if not len(others) or (len(targets) == 1 and targets.isdisjoint(catalog.answers)):
        return
    row = int(others[0])
    sign = (
        f"{len(others):,} of {compared:,} targets are not the study's answers, "
        "so their ids may be of other questions."
    )
    if len(others) > _FEW_TARGETS or len(others) > compared / 2:
        mend = f"{sign} Correct the ids or, if they are right, remove `target` from the records."
        raise _disagreement(table, row, int(codes[row]), catalog, "by its id", mend)
    doubt(table.origin, f"{sign} The first is record {row + 1:,}.")


def _own_id(sample: dict[str, Any]) -> Any:
    """From 0.4 on, a log has no `doc`, but some tasks name the question in their metric's record."""
    doc = sample.get("doc")
    for record in (sample, doc, *sample.values()):
        if isinstance(record, dict):
            for name in ("question_id", "questionId", *(("qid", "id") if record is doc else ())):
                if name in record:
                    return record[name]
    return None


def _reply(sample: dict[str, Any], where: str) -> str | None:
    if "filtered_resps" not in sample:
        raise AirError(f"{where}: has no 'filtered_resps'. Drop the record.")
    reply, raw = _alone(sample["filtered_resps"]), _alone(sample.get("resps"))
    if isinstance(reply, list):
        raise AirError(
            f"{where}: has {len(reply)} responses, as a task that ranks choices or repeats has. "
            "Give a table with one `prediction` for each `question_id`."
        )
    # Thoughts that were cut away show that a reply with no tag at all is an unfinished one.
    has_thought = isinstance(raw, str) and THOUGHT_CLOSES.split(raw)[-1].strip() == reply
    return raw if has_thought else reply


def _alone(value: Any) -> Any:
    while isinstance(value, list) and len(value) == 1:
        value = value[0]
    return value


def is_vlmevalkit(table: Columns) -> bool:
    keys = set(map(header_key, table.header))
    return {"index", "prediction"} <= keys and ("question" in keys or "id" not in table)


def from_vlmevalkit(table: Columns, catalog: Catalog) -> Columns:
    """Its `index` is the data set's id in some, stored as a number, and a row's number in others."""
    said = [None if text and text.startswith(_FAILED) else text for text in table.text("prediction")]
    # It writes every prediction as text, so an empty cell is a model that said nothing.
    table = replace(table, columns=table.columns | {"prediction": said}, has_nulls=True)
    if "id" in table:
        return table
    require_single(table, table.names)
    if "truth" not in table:
        raise AirError(
            f"{table.origin}: has no `answer` by which to check that `index` holds the study's ids. "
            "If it does, name it `question_id`."
        )
    index = table.keys("index")
    # An id that lost its zeros is restored only because its answer is then checked.
    whole = {key.lstrip("0"): key for key in catalog.ids if key.startswith("0")}
    ids = [key if key in catalog.rows else whole.get(key, key) for key in index]
    codes = catalog.lookup(ids)
    agrees = _agreement(table, codes, catalog)
    may_count_rows = "0" in index and all(map(str.isdecimal, index))
    # A few rows' numbers may be ids, and have their answers, by chance.
    enough = min(len(ids), len(catalog.ids)) / 2 if may_count_rows else 0
    if (agrees == 1).sum() > enough and not (agrees == 0).any():
        return _with_ids(table, ids)
    if may_count_rows:
        return _with_ids(table, _by_position(table, index, catalog))
    catalog.require_overlap(ids, codes, table.origin)
    row = int(np.flatnonzero(agrees == 0 if (agrees == 0).any() else codes != UNKNOWN)[0])
    raise _disagreement(table, row, int(codes[row]), catalog, "by `index`")


def _with_ids(table: Columns, ids: list[str]) -> Columns:
    return replace(table, names=table.names | {"id": "question_id"}, columns=table.columns | {"id": ids})


def _by_position(table: Columns, cells: Sequence[Any], catalog: Catalog) -> list[str]:
    """The study's ids at these positions, if every right answer in the table bears that out."""
    for row, cell in enumerate(cells):
        if not as_key(cell).isdecimal() or int(as_key(cell)) >= len(catalog.ids):
            raise AirError(
                f"{table.where(row)}: has no id, and {cell!r:.40} is no position among the study's "
                f"{len(catalog.ids):,} questions.\n{_ADD_IDS}"
            )
    codes = np.array(positions := [int(as_key(cell)) for cell in cells])
    if len(others := np.flatnonzero(_agreement(table, codes, catalog) != 1)):
        raise _disagreement(table, int(others[0]), int(codes[others[0]]), catalog, "by position")
    answers = [catalog.answers[code] for code in sorted(set(positions))]
    kinds = len(set(answers))
    if len(answers) >= 2 * kinds and len(list(groupby(answers))) == kinds:
        raise AirError(
            f"{table.origin}: has no ids, and its equal answers lie together, so they cannot show that its "
            f"questions are in the study's order.\n{_ADD_IDS}"
        )
    return [catalog.ids[code] for code in positions]


def _disagreement(
    table: Columns, row: int, code: int, catalog: Catalog, how: str, mend: str = _ADD_IDS
) -> AirError:
    return AirError(
        f"{table.where(row)}: {how} it is question {catalog.ids[code]!r}, whose answer is "
        f"{catalog.answers[code]!r:.40}, but its {table.names['truth']!r} is "
        f"{table.columns['truth'][row]!r:.40}.\n{mend}"
    )


def _agreement(table: Columns, codes: np.ndarray, catalog: Catalog) -> np.ndarray:
    """1 where a row's right answer is the study's, 0 where it is another, and NaN where either has none."""
    form, agrees = normaliser(catalog), np.full(len(codes), np.nan)
    for row, (cell, right) in enumerate(zip(table.columns["truth"], right_answers(catalog, codes))):
        if (theirs := _answers_in(cell)) and (ours := accepted(right)):
            agrees[row] = not set(map(form, theirs)).isdisjoint(map(form, ours))
    return agrees


def _answers_in(cell: Any) -> list[str]:
    """Both tools write several answers as the text of a Python list."""
    answers = cell if isinstance(cell, list) else [cell]
    if isinstance(cell, str) and cell.startswith("["):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            answers += ast.literal_eval(cell)
    return [str(answer) for answer in answers if not is_null(answer) and answer != ""]
