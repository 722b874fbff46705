"""Short ways to write steps and their expected words."""

import re
from itertools import islice

from air_eval.datasets.gqa.programs import OPERATIONS, GqaQuestion, Instruction, Programs
from air_eval.text.alignment import StepName
from air_eval.text.words import word_spans

_MARK = re.compile(r"\[(\d+)\]")


def unmarked(marked, steps):
    """The text, and the rows of each step, of a text in which `word[01]` belongs to steps 0 and 1."""
    text, rows = _MARK.sub("", marked), [[] for _ in range(steps)]
    ends = word_spans(text)[:, 1].tolist()
    for mark in _MARK.finditer(marked):
        for step in mark[1]:
            rows[int(step)].append(ends.index(len(_MARK.sub("", marked[: mark.start()]))))
    return text, rows


def gqa_steps(lines):
    """Of `operation:argument; ...`. Each follows the one before, but for a select, or `<0,1` after it."""
    program = []
    for number, line in enumerate(lines.split("; ")):
        operation, argument, inputs = re.fullmatch(r"(.*?):([^<]*)<?(.*)", line).groups()
        after = tuple(map(int, inputs.split(","))) if inputs else (number - 1,) * (operation != "select")
        program.append(Instruction(operation, argument, after))
    return names_of(GqaQuestion("image", semantic=tuple(program)))


def names_of(question):
    """As in a scene whose objects have the question's own names."""
    steps = Programs.of({"id": question})
    links = iter(steps.after.tolist())
    after = [tuple(islice(links, count)) for count in steps.after_counts.tolist()]
    operations, names = [OPERATIONS[code] for code in steps.operations], [n.strip("_") for n in steps.names]
    return list(map(StepName, operations, steps.words, steps.attributes, names, after))
