"""What to look for in a text: each step as a few parts, and how those stand to one another in a question."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from air_eval.text.meanings import english, spelling
from air_eval.text.terms import read_terms

UNNAMED = "what"
"""In a relation's words, the thing that the question asks for: `holding what`."""
BEFORE, EITHER, AFTER = -1, 0, 1
_NEGATED = re.compile(r"not\((.*)\)")
_POSITIONS = ("left", "right", "top", "bottom", "middle")
_JOINING = ("and", "or", "union", "intersect")


@dataclass(frozen=True)
class StepName:
    """What a step is called. It holds nothing of the step's regions."""

    operation: str
    words: str = ""
    attribute: str = ""
    category: str = ""
    after: tuple[int, ...] = ()


class Role(Enum):
    THING = auto()
    QUALITY = auto()
    SOLID = auto()
    """One of CLEVR's words."""
    RELATION = auto()
    TOPIC = auto()
    """What is asked about, such as a colour, or a word of logic."""
    PHRASE = auto()
    """Any words at all, as a steps file may give."""


@dataclass(slots=True)
class Part:
    step: int
    role: Role
    name: str
    """Empty for a thing that the question asks for, or of which only the categories are known."""
    categories: tuple[str, ...] = ()
    """What a thing is called in the scene."""
    beside: int | None = None
    """The earlier part that it should stand near."""
    side: int = EITHER
    about: int | None = None
    """The first part of the thing that it describes."""
    is_negated: bool = False
    is_asked_for: bool = False


def parts_of(steps: Sequence[StepName]) -> list[Part]:
    reader = _Reader(steps)
    for number, step in enumerate(steps):
        reader.read(number, step)
    return reader.parts


def earlier_steps(steps: Sequence[StepName]) -> list[set[int]]:
    """For each step, all that it builds on."""
    found: list[set[int]] = []
    for step in steps:
        found.append({one for at in step.after if at < len(found) for one in (at, *found[at])})
    return found


class _Reader:
    """The operations of GQA, CLEVR and SHAPES have a grammar. Any other step is its words."""

    def __init__(self, steps: Sequence[StepName]) -> None:
        self.parts: list[Part] = []
        self._steps = steps
        self._heads: list[int | None] = []  # For each step, the part that stands for what it hands on.
        self._last: list[int | None] = []
        self._branch: int | None = None

    def read(self, number: int, step: StepName) -> None:
        self._number, count = number, len(self.parts)
        self._inputs = [at for at in step.after if at < number]
        self._above = self._heads[self._inputs[-1]] if self._inputs else None
        head = self._read(step)
        self._heads.append(head)
        self._last.append(len(self.parts) - 1 if len(self.parts) > count else head)

    def _read(self, step: StepName) -> int | None:
        operation, words, attribute = step.operation, step.words, step.attribute.strip()
        categories = tuple(filter(None, step.category.split(", ")))
        if (
            operation == "filter"
            and english().solids.get(english().meaning(words), ("",))[0] == attribute != ""
        ):
            return self._solid(words)
        if operation == "relate" and attribute and (not words or attribute in words):
            return self._relation_to_thing(words, attribute, categories)
        if operation == "relate" and words and len(self._inputs) == 1 and _is_only_relation(words):
            return self._relation(words, BEFORE)
        if operation == "same" and words == f"same {attribute}":
            return self._relation(words, BEFORE)
        if operation in ("filter", "verify") and attribute and not words:
            return self._qualities(attribute, is_claim=operation == "verify")
        if _is_bare(step):
            return self._topics(step)
        if categories and (
            not words or words == step.category or (operation == "select" and _is_name(words))
        ):
            if step.category == "scene":
                return None
            return self._add(Role.THING, words, categories=categories)
        if words or attribute:
            return self._add(Role.PHRASE, words or attribute)
        return self._above

    def _add(
        self, role: Role, name: str, beside: int | None = None, side: int = EITHER, **more: object
    ) -> int:
        self.parts.append(Part(self._number, role, name, beside=beside, side=side, **more))  # type: ignore[arg-type]
        return len(self.parts) - 1

    def _solid(self, word: str) -> int:
        """CLEVR has no select: a thing is a run of filters, said before the relation that finds it."""
        if self._inputs and self._above is not None and self.parts[self._above].role is Role.SOLID:
            self._add(Role.SOLID, word, self._last[self._inputs[-1]], AFTER, about=self._above)
            return self._above
        if self._above is not None:
            return self._add(Role.SOLID, word, self._above, BEFORE, about=len(self.parts))
        # The two sides of "more A than B" are worded in the program's order.
        self._branch = self._add(Role.SOLID, word, self._branch, AFTER, about=len(self.parts))
        return self._branch

    def _relation(self, relation: str, side: int) -> int | None:
        """A part for each word that matters. It gives the one that is farthest from the earlier thing."""
        farthest = self._above
        for word in _relation_words(relation)[::side]:
            farthest = self._add(Role.RELATION, word, self._above, side, about=self._above)
        return farthest

    def _relation_to_thing(self, words: str, relation: str, categories: tuple[str, ...]) -> int:
        """`dog behind` finds a dog behind the earlier thing, and `holding cup` a cup that it holds."""
        before, _, after = (
            words.rpartition(relation) if words.endswith(f" {relation}") else words.partition(relation)
        )
        side, name = AFTER if after else BEFORE, (after or before).strip()
        beside, is_asked_for = self._relation(relation, side), name == UNNAMED
        name = "" if is_asked_for else name
        return self._add(Role.THING, name, beside, side, categories=categories, is_asked_for=is_asked_for)

    def _qualities(self, attribute: str, is_claim: bool) -> int | None:
        for option in attribute.split("|"):
            negated = _NEGATED.fullmatch(option)
            name = negated[1] if negated else option
            side = AFTER if is_claim or negated or name in _POSITIONS else BEFORE
            self._add(Role.QUALITY, name, self._above, side, about=self._above, is_negated=bool(negated))
        return self._above

    def _topics(self, step: StepName) -> int | None:
        operation, attribute = step.operation, step.attribute.strip()
        if operation in _JOINING:
            last = self._inputs[-1] if self._inputs else None
            is_claim = last is not None and self._steps[last].operation == "verify"
            joint = self._add(Role.TOPIC, operation, self._last[last] if last and is_claim else self._above)
            return joint if operation in ("union", "intersect") else self._above
        if operation in ("compare", "count"):
            first = self._heads[self._inputs[0]] if self._inputs else None
            self._add(Role.TOPIC, operation, first, BEFORE, about=first)
        if attribute:
            self._add(Role.TOPIC, attribute, self._above, BEFORE, about=self._above)
        return self._above


def _is_bare(step: StepName) -> bool:
    """Whether it asks or joins, and has no words but its function's name, such as CLEVR's `query size`."""
    if step.operation == "compare":
        return not step.words or step.words.split(" ")[0] in ("equal", "less", "greater")
    is_asking = step.operation in ("query", "count", "exist", *_JOINING)
    return is_asking and step.words in ("", f"{step.operation} {step.attribute}".strip())


def _is_name(words: str) -> bool:
    return len(words.split()) <= 3


@lru_cache(4096)
def _is_only_relation(words: str) -> bool:
    return (
        len(_relation_words(words)) == 1
        and english().meaning(_relation_words(words)[0]) not in english().things
    )


@lru_cache(4096)
def _relation_words(relation: str) -> tuple[str, ...]:
    """`left` of `to the left of`. A relation that has only small words keeps them, except a mere `of`."""
    words: list[str] = []
    for option in relation.split("|"):
        terms = read_terms(option)
        telling = [term for term in terms if term.meaning not in english().function_words]
        words += [term.last_word if len(term.rows) == 1 else term.spelling for term in telling or terms]
    return tuple(word for word in dict.fromkeys(words) if spelling(word) != "of")
