"""Every question of a study, with its steps and each source's scores, as the explorer's columns."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from air_eval.analysis.results import Results, StepIndex
from air_eval.analysis.selection import question_means
from air_eval.reporting.explorer import source_meaning
from air_eval.reporting.packing import hundredths, packed_integers, packed_json, packed_labels, packed_scores
from air_eval.reporting.views import step_remark
from air_eval.study.decomposition_files import QUESTIONS, STEPS
from air_eval.study.study import Study
from air_eval.workflow.left_out import left_out_questions
from air_eval.workflow.views import (
    as_text,
    has_own_frames,
    likelihood,
    predictions,
    step_words,
    steps_with_maps,
    verdict,
)

MOST_FRAME_SCORES = 2_000_000
"""Beyond so many, only the questions that have pictures keep their frames' scores."""


def listing(
    study: Study, index: StepIndex, sources: Sequence[Results], pictured: Sequence[int]
) -> dict[str, Any]:
    framed = [source for source in sources if has_own_frames(study, source)]
    total = sum(
        source.attended[index.question].sum() * study.sources[source.name].frames for source in framed
    )
    with_frames = np.full(index.n_questions, total <= MOST_FRAME_SCORES)
    with_frames[list(pictured)] = True
    return {
        "questions": _questions(study),
        "leftOut": packed_json(list(left_out_questions(study).items())),
        "steps": _steps(study, index),
        "sources": [_source(study, index, source, with_frames) for source in sources],
    }


def _questions(study: Study) -> dict[str, Any]:
    texts = study.table(QUESTIONS, ["image_id", "question"]).to_pandas()
    answers = np.fromiter(study.catalog.accepted, object)
    return {
        "ids": packed_json(study.catalog.ids),
        "image": packed_labels(str, texts["image_id"]),
        "text": packed_labels(str, texts["question"].fillna("")),
        "answer": packed_labels(lambda accepted: " / ".join(dict.fromkeys(accepted)), answers),
        "stepCounts": packed_integers(study.plan.step_counts),
        "tags": [{"name": name} | packed_labels(as_text, values) for name, values in study.tags.items()],
    }


def _steps(study: Study, index: StepIndex) -> dict[str, Any]:
    steps = study.table(STEPS, ["words", "attribute", "category", "no_region", "stand_in"]).to_pandas()
    words, attribute, category, no_region = (steps[name].fillna("") for name in steps.columns[:4])
    return {
        "operation": packed_labels(str, index.operation),
        "words": packed_labels(step_words, words, attribute, category),
        "remark": packed_labels(step_remark, no_region, steps["stand_in"]),
        "standIn": packed_integers(steps["stand_in"].to_numpy(bool)),
    }


def _source(study: Study, index: StepIndex, source: Results, with_frames: np.ndarray) -> dict[str, Any]:
    said = predictions(study, source).reindex(pd.RangeIndex(index.n_questions))
    # For people who were chosen by their answer, the outcome says who they are.
    meaning = source_meaning(source) if source.all_were_right is None else ""
    record = {
        "name": source.name,
        "meaning": meaning.removeprefix(f"{source.name} is ").removesuffix("."),
        "marks": source.marks,
        "warnings": source.info.warnings,
        "isStored": source.is_stored,
        "isCrowd": source.info.kind == "human" and source.has_own_answers,
        "hasOneMap": source.baseline != "oracle",
        "attended": packed_integers(source.attended),
        "scores": packed_scores(source.scores["air_e"]),
        "means": packed_scores(question_means(index, source)),
        "right": packed_integers(np.nan_to_num(source.right + 1)),
        "outcome": [
            packed_labels(partial(verdict, source), source.right, said),
            packed_labels(partial(likelihood, source), hundredths(source.performance) / 100),
        ],
    }
    if "own_step" in source.scores:
        record["own"] = _step_maps(study, index, source)
    if has_own_frames(study, source):
        record["frames"] = _frames(study, index, source, with_frames & source.attended)
    return record


def _step_maps(study: Study, index: StepIndex, source: Results) -> dict[str, Any]:
    return {
        "hasMap": packed_integers(steps_with_maps(study, index, source)),
        "scores": packed_scores(source.scores["own_step"]),
        "specificity": packed_scores(source.scores["specificity"]),
        "meanSpecificity": packed_scores(question_means(index, source, "specificity")),
    }


def _frames(study: Study, index: StepIndex, source: Results, chosen: np.ndarray) -> dict[str, Any]:
    """`scores` has a row for each step of the chosen questions, and a column for each frame."""
    count, steps = study.sources[source.name].frames, chosen[index.question]
    table = study.frame_scores(source.name)
    table = table[steps[table["row"]]]
    scores = np.full((steps.sum(), count), np.nan)
    scores[(steps.cumsum() - 1)[table["row"]], table["frame"]] = table["air_e"]
    return {
        "kind": source.info.frame_kind,
        "labels": list(map(source.frame_label, range(count))),
        "questions": packed_integers(np.flatnonzero(chosen)),
        "scores": packed_scores(scores),
    }
