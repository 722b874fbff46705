"""Picking the reader for raw gaze, and joining what it reads to people's answers."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from air_eval.datasets.air_d import fixations as air_d
from air_eval.datasets.air_d.answers import FIXATIONS_FOLDER, find_responses, read_consolidated
from air_eval.errors import AirError
from air_eval.formats.files import PathLike, list_folder, reading, suffix
from air_eval.formats.tables import load_json
from air_eval.gaze import scanpaths, table
from air_eval.gaze.layout import TableLayout
from air_eval.gaze.recording import Recording, concatenate, tidy
from air_eval.gaze.responses import Responses, read_responses, share_correct
from air_eval.gaze.subjects import compare_subjects, require_one_spelling
from air_eval.grading.answers import is_consolidated
from air_eval.grading.performance import Answers
from air_eval.steps.ids import UNKNOWN, Catalog, few

READERS = (air_d, scanpaths)
"""The formats that describe themselves, each with `recognises` and `read`. All else is a table."""

_SUFFIXES = (".csv", ".tsv", ".txt", ".xls", ".parquet", ".json")


def looks_like_gaze(path: PathLike) -> bool:
    """Whether a path is AiR-D's fixations or scanpath JSON, which need no options."""
    return any(reader.recognises(Path(path)) for reader in READERS)


def describe(source: Any) -> str:
    paths = _paths(source)
    return "fixations" if paths is None else ", ".join(map(str, paths[:3])) + ", …" * (len(paths) > 3)


def read_gaze(
    source: Any,
    catalog: Catalog,
    *,
    answers: Any = None,
    layout: TableLayout | None = None,
    until: float | None = None,
) -> tuple[Recording, Answers | None]:
    """The usable fixations of paths, scanpath records or a DataFrame, and each question's accuracy."""
    origin, paths = describe(source), _paths(source)
    listed = table.read_trial_list(layout) if layout else None
    others = [*(_paths(answers) or ()), *(_paths(layout and layout.trials) or ())]
    parts = []
    for item in [source] if paths is None else [file for path in paths for file in _files(path, others)]:
        reader = next((reader for reader in READERS if reader.recognises(item)), None)
        if reader is None:
            parts.append(table.read(item, catalog, layout or TableLayout(), listed))
            continue
        if layout is not None:
            raise AirError(
                f"{describe(item)}: is not a table, so "
                "what describes one, such as `TableLayout(placement=)`, does not apply."
            )
        parts.append(reader.read(item, catalog))
        if reader is air_d and answers is None:
            answers = find_responses(item)
    recording = concatenate(parts)
    if listed is not None:
        recording = concatenate([recording, table.unrecorded_trials(listed, recording, catalog)])
    require_one_spelling(recording.subjects, origin)
    recording = tidy(recording, catalog, origin, until)
    if answers is None:
        return recording, share_correct(recording.questions, recording.correct, catalog)
    content, answers_origin = load_json(answers, "answers")
    responses = (read_consolidated if is_consolidated(content) else read_responses)(
        content, catalog, answers_origin
    )
    return _answered(recording, responses, origin), responses.accuracy


def _paths(source: Any) -> list[Path] | None:
    items = source if isinstance(source, list | tuple) and source else [source]
    return list(map(Path, items)) if all(isinstance(item, str | os.PathLike) for item in items) else None


def _files(path: Path, others: list[Path]) -> list[Path]:
    """A folder stands for its tables, but for those given as trials or answers."""
    if not path.is_dir() or air_d.recognises(path):
        return [path]
    if air_d.recognises(path / FIXATIONS_FOLDER):
        return [path / FIXATIONS_FOLDER]
    skipped = {other.resolve() for other in others}
    with reading(path, "a folder"):
        files = [path / name for name in list_folder(path) if suffix(Path(name)) in _SUFFIXES]
    files = [file for file in files if file.resolve() not in skipped]
    if not files:
        raise AirError(f"{path}: holds no fix/<question id>/<subject>.mat, scanpath JSON or fixation table.")
    return files


def _answered(recording: Recording, responses: Responses, origin: str) -> Recording:
    keys = zip(recording.questions.tolist(), recording.subjects)
    correct = np.array([responses.correct.get(key, np.nan) for key in keys])
    answering = sorted({subject for _, subject in responses.correct})
    viewers = [s for s, code in zip(recording.subjects, recording.questions.tolist()) if code != UNKNOWN]
    compare_subjects(viewers, answering, responses.origin)
    if responses.correct and np.isnan(correct).all():
        raise AirError(
            f"{origin}: none of its trials has an answer. Its subjects are "
            f"{few(sorted(set(recording.subjects)))}; those of the answers are {few(answering)}."
        )
    return replace(recording, correct=correct)
