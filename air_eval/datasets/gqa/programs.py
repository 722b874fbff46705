"""GQA's functional programs as steps with one of eight operations (AiR supplement, §2.1)."""

from functools import lru_cache

import msgspec

from air_eval.errors import AirError
from air_eval.limits import MAX_STEPS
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


class ProgramStep(msgspec.Struct, gc=False):
    """What one instruction says, before it meets a scene."""

    operation: str
    """One of `OPERATIONS`, or `exist`."""
    attribute: str
    instruction: Instruction
    after: tuple[int, ...]
    """Numbers of earlier steps."""
    depth: int
    name: str = ""
    """The argument's own word for the object of a select or relate."""
    object_ids: tuple[str, ...] = ()
    combine: str = "mean"
    words: str = ""
    """Of a select or relate, as the question has them. The others' are their attribute."""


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


@lru_cache(maxsize=1024)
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


def interpret(instruction: Instruction, after: tuple[int, ...], depth: int) -> ProgramStep:
    operation, topic = classify(instruction.operation, len(after))
    if operation == "select":
        name, object_ids = split_argument(instruction.argument)
        return ProgramStep(operation, "", instruction, after, depth, name, object_ids, "mean", name)
    if operation == "relate":
        words, object_ids = split_argument(instruction.argument)
        name, attribute, words = read_relation(words)
        return ProgramStep(operation, attribute, instruction, after, depth, name, object_ids, "mean", words)
    attribute = topic if operation == "compare" and topic else instruction.argument.strip()
    combine = "max" if operation == "or" else "mean"
    return ProgramStep(operation, attribute, instruction, after, depth, "", (), combine)


def parse(program: tuple[Instruction, ...]) -> list[ProgramStep]:
    """The steps of a program. `exist` makes none: what depended on it depends on its dependency."""
    if len(program) > MAX_STEPS:
        raise AirError(f"its program has {len(program):,} operations, and the limit is {MAX_STEPS}")
    steps: list[ProgramStep] = []
    step_of: list[int] = []
    for position, instruction in enumerate(program):
        dependencies: tuple[int, ...] = ()
        depth = 0
        for earlier in instruction.dependencies:
            if not 0 <= earlier < position:
                raise AirError(f"operation {position} depends on {earlier}, which does not come before it")
            number = step_of[earlier]
            dependencies += (number,)
            if steps[number].depth > depth:
                depth = steps[number].depth
        step = interpret(instruction, dependencies, depth + 1)
        if step.operation == "exist":
            step_of.append(dependencies[0])
        else:
            step_of.append(len(steps))
            steps.append(step)
    return steps
