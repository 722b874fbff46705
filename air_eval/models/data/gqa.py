"""GQA's questions as a dataset."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from air_eval.datasets.gqa.files import read_questions
from air_eval.datasets.gqa.programs import OPERATIONS, GqaQuestion
from air_eval.errors import AirError, log
from air_eval.models.data.dataset import DataFiles, Dataset
from air_eval.models.data.programs import Programs
from air_eval.models.data.records import checked_columns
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
    columns, left_out = checked_columns(records, store, origin)
    dataset = Dataset(**columns, images=store, left_out=left_out)
    if files.scene_graphs is None:
        return dataset
    studies = [
        decompose(None, q, files.scene_graphs, cooccurrence=files.cooccurrence) for q in files.questions
    ]
    return replace(dataset, programs=programs_of(dataset.question_ids, studies))


def programs_of(question_ids: list[str], studies: list[Study]) -> Programs:
    """The studies' steps for these questions. A question that no study has gets an empty program."""
    ids, lengths, operations, counts, boxes = [], [], [], [], []
    for study in studies:
        question = study.steps["question"].to_numpy()
        offsets, regions = offsets_of(study.plan.regions_per_step), study.plan.step_shapes().bounds
        sizes = np.tile(study.catalog.sizes, 2).astype(np.float32)
        ids += study.catalog.ids
        lengths.append(np.bincount(question, minlength=len(sizes)))
        # A study numbers its own operations, and AiR-M's classes are GQA's.
        operations.append(study.steps["operation"].cat.set_categories(OPERATIONS).cat.codes.to_numpy() + 1)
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


FORMATS.add_built_in("gqa", load_gqa)
