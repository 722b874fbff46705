"""VQA as a dataset, open-ended or multiple choice, with Visual Genome's questions as extra training data."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from air_eval.datasets.vqa import (
    Annotation,
    GenomeQuestion,
    VqaQuestions,
    read_vqa_annotations,
    read_vqa_questions,
)
from air_eval.errors import AirError, log
from air_eval.grading.vqa import consensus_accuracy, normalise_answer
from air_eval.models.data.dataset import DataFiles, Dataset, Images
from air_eval.models.data.records import COLUMNS, columns_with_images
from air_eval.models.data.vocabulary import Vocabulary
from air_eval.models.registry import FORMATS

GENOME = "visual genome"
"""The type of Visual Genome's questions."""


@dataclass(kw_only=True, repr=False)
class Vqa(Dataset):
    format = "vqa"

    people: list[tuple[str, ...]]
    """Each question's ten answers: one for Visual Genome's, none for a test split's."""
    offered: list[tuple[str, ...] | None]

    def answer_counts(self) -> Counter[str]:
        """Visual Genome adds examples of VQA's answers, but no answers of its own."""
        own = Counter(a for a, kind in zip(self.answers, self.types) if a is not None and kind != GENOME)
        return own or super().answer_counts()

    def answer_targets(
        self, rows: np.ndarray, vocabulary: Vocabulary, rng: np.random.Generator
    ) -> np.ndarray:
        """Answer sampling: each time, the answer of a person drawn from those whose answer is known."""
        known = ([a for a in self.people[row] if a in vocabulary.codes] for row in rows)
        return vocabulary.look_up(
            answers[int(draw * len(answers))] if answers else None
            for answers, draw in zip(known, rng.random(len(rows)))
        )

    def choices(self, row: int) -> Sequence[str] | None:
        return self.offered[row]

    def credit(self, predictions: Sequence[str]) -> np.ndarray:
        credit = super().credit(predictions)
        for row, (prediction, people) in enumerate(zip(predictions, self.people)):
            if len(people) > 1:
                credit[row] = consensus_accuracy(prediction, people)
        return credit

    def submission(self, predictions: Sequence[str]) -> Any:
        return [
            {"question_id": int(question_id), "answer": prediction}
            for question_id, prediction, kind in zip(self.question_ids, predictions, self.types)
            if kind != GENOME
        ]


def load_vqa(files: DataFiles) -> Vqa:
    if files.scene_graphs is not None:
        raise AirError("VQA's questions have no programs. Leave out `scene_graphs=`.")
    store = files.store()
    annotations = read_vqa_annotations(files.annotations)
    own: list[tuple] = []
    genome: list[GenomeQuestion] = []
    for path in files.questions:
        content = read_vqa_questions(path)
        if isinstance(content, VqaQuestions):
            own += _records(content, annotations, store, path)
        else:
            genome += content
    if clash := {record[1] for record in own} & {str(qa.image_id) for qa in genome}:
        raise AirError(
            f"{store.path}: image {min(clash)!r} could be COCO's or Visual Genome's. Make the store from"
            " photos that keep their names, such as COCO_train2014_000000000009.jpg and 9.jpg."
        )
    extra = [
        (f"vg-{qa.qa_id}", str(qa.image_id), qa.question, answer, GENOME, (answer,), None)
        for qa in genome
        if len((answer := normalise_answer(qa.answer)).split()) == 1
    ]
    columns, left_out = columns_with_images(
        own + extra, store, files.questions, (*COLUMNS, "people", "offered")
    )
    if wordy := len(genome) - len(extra):
        log.warning(f"{wordy:,} of Visual Genome's questions are left out, as their answer is not one word.")
        left_out["Visual Genome's answer is not one word"] = wordy
    return Vqa(**columns, images=store, left_out=left_out)


def _records(
    content: VqaQuestions, annotations: Mapping[int, Annotation], images: Images, path: object
) -> Iterator[tuple]:
    questions = content.questions
    # One naming for the whole file, so a missing COCO photo never gets Visual Genome's of its number.
    names = [content.image_names(question.image_id) for question in questions]
    image_ids = next(
        (way for way in zip(*names) if any(name in images for name in way)), [n[0] for n in names]
    )
    for question, image_id in zip(questions, image_ids):
        annotation = annotations.get(question.question_id)
        if annotations and (annotation is None or annotation.image_id != question.image_id):
            raise AirError(
                f"{path}: question {question.question_id} on image {question.image_id} is not in the"
                " annotations. Give `annotations=` of the same split and version of VQA."
            )
        answer, people, kind = annotation[1:] if annotation else (None, (), None)
        yield (
            str(question.question_id),
            image_id,
            question.question,
            answer,
            kind,
            people,
            question.multiple_choices,
        )


FORMATS.add_built_in("vqa", load_vqa)
