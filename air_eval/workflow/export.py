"""`export`: a source's scores, or the study's steps, as a file."""

from pathlib import Path
from typing import Literal

import msgspec
from pandas import DataFrame

from air_eval.errors import AirError, log
from air_eval.formats import files
from air_eval.formats.files import PathLike
from air_eval.reporting.table import warning_about
from air_eval.reporting.text import csv_parts
from air_eval.study.publishing import require_outside
from air_eval.study.records import as_questions
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.checks import checked_info


def export(
    study: StudyLike,
    source: str | None = None,
    out: PathLike | None = None,
    *,
    format: Literal["att-score", "csv", "steps"] | None = None,
    replace: bool = False,
) -> DataFrame:
    """A source's steps with their triplets, scores and performance.

    Args:
        study: A study, or its folder.
        source: The source's name.
        out: A file to write them to.
        format: `csv`, or `att-score` for the AiR script's `{question id: [[operation, depth, "score"]]}`,
            which is the default for `.json`. `steps` takes no source: it writes the study as a steps file,
            and returns its steps.
        replace: Overwrite a different file at `out`.
    """
    if format not in ("att-score", "csv", "steps", None):
        raise AirError(f"{format!r} is not a format. Choose att-score, csv or steps.")
    if (format == "steps") != (source is None):
        raise AirError('Name a source for its scores, or give `format="steps"` and none for the steps file.')
    study = open_study(study)
    if source is None:
        if out is not None:
            _write_steps(study, Path(out), replace)
        return study.steps.copy()
    seen, scores = study.manifest, study.scores(source)
    warnings = checked_info(study, source).warnings
    for text in warnings:
        log.warning(warning_about(source, text))
    described = [
        "question_id",
        "image_id",
        "step",
        "depth",
        "operation",
        "attribute",
        "category",
        "no_region",
    ]
    if study.steps["words"].fillna("").any():
        described.append("words")
    steps = study.steps[described].take(scores["row"]).reset_index(drop=True)
    steps = steps.join(scores[["air_e", *study.source(source).metrics]])
    if (answers := study.answers(source)) is not None:
        for column in ("performance", "correct"):
            steps[column] = scores["question"].map(answers.set_index("question")[column])
    if warnings:
        steps["warnings"] = " ".join(warnings)
    study.require_unchanged(seen, [source])
    if out is not None:
        require_outside(study, Path(out))
        is_script = format == "att-score" or (format is None and Path(out).suffix.lower() == ".json")
        with files.writing_result(Path(out), replace) as temporary, temporary.open("wb") as file:
            file.writelines([_att_score(steps)] if is_script else csv_parts(steps))
    return steps


def _write_steps(study: Study, out: Path, replace: bool) -> None:
    if out.suffix.lower() not in (".jsonl", ".json"):
        raise AirError(f"{out}: a steps file is written as .jsonl or .json. Give such a name.")
    require_outside(study, out)
    start, between, end = (b"[\n", b",\n", b"\n]\n") if out.suffix.lower() == ".json" else (b"", b"\n", b"\n")
    with files.writing_result(out, replace) as temporary, temporary.open("wb") as file:
        for number, question in enumerate(as_questions(study)):
            file.write((between if number else start) + msgspec.json.encode(question))
        file.write(end)


def _att_score(steps: DataFrame) -> bytes:
    questions: dict[str, list[tuple[str, int, str]]] = {}
    columns = (steps[name].tolist() for name in ("question_id", "operation", "depth", "air_e"))
    for question_id, operation, depth, score in zip(*columns):
        questions.setdefault(question_id, []).append((operation, depth, str(round(score, 3))))
    return msgspec.json.encode(questions)
