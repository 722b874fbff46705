"""VQA's question and annotation files (v1 and v2), and Visual Genome's `question_answers.json`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from air_eval.errors import AirError
from air_eval.formats.files import PathLike, read_json, zip_members


class VqaQuestion(msgspec.Struct, gc=False):
    question_id: int
    image_id: int
    question: str
    multiple_choices: tuple[str, ...] | None = None


class VqaQuestions(msgspec.Struct):
    questions: list[VqaQuestion]
    data_type: str = "mscoco"
    data_subtype: str = ""

    def image_names(self, image_id: int) -> tuple[str, ...]:
        """The ids that an image may go by: its file's stem of 2014, that of 2017, and the bare number."""
        collection = "COCO" if self.data_type == "mscoco" else self.data_type
        split = self.data_subtype.replace("-dev", "")
        return f"{collection}_{split}_{image_id:012}", f"{image_id:012}", str(image_id)


class GenomeQuestion(msgspec.Struct, gc=False):
    qa_id: int
    image_id: int
    question: str
    answer: str


class Annotation(NamedTuple):
    image_id: int
    answer: str
    """The commonest of `answers`."""
    answers: tuple[str, ...]
    answer_type: str


class _GenomeImage(msgspec.Struct):
    qas: list[GenomeQuestion]


class _Answer(msgspec.Struct, gc=False):
    answer: str


class _Annotation(msgspec.Struct, gc=False):
    question_id: int
    image_id: int
    multiple_choice_answer: str
    answers: list[_Answer]
    answer_type: str


class _Annotations(msgspec.Struct):
    annotations: list[_Annotation]


def read_vqa_questions(path: PathLike) -> VqaQuestions | list[GenomeQuestion]:
    """A file of open-ended or multiple-choice questions, or Visual Genome's, told apart by their form."""
    kind = "VQA's or Visual Genome's questions"
    content = read_json(_inside(Path(path)), VqaQuestions | list[_GenomeImage], kind)
    return content if isinstance(content, VqaQuestions) else [qa for image in content for qa in image.qas]


def read_vqa_annotations(paths: Iterable[PathLike]) -> dict[int, Annotation]:
    """Each question's ten answers, by its id."""
    annotations: dict[int, Annotation] = {}
    for path in paths:
        for entry in read_json(_inside(Path(path)), _Annotations, "VQA annotations").annotations:
            if entry.question_id in annotations:
                raise AirError(
                    f"{path}: question {entry.question_id} is annotated twice. Give each file once."
                )
            if not entry.answers:
                raise AirError(f"{path}: question {entry.question_id} has no answers. Fetch the file again.")
            answers = tuple(sys.intern(answer.answer) for answer in entry.answers)
            annotations[entry.question_id] = Annotation(
                entry.image_id, entry.multiple_choice_answer, answers, sys.intern(entry.answer_type)
            )
    return annotations


def _inside(path: Path) -> Path:
    """The files are published as zips. Those of VQA v1 hold both tasks, so the user must choose."""
    if path.suffix.lower() != ".zip":
        return path
    members = zip_members(path)
    if len(members) != 1:
        example = f", as in {members[-1]}" if members else ""
        raise AirError(f"{path}: holds {len(members)} files. Name one of them{example}.")
    return members[0]
