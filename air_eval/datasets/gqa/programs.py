"""GQA's functional programs as steps with one of eight operations (AiR supplement, §2.1)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Self

import msgspec
import numpy as np

from air_eval.columns import numbered
from air_eval.errors import AirError
from air_eval.limits import MAX_STEPS
from air_eval.ragged import offsets_of, ranges
from air_eval.steps.plan import lengths
from air_eval.text.step_parts import UNNAMED

OPERATIONS = ("and", "compare", "filter", "or", "query", "relate", "select", "verify")


class Instruction(msgspec.Struct, gc=False):
    """One line of a GQA program."""

    operation: str
    argument: str
    dependencies: tuple[int, ...]


class QuestionTypes(msgspec.Struct, gc=False, frozen=True):
    structural: str | None = None


class GqaQuestion(msgspec.Struct, gc=False, rename={"image_id": "imageId"}):
    """The fields of a GQA question that are read. Test questions have no program and no answer."""

    image_id: str
    question: str | None = None
    answer: str | None = None
    semantic: tuple[Instruction, ...] | None = None
    types: QuestionTypes | None = None


Form = tuple[tuple[str, tuple[int, ...]], ...]
"""A program without its arguments: each line's operation and dependencies. Many questions share one."""


class Link(msgspec.Struct, gc=False):
    """What a program's form says of one step."""

    operation: str
    """One of `OPERATIONS`."""
    topic: str
    line: int
    after: tuple[int, ...]
    """Numbers of earlier steps."""
    depth: int


def split_argument(argument: str) -> tuple[str, tuple[str, ...]]:
    """Split an object argument into its words and its object ids.

    >>> split_argument("animal (1,2)"), split_argument("car (-) "), split_argument("scene")
    (('animal', ('1', '2')), ('car', ()), ('scene', ()))
    """
    argument = argument.strip()
    words, bracket, ids = argument.rpartition("(")
    if not bracket or not ids.endswith(")"):
        return argument, ()
    if ids[:-1].isdigit():
        return words.strip(), (ids[:-1],)
    return words.strip(), tuple([i for i in ids[:-1].replace(" ", "").split(",") if i and i != "-"])


@lru_cache(maxsize=1 << 14)
def read_relation(argument: str) -> tuple[str, str, str]:
    """The object's name, the relation, and the two in the order in which they are said.

    >>> read_relation("dog,behind,s"), read_relation("_,holding,o")
    (('dog', 'behind', 'dog behind'), ('_', 'holding', 'holding what'))
    """
    name, _, rest = argument.partition(",")
    name, relation = name.strip(), rest.rsplit(",", 1)[0].strip()
    said = UNNAMED if name == "_" else name
    return name, relation, f"{relation} {said}" if rest.endswith(",o") else f"{said} {relation}"


def classify(operation: str, dependency_count: int) -> tuple[str, str]:
    """Our operation for one of GQA's, and what that is about. By rule: `filter flavor` needs no entry."""
    verb, _, topic = operation.strip().partition(" ")
    if verb == "select":
        return verb, ""
    if verb == "relate" or (topic == "rel" and verb in ("verify", "choose")):
        return "relate", ""
    if verb in ("same", "different", "common") or (verb == "choose" and dependency_count > 1):
        verb = "compare"
    elif verb not in ("filter", "query", "verify", "choose", "and", "or", "exist"):
        raise AirError(f"{operation!r} is not a GQA operation")
    if not dependency_count:
        raise AirError(f"{operation!r} depends on no earlier operation")
    return "verify" if verb == "choose" else verb, topic


def read_argument(operation: str, topic: str, argument: str) -> tuple[str, str, str, tuple[str, ...]]:
    """A step's attribute and, for a select or relate, its object's name, its words and its object ids."""
    if operation == "select":
        name, object_ids = split_argument(argument)
        return "", name, name, object_ids
    if operation == "relate":
        words, object_ids = split_argument(argument)
        name, attribute, words = read_relation(words)
        return attribute, name, words, object_ids
    return topic if operation == "compare" and topic else argument.strip(), "", "", ()


@lru_cache(maxsize=1 << 13)
def outline(form: Form) -> list[Link]:
    """The steps of a program. `exist` makes none: what depended on it depends on its dependency."""
    if len(form) > MAX_STEPS:
        raise AirError(f"its program has {len(form):,} operations, and the limit is {MAX_STEPS}")
    steps: list[Link] = []
    step_of: list[int] = []
    for line, (written, dependencies) in enumerate(form):
        for earlier in dependencies:
            if not 0 <= earlier < line:
                raise AirError(f"operation {line} depends on {earlier}, which does not come before it")
        after = tuple(step_of[earlier] for earlier in dependencies)
        operation, topic = classify(written, len(after))
        if operation == "exist":
            step_of.append(after[0])
        else:
            step_of.append(len(steps))
            depth = max((steps[number].depth for number in after), default=0) + 1
            steps.append(Link(operation, topic, line, after, depth))
    return steps


@dataclass(frozen=True)
class Programs:
    """What some programs say, before they meet a scene. Most fields have an entry for each step."""

    step_counts: np.ndarray
    """For each question."""
    operations: np.ndarray
    """Positions in `OPERATIONS`."""
    depths: np.ndarray
    after_counts: np.ndarray
    after: np.ndarray
    """The numbers of earlier steps, joined."""
    arguments: Sequence[str]
    attributes: Sequence[str]
    names: Sequence[str]
    """The argument's own word for the object of a select or relate."""
    words: Sequence[str]
    """Of a select or relate, as the question has them. The others' are their attribute."""
    object_ids: Sequence[tuple[str, ...]]

    @classmethod
    def of(
        cls, questions: Mapping[str, GqaQuestion], outline: Callable[[Form], list[Link]] = outline
    ) -> Self:
        programs = [question.semantic or () for question in questions.values()]
        forms, form_of = numbered(
            [tuple([(line.operation, line.dependencies) for line in program]) for program in programs]
        )
        outlines = []
        for number, form in enumerate(forms):
            try:
                outlines.append(outline(form))
            except AirError as error:
                question_id = list(questions)[np.argmax(form_of == number)]
                raise AirError(f"question {question_id!r}: {error}. Mend or remove it.") from error
        links, step_counts = list(chain.from_iterable(outlines)), lengths(outlines)[form_of]
        link_of = ranges(offsets_of(lengths(outlines))[form_of], step_counts)

        def column(values: Sequence[object], kind: type = np.int16) -> np.ndarray:
            return np.array(values, kind)[link_of]

        firsts = np.repeat(offsets_of(lengths(programs))[:-1], step_counts)
        written = np.array([line.argument for program in programs for line in program], object)
        arguments = written[firsts + column([link.line for link in links])].tolist()
        operations = column([link.operation for link in links], object).tolist()
        topics = column([link.topic for link in links], object).tolist()
        read = list(map(read_argument, operations, topics, arguments))
        after = [link.after for link in links]
        after_counts = lengths(after)[link_of]
        places = ranges(offsets_of(lengths(after))[link_of], after_counts)
        return cls(
            step_counts,
            column([OPERATIONS.index(link.operation) for link in links], np.int8),
            column([link.depth for link in links]),
            after_counts,
            np.fromiter(chain.from_iterable(after), np.int16)[places],
            arguments,
            *([parts[field] for parts in read] for field in range(4)),  # type: ignore[arg-type]
        )
