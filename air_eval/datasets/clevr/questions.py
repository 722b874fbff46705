"""CLEVR's question files (Johnson et al. 2017), such as `CLEVR_val_questions.json`."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from air_eval.formats.files import PathLike, read_json

_ATTRIBUTES = ("color", "material", "shape", "size")
# A question's type is that of its program's last function.
_TYPES = {
    "exist": "exist",
    "count": "count",
    **dict.fromkeys(("equal_integer", "less_than", "greater_than"), "compare integer"),
    **{f"query_{attribute}": "query attribute" for attribute in _ATTRIBUTES},
    **{f"equal_{attribute}": "compare attribute" for attribute in _ATTRIBUTES},
}


class ClevrQuestion(NamedTuple):
    question_id: str
    """The split and the question's index, as in `val-17`: each split counts from 0."""
    image_id: str
    question: str
    answer: str | None
    type: str | None


class _Function(msgspec.Struct, gc=False):
    function: str | None = None
    type: str | None = None  # its name in the output of CLEVR's generator


class _Question(msgspec.Struct, gc=False):
    question_index: int
    image_filename: str
    question: str
    split: str
    answer: str | bool | int | None = None
    program: list[_Function] = []


class _File(msgspec.Struct):
    questions: list[_Question]


def read_clevr(path: PathLike) -> list[ClevrQuestion]:
    """The test split has neither answers nor programs, and so no types."""
    return [
        ClevrQuestion(
            f"{entry.split}-{entry.question_index}",
            entry.image_filename.rsplit(".", 1)[0],
            entry.question,
            _answer(entry.answer),
            _type(entry.program),
        )
        for entry in read_json(Path(path), _File, "CLEVR questions").questions
    ]


def _answer(answer: str | bool | int | None) -> str | None:
    """The released files hold text; CLEVR's generator writes booleans and numbers."""
    if isinstance(answer, bool):
        return "yes" if answer else "no"
    return None if answer is None else str(answer)


def _type(program: list[_Function]) -> str | None:
    name = (program[-1].function or program[-1].type) if program else None
    return _TYPES.get(name, name) if name else None
