"""CLEVR's question files (Johnson et al. 2017), such as `CLEVR_val_questions.json`."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from air_eval.formats.files import PathLike, read_json

ATTRIBUTES = ("color", "material", "shape", "size")
# A question's type is that of its program's last function.
_TYPES = {
    "exist": "exist",
    "count": "count",
    **dict.fromkeys(("equal_integer", "less_than", "greater_than"), "compare integer"),
    **{f"query_{attribute}": "query attribute" for attribute in ATTRIBUTES},
    **{f"equal_{attribute}": "compare attribute" for attribute in ATTRIBUTES},
}


class ClevrQuestion(NamedTuple):
    question_id: str
    """The split and the question's index, as in `val-17`: each split counts from 0."""
    image_id: str
    question: str
    answer: str | None
    type: str | None


class Function(msgspec.Struct, frozen=True, gc=False):
    """One line of a program."""

    function: str | None = None
    type: str | None = None  # its name in the output of CLEVR's generator
    inputs: tuple[int, ...] = ()
    value_inputs: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.function or self.type or ""


class ClevrRecord(msgspec.Struct, gc=False):
    """A question as the file has it. The test split has neither answers nor programs."""

    image_filename: str
    question: str
    question_index: int | None = None
    split: str | None = None
    answer: str | bool | int | None = None
    program: tuple[Function, ...] = ()

    @property
    def type(self) -> str | None:
        name = self.program[-1].name if self.program else None
        return _TYPES.get(name, name) if name else None


class _Info(msgspec.Struct):
    split: str = "clevr"


class _File(msgspec.Struct):
    questions: list[ClevrRecord]
    info: _Info = msgspec.field(default_factory=_Info)


def read_entries(path: PathLike) -> list[ClevrRecord]:
    """A missing `question_index` is the question's position, and a missing `split` is the file's."""
    content = read_json(Path(path), _File, "CLEVR questions")
    for position, entry in enumerate(content.questions):
        entry.split = entry.split or content.info.split
        if entry.question_index is None:
            entry.question_index = position
    return content.questions


def read_clevr(path: PathLike) -> list[ClevrQuestion]:
    return [
        ClevrQuestion(
            f"{entry.split}-{entry.question_index}",
            entry.image_filename.rsplit(".", 1)[0],
            entry.question,
            answer_text(entry.answer),
            entry.type,
        )
        for entry in read_entries(path)
    ]


def answer_text(answer: object) -> str | None:
    """The released files hold text; CLEVR's generator writes booleans and numbers."""
    if isinstance(answer, bool):
        return "yes" if answer else "no"
    return None if answer is None else str(answer)
