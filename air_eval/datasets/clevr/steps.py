"""CLEVR's questions, with a step for each function of their programs."""

from collections.abc import Iterator, Sequence
from functools import cache

from air_eval.datasets.clevr.executor import Misfit, Output, execute
from air_eval.datasets.clevr.questions import ATTRIBUTES, Function, answer_text, read_entries
from air_eval.datasets.clevr.scenes import HEIGHT, WIDTH, boxes, read_scenes
from air_eval.datasets.clevr.wording import lacks_values, restored
from air_eval.datasets.registry import LeftOut
from air_eval.datasets.searches import search_step
from air_eval.errors import AirError, log
from air_eval.formats.files import PathLike, naming
from air_eval.steps.question import Question, Region, Step

_COMPARISONS = ("equal", "less", "greater")


def read(questions: PathLike, scene_graphs: PathLike) -> Iterator[Question | LeftOut]:
    """`scene_graphs` is the split's file of scenes."""
    entries = read_entries(questions)
    if not any(entry.program for entry in entries):
        raise AirError(f"{questions}: has no programs, so no steps. CLEVR gives them for train and val only.")
    scenes = read_scenes(scene_graphs)
    mend = "Give `scene_graphs=` of the same split and release."
    if scenes.keys().isdisjoint(entry.image_filename for entry in entries):
        raise AirError(
            f"{scene_graphs}: has no scene of these questions, as {entries[0].image_filename}. {mend}"
        )

    @cache
    def regions(image: str) -> list[Region]:
        with naming(scene_graphs):
            return [Region(tuple(box)) for box in boxes(scenes[image]).tolist()]

    mended = 0
    for entry in entries:
        if not entry.program or entry.image_filename not in scenes:
            yield LeftOut("no scene" if entry.program else "no program", entry.question_index)
            continue
        if lacks_values(entry.program):
            if not (program := restored(entry.program, entry.question)):
                yield LeftOut("a function without its value", entry.question_index)
                continue
            entry.program, mended = program, mended + 1
        try:
            outputs = execute(entry.program, scenes[entry.image_filename])
            answer, stated = answer_text(outputs[-1]), answer_text(entry.answer)
            if stated is not None and stated.lower() != answer:
                raise Misfit(f"its answer is {stated!r}, but the scene gives {answer!r}")
        except Misfit as error:
            raise AirError(
                f"{scene_graphs}: does not fit question {entry.question_index}: {error}.\n{mend}"
            ) from error
        except AirError as error:
            raise AirError(f"{questions}, question {entry.question_index}: {error}") from error
        yield Question(
            str(entry.question_index),
            entry.image_filename,
            _steps(entry.program, outputs, regions(entry.image_filename)),
            question=entry.question,
            answer=answer,
            width=WIDTH,
            height=HEIGHT,
            tags={"type": entry.type or "", "structure": _structure(entry.program)},
        )
    if mended:
        log.warning(f"{questions}: {mended:,} programs lack a filter's value. The question's words gave it.")


def _steps(program: Sequence[Function], outputs: list[Output], regions: list[Region]) -> list[Step]:
    steps: list[Step] = []
    behind: list[list[int]] = []  # For each function, its own step, or else those of its inputs.
    for function, output in zip(program, outputs):
        after = [step for i in function.inputs for step in behind[i]]
        if function.name in ("scene", "unique"):
            behind.append(after)
            continue
        operation, _, attribute = function.name.partition("_")
        words = " ".join(function.value_inputs) or function.name.replace("_", " ")
        if isinstance(output, list):
            step = search_step(operation, words, [regions[one] for one in output], after, steps)
            if not output and not after:
                step = Step(operation, words, regions, stand_in=True)
        else:
            # With no step before it, it is about the whole scene: "How many things are there?"
            step = Step(
                "compare" if operation in _COMPARISONS else operation, words, [] if after else regions, after
            )
        step.attribute = attribute if attribute in ATTRIBUTES else ""
        behind.append([len(steps)])
        steps.append(step)
    return steps


def _structure(program: Sequence[Function]) -> str:
    """In a tree, two lines of reasoning meet."""
    return "tree" if any(len(function.inputs) > 1 for function in program) else "chain"
