"""The rules by which data sets compare an answer with the right ones."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from air_eval.formats.cells import is_missing
from air_eval.grading import vqa
from air_eval.grading.final_answer import THOUGHT_CLOSES, begin_in_thought, final_answer, is_unfinished
from air_eval.registry import Registry
from air_eval.steps.ids import UNKNOWN, Catalog

Right = tuple[str, ...] | str | None
"""A question's accepted answers, its one answer, or nothing."""


@dataclass(frozen=True)
class Rule:
    """An answer is right if its normal form is that of an accepted one."""

    normalise: Callable[[str], str]
    judge: Callable[[str, tuple[str, ...]], float] | None = None
    """If given, this decides instead: the credit, from 0 to 1, of an answer beside the accepted ones."""


def normalise_answer(text: str) -> str:
    """The form in which `exact` compares answers: no case, outer spaces or final full stop."""
    # Fixed-width exports pad with NUL.
    return unicodedata.normalize("NFKC", text.rstrip("\0")).strip().removesuffix(".").rstrip().casefold()


def _as_vqa(text: str) -> str:
    """VQA's script leaves nothing of the choice `A` or of `?`, which would then equal a blank answer."""
    text = normalise_answer(text)
    return vqa.normalise_answer(text) or vqa.normalise_answer(text, keep_articles=True) or text


def _by_consensus(text: str, people: tuple[str, ...]) -> float:
    if len(people) <= vqa.ENOUGH_PEOPLE:  # With one left out, too few would remain for full credit.
        return _as_vqa(text) in map(_as_vqa, people)
    return vqa.consensus_accuracy(text, people)


EXACT = Rule(normalise_answer)
GRADINGS: Registry[Rule] = Registry("grading rule", "air_eval.gradings")
GRADINGS.add_built_in("exact", EXACT)
GRADINGS.add_built_in("vqa", Rule(_as_vqa))
GRADINGS.add_built_in("vqa-consensus", Rule(_as_vqa, _by_consensus))
GRADINGS.add_built_in("mm-gcot", Rule(lambda text: normalise_answer(text).replace(".", "")))


def rule_of(catalog: Catalog) -> Rule:
    return GRADINGS.find(catalog.grading)


def normaliser(catalog: Catalog) -> Callable[[str], str]:
    """What turns an answer into the form in which the study compares it."""
    return rule_of(catalog).normalise


def credit(catalog: Catalog, codes: Sequence[int] | np.ndarray, said: Sequence[str | None]) -> np.ndarray:
    """What the study's rule gives each answer to the questions `codes`: 1, 0 or a share.

    It is NaN where the answer is missing, as None and `N/A` are, or where no right answer is known.
    """
    right = right_answers(catalog, codes)
    bare = final_answers(without_missing(said, right, blanks=False), right)
    return compare_answers(bare, right, rule_of(catalog))


def final_answers(said: Sequence[str | None], right: Sequence[Right]) -> list[str | None]:
    """Each reply's final answer, and None for one that ends within a thought.

    A finished reply that is right as it stands is not cut, since `__init__` only looks like markup.
    """
    replies = [text for text in said if text is not None]
    distinct = set(replies)
    in_thought = any(map(THOUGHT_CLOSES.search, distinct)) and begin_in_thought(replies)
    finals = {text: None if is_unfinished(text, in_thought) else final_answer(text) for text in distinct}
    changed = {text: final for text, final in finals.items() if final != text}
    if not changed:
        return list(said)
    matches = compare_answers(said, right).tolist()
    return [
        changed[text] if text in changed and (match != 1 or changed[text] is None) else text
        for text, match in zip(said, matches)
    ]


def right_answers(catalog: Catalog, codes: Sequence[int] | np.ndarray) -> list[Right]:
    several = catalog.accepted_column
    has_several = several is not None and any(len(chunk.flatten()) for chunk in several.chunks)
    known: Sequence[Right] = catalog.accepted if has_several else catalog.answers  # The second is quicker.
    return [None if code == UNKNOWN else known[code] for code in np.asarray(codes).tolist()]


def accepted(right: Right) -> tuple[str, ...]:
    return tuple(filter(None, right if isinstance(right, tuple) else (right,)))


def compare_answers(said: Sequence[str | None], right: Sequence[Right], rule: Rule = EXACT) -> np.ndarray:
    """Each answer's credit, and NaN where it or the right answer is not known."""
    form = cache(rule.normalise)

    @cache
    def compare(text: str | None, truth: Right) -> float:
        if text is None or not (answers := accepted(truth)):
            return np.nan
        return rule.judge(text, answers) if rule.judge else form(text) in map(form, answers)

    return np.fromiter(map(compare, said, right), float, len(said))


def without_missing(
    said: Sequence[str | None], right: Sequence[Right], *, blanks: bool = True
) -> list[str | None]:
    """None in place of NA and its like, except where that very word is a right answer.

    No looser rule decides this: to VQA's, `N/A` is the answer `N`.
    """
    missing = {text for text in set(said) if text is not None and is_missing(text, blanks=blanks)}
    if not missing:
        return list(said)
    matches = compare_answers(said, right).tolist()
    return [None if text in missing and match != 1 else text for text, match in zip(said, matches)]
