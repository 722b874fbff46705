"""What a study's steps are called, question by question."""

import hashlib
import json
from collections.abc import Iterable
from itertools import chain, islice

from air_eval.errors import log
from air_eval.steps.question import EVIDENCE
from air_eval.study.decomposition_files import QUESTIONS, STEPS
from air_eval.study.study import Study
from air_eval.text.alignment import StepName

_BARE_EVIDENCE = [StepName(EVIDENCE)]
_FINDING = ("select", "relate")
_INHERITING = ("filter", "query", "verify", "compare", "and", "or")


def step_names(study: Study, question_ids: Iterable[str]) -> list[list[StepName]]:
    """What to look for in a text, for each question."""
    return searchable(study, stored_names(study, question_ids))


def searchable(study: Study, found: list[list[StepName]]) -> list[list[StepName]]:
    """`step_names`, from `stored_names`."""
    # The scene's category cannot stand in for the question's word: in "a truck or a bus?" it is the answer.
    if study.manifest.dataset == "gqa" and any(map(_lacks_words, chain.from_iterable(found))):
        log.warning(
            "An earlier version made this study and did not keep the steps' words, so no step can be "
            "found in a text. Run `air_eval.decompose()` again; its scores are kept."
        )
        return [[StepName("") for _ in steps] for steps in found]
    return found


def _lacks_words(step: StepName) -> bool:
    return step.operation == "select" and not step.words and step.category not in ("", "scene")


def stored_names(study: Study, question_ids: Iterable[str]) -> list[list[StepName]]:
    """The steps of each question. A lone `evidence` step that has no words is named by its question."""
    codes = study.codes(question_ids)
    table = study.table(
        STEPS, ["operation", "words", "attribute", "category", "after", "step"], study.plan.step_rows(codes)
    )
    names = map(_step_name, *table.to_pydict().values())
    found = [list(islice(names, count)) for count in study.plan.step_counts[codes].tolist()]
    if bare := [at for at, steps in enumerate(found) if steps == _BARE_EVIDENCE]:
        questions = study.table(QUESTIONS, ["question"], codes[bare])["question"]
        for at, question in zip(bare, questions.to_pylist()):
            found[at] = [StepName(EVIDENCE, question or "")]
    return found


def steps_key(steps: Iterable[StepName]) -> str:
    """Tells one question's steps from other steps of the same question.

    It leaves out what older studies lack, which is `after` and the words of a select or relate that has a
    category, and the categories that GQA's protocols hand on differently.
    Bundles store these keys, so how they are made must never change.
    """
    described = [(step.operation, step.attribute.strip(), _subject(step)) for step in steps]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:16]


def _subject(step: StepName) -> str:
    if step.operation in _FINDING and step.category:
        return step.category.split(", ")[0]
    return step.words or ("" if step.operation in _INHERITING else step.category)


def _step_name(
    operation: str,
    words: str | None,
    attribute: str | None,
    category: str | None,
    after: list[int] | None,
    number: int,
) -> StepName:
    if after is None:  # Format 1 did not store the inputs. Nearly always, they are the step before.
        after = [] if operation == "select" or not number else [number - 1]
    return StepName(operation, words or "", attribute or "", category or "", tuple(after))
