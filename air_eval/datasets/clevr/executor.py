"""Running a CLEVR program on a scene."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from air_eval.datasets.clevr.questions import ATTRIBUTES, Function
from air_eval.datasets.clevr.scenes import ClevrScene
from air_eval.errors import AirError

Output = list[int] | int | bool | str
"""A set of objects, one object or a count, a truth, or an attribute's value."""


class Misfit(AirError):
    """A sound program that was not written for this scene."""


def execute(program: Sequence[Function], scene: ClevrScene) -> list[Output]:
    """The output of each function. The last is the answer."""
    outputs: list[Output] = []
    for at, function in enumerate(program):
        if function.name not in _FUNCTIONS:
            raise AirError(f"{function.name!r} is not one of CLEVR's functions.")
        takes, _, run = _FUNCTIONS[function.name]
        given = [_FUNCTIONS[program[i].name][1] if 0 <= i < at else "nothing" for i in function.inputs]
        if (given := given + ["word"] * len(function.value_inputs)) != takes:
            raise AirError(f"function {at}, {function.name}, takes {takes} but is given {given}.")
        outputs.append(run(scene, *[outputs[i] for i in function.inputs], *function.value_inputs))
    return outputs


def _unique(scene: ClevrScene, objects: list[int]) -> int:
    if len(objects) != 1:
        raise Misfit(f"it speaks of one object where the scene has {len(objects)}")
    return objects[0]


def _relate(scene: ClevrScene, one: int, relation: str) -> list[int]:
    related, count = scene.relationships.get(relation, []), len(scene.objects)
    if len(related) != count or not all(0 <= other < count for other in related[one]):
        raise Misfit(f"the scene does not say which of its objects are {relation!r}")
    return sorted(related[one])


def _query(attribute: str, scene: ClevrScene, one: int) -> str:
    return getattr(scene.objects[one], attribute)


def _filter(attribute: str, scene: ClevrScene, objects: list[int], value: str) -> list[int]:
    return [one for one in objects if getattr(scene.objects[one], attribute) == value]


def _same(attribute: str, scene: ClevrScene, one: int) -> list[int]:
    others = [other for other in range(len(scene.objects)) if other != one]
    return _filter(attribute, scene, others, _query(attribute, scene, one))


def _comparing(compare: Callable[[Any, Any], bool]) -> Callable[[ClevrScene, Any, Any], bool]:
    return lambda scene, a, b: compare(a, b)


# What each takes, what it gives, and how.
_FUNCTIONS: dict[str, tuple[list[str], str, Callable[..., Output]]] = {
    "scene": ([], "set", lambda scene: list(range(len(scene.objects)))),
    "unique": (["set"], "object", _unique),
    "relate": (["object", "word"], "set", _relate),
    "union": (["set", "set"], "set", lambda scene, a, b: sorted({*a, *b})),
    "intersect": (["set", "set"], "set", lambda scene, a, b: sorted({*a} & {*b})),
    "count": (["set"], "number", lambda scene, objects: len(objects)),
    "exist": (["set"], "truth", lambda scene, objects: bool(objects)),
    "equal_integer": (["number", "number"], "truth", _comparing(operator.eq)),
    "less_than": (["number", "number"], "truth", _comparing(operator.lt)),
    "greater_than": (["number", "number"], "truth", _comparing(operator.gt)),
    **{f"filter_{name}": (["set", "word"], "set", partial(_filter, name)) for name in ATTRIBUTES},
    **{f"same_{name}": (["object"], "set", partial(_same, name)) for name in ATTRIBUTES},
    **{f"query_{name}": (["object"], name, partial(_query, name)) for name in ATTRIBUTES},
    **{f"equal_{name}": ([name, name], "truth", _comparing(operator.eq)) for name in ATTRIBUTES},
}
