"""A SHAPES split as questions, with a step for each part of a query."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from PIL import Image

from air_eval.datasets.searches import search_step
from air_eval.datasets.shapes import world
from air_eval.datasets.shapes.files import example_ids, read_shapes, split_of
from air_eval.errors import AirError
from air_eval.formats.files import PathLike, naming
from air_eval.steps.question import Question, Region, Step

_SIDE = world.GRID * world.CELL


def read(questions: PathLike, save_photo: Callable[[str, Image.Image], None]) -> Iterator[Question]:
    """`questions` names a split. Its scenes are not published, so they are recognised in its pictures."""
    split, name = read_shapes(questions), split_of(questions)
    scenes = world.recognise(split.images)
    for row, question_id in enumerate(example_ids(name.name, len(scenes))):
        query, answer = split.queries[row], "yes" if split.answers[row] else "no"
        with naming(f"{name}, line {row + 1}"):
            cells = world.trace(query, scenes[row : row + 1])
            if cells[-1].any() != split.answers[row]:
                raise AirError(
                    f"the picture does not give {query} the answer {answer}. Fetch the split again."
                )
        save_photo(f"{question_id}.png", Image.fromarray(split.images[row]))
        yield Question(
            question_id,
            f"{question_id}.png",
            _steps(query, cells),
            question=split.questions[row],
            answer=answer,
            width=_SIDE,
            height=_SIDE,
            tags={"type": world.query_type(query), "expected": answer},
        )


def _steps(query: str, cells: list[np.ndarray]) -> list[Step]:
    subject, relations, landmark = world.parse(query)
    *reached, subjects, targets = map(_regions, cells)
    steps = [search_step("find", landmark, reached[0], [], [])]
    for at, relation in enumerate(reversed(relations)):
        steps.append(search_step("relate", relation.replace("_", " "), reached[at + 1], [at], steps))
    steps.append(search_step("find", subject, subjects, [], []))
    words = " ".join((subject, *relations, landmark)).replace("_", " ")
    return [*steps, search_step("is", words, targets, [len(steps) - 2, len(steps) - 1], steps)]


def _regions(cells: np.ndarray) -> list[Region]:
    return list(map(_cell, np.flatnonzero(cells).tolist()))


@cache
def _cell(index: int) -> Region:
    y, x = (world.CELL * place for place in divmod(index, world.GRID))
    return Region((x, y, x + world.CELL, y + world.CELL))
