"""GQA's questions as a dataset, from their files or from a study."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from air_eval.datasets.gqa.files import read_questions
from air_eval.datasets.gqa.programs import GqaQuestion
from air_eval.errors import AirError, log
from air_eval.models.data.dataset import DataFiles, Dataset, Images
from air_eval.models.data.programs import Programs
from air_eval.models.data.records import columns_with_images
from air_eval.models.registry import FORMATS
from air_eval.ragged import offsets_of
from air_eval.study.study import Study
from air_eval.workflow.decompose import decompose


def load_gqa(files: DataFiles) -> Dataset:
    if files.annotations:
        raise AirError(
            "GQA's answers are in its question files. Leave out `annotations=`, or give `dataset=`."
        )
    store = files.store()
    origin = ", ".join("the questions" if isinstance(q, Mapping) else str(q) for q in files.questions)
    records = (
        (question_id, q.image_id, q.question, q.answer, _type(q))
        for source in files.questions
        for chunk in read_questions(source)
        for question_id, q in chunk.items()
    )
    dataset = _dataset(records, store, origin)
    if files.scene_graphs is None:
        return dataset
    studies = [
        decompose(None, q, files.scene_graphs, cooccurrence=files.cooccurrence) for q in files.questions
    ]
    return replace(dataset, programs=programs_of(dataset.question_ids, studies))


def study_dataset(study: Study, images: Images, question_ids: Sequence[str] | None = None) -> Dataset:
    """A study's questions, or those of them in `question_ids`."""
    questions = study.questions
    if question_ids is not None:
        questions = questions[questions["question_id"].isin(question_ids)]
    columns = (
        questions[name].astype(object).fillna("") for name in ("image_id", "question", "answer", "type")
    )
    return _dataset(zip(questions["question_id"], *columns), images, study.path or "the study")


def programs_of(question_ids: list[str], studies: list[Study]) -> Programs:
    """The studies' steps for these questions. A question that no study has gets an empty program."""
    ids, lengths, operations, counts, boxes = [], [], [], [], []
    for study in studies:
        question = study.steps["question"].to_numpy()
        offsets, regions = offsets_of(study.plan.regions_per_step), study.plan.step_shapes().bounds
        sizes = np.tile(study.catalog.sizes, 2).astype(np.float32)
        ids += study.catalog.ids
        lengths.append(np.bincount(question, minlength=len(sizes)))
        operations.append(study.steps["operation"].cat.codes.to_numpy() + 1)
        counts.append(np.diff(offsets))
        boxes.append(regions.astype(np.float32) / sizes[np.repeat(question, counts[-1])])
    found = pd.Index(ids).get_indexer(question_ids)
    if missing := int((found < 0).sum()):
        log.warning(
            f"{missing:,} questions have no steps or no scene graph. They train on their answers alone."
        )
    return Programs(
        program_of=np.where(found < 0, len(ids), found),
        step_offsets=offsets_of(np.concatenate([*lengths, [0]])),
        operations=np.concatenate(operations),
        box_offsets=offsets_of(np.concatenate(counts)),
        boxes=np.concatenate(boxes),
    )


def _type(question: GqaQuestion) -> str | None:
    return question.types.structural if question.types else None


def _dataset(records: Iterable[tuple], images: Images, origin: object) -> Dataset:
    """From records of `COLUMNS`, in which an empty text stands for none."""
    rows = [
        (own, image, text or "", answer or None, kind or None) for own, image, text, answer, kind in records
    ]
    columns, left_out = columns_with_images(rows, images, [origin])
    if wordless := columns["questions"].count(""):
        log.warning(f"{origin}: {wordless:,} questions have no text, so a model can only guess at them.")
    return Dataset(**columns, images=images, left_out=left_out)


FORMATS.add_built_in("gqa", load_gqa)
