"""What a study's steps are called, question by question."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace

from air_eval.steps.question import EVIDENCE
from air_eval.study.study import Study
from air_eval.text.alignment import StepName

_FINDING = ("select", "relate")
_INHERITING = ("filter", "query", "verify", "compare", "and", "or")


def step_names(study: Study, question_ids: Iterable[str]) -> list[list[StepName]]:
    """The steps of each question. A lone `evidence` step that has no words is named by its question."""
    codes = study.codes(question_ids)
    steps = study.steps.iloc[study.plan.step_rows(codes)]
    texts = [map(_text, steps[name].tolist()) for name in ("operation", "words", "attribute", "category")]
    names = (
        StepName(operation, words, attribute, category, _inputs(after, operation, number))
        for operation, words, attribute, category, after, number in zip(*texts, steps["after"], steps["step"])
    )
    found = [[next(names) for _ in range(count)] for count in study.plan.step_counts[codes].tolist()]
    for own, code in zip(found, codes.tolist()):
        if own == [StepName(EVIDENCE)]:
            own[0] = replace(own[0], words=_text(study.questions["question"].iat[code]))
    return found


def steps_key(steps: Iterable[StepName]) -> str:
    """Tells one question's steps from other steps of the same question.

    It leaves out what older studies lack, which is `after` and the words of a select or relate that has a
    category, and the categories that GQA's protocols hand on differently.
    """
    described = [(step.operation, step.attribute.strip(), _subject(step)) for step in steps]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]


def _subject(step: StepName) -> str:
    if step.operation in _FINDING and step.category:
        return step.category.split(", ")[0]
    return step.words or ("" if step.operation in _INHERITING else step.category)


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _inputs(after: Iterable[int] | None, operation: str, number: int) -> tuple[int, ...]:
    if after is None:  # Format 1 did not store them. Nearly always, they are the step before.
        return () if operation == "select" or not number else (number - 1,)
    return tuple(map(int, after))
