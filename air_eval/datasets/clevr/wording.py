"""Filters' values, from a question's words.

CLEVR's generator empties `value_inputs` where questions share the start of a program. The released
questions are whole, but sets that people make with it are not.
"""

import re
from collections.abc import Sequence
from itertools import compress, permutations

from msgspec.structs import replace

from air_eval.datasets.clevr.questions import Function
from air_eval.text.lexicon import SOLIDS
from air_eval.text.meanings import entries

Program = tuple[Function, ...]

# The first of each group of synonyms is the value.
_MEANINGS = {
    word: (f"filter_{attribute}", group[0])
    for attribute, groups in SOLIDS.items()
    for group in entries(groups)
    for word in group
}
_PHRASE = re.compile(rf"(?:\b(?:{'|'.join(_MEANINGS)})s?\b ?)+")
_MOST_PHRASES = 7


def lacks_values(program: Sequence[Function]) -> bool:
    return any(_takes_word(function) and not function.value_inputs for function in program)


def restored(program: Program, question: str) -> Program | None:
    """The program with its values, if its runs of filters pair off with the noun phrases in one way only."""
    phrases = [
        dict(_MEANINGS[word.removesuffix("s")] for word in phrase.split())
        for phrase in _PHRASE.findall(question.lower().replace("how big", ""))
    ]
    runs: dict[int, list[int]] = {}  # By their last filter.
    for at, function in enumerate(program):
        if function.name.startswith("filter_") and function.inputs:
            runs[at] = [*runs.pop(function.inputs[0], []), at]
    if len(runs) != len(phrases) or len(runs) > _MOST_PHRASES:
        return None
    # The two sides of "A or B" and "more A than B" are worded in the program's order.
    has_landmarks = any(function.name == "unique" for function in program)
    sides = [not has_landmarks and _starts_from_scene(program, run) for run in runs.values()]
    readings = {
        _filled(program, list(runs.values()), [phrases[at] for at in order])
        for order in permutations(range(len(phrases)))
        if (places := list(compress(order, sides))) == sorted(places)
    } - {None}
    return readings.pop() if len(readings) == 1 else None


def _filled(program: Program, runs: list[list[int]], phrases: Sequence[dict[str, str]]) -> Program | None:
    functions = list(program)
    for run, phrase in zip(runs, phrases):
        if phrase.keys() != {program[at].name for at in run}:
            return None
        for at in run:
            value = (phrase[program[at].name],)
            if program[at].value_inputs not in ((), value):
                return None
            functions[at] = replace(program[at], value_inputs=value)
    return None if lacks_values(functions) else tuple(functions)


def _starts_from_scene(program: Program, run: list[int]) -> bool:
    return any(
        at in program[run[0]].inputs for at, function in enumerate(program) if function.name == "scene"
    )


def _takes_word(function: Function) -> bool:
    return function.name.startswith(("filter_", "relate"))
