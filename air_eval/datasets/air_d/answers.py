"""AiR-D's `consolidated_answers.json`: what each person answered, and each question's accuracy."""

from pathlib import Path
from typing import Any

from air_eval.formats.cells import as_key, is_null
from air_eval.formats.files import archive_of, zip_members
from air_eval.gaze.responses import Responses, judge_people
from air_eval.grading.answers import read_answers
from air_eval.steps.ids import Catalog

CONSOLIDATED = "consolidated_answers.json"
FIXATIONS_FOLDER = "air-fixations"


def find_responses(path: Path) -> Path | None:
    """The `consolidated_answers.json` in, beside or above a folder or zip of AiR-D."""
    path = (archive_of(path) or path).resolve()
    if path.suffix.lower() == ".zip" and (member := _member(path)):
        return member
    for folder in (path, path.parent):
        for name in (CONSOLIDATED, f"{FIXATIONS_FOLDER}/{CONSOLIDATED}"):
            if (folder / name).is_file():
                return folder / name
        if (archive := folder / f"{FIXATIONS_FOLDER}.zip").is_file():
            return _member(archive)
    return None


def _member(archive: Path) -> Path | None:
    return next((member for member in zip_members(archive) if member.name == CONSOLIDATED), None)


def read_consolidated(content: Any, catalog: Catalog, origin: str) -> Responses:
    accuracy = read_answers(content, catalog, origin)
    given = [
        (catalog.rows[question_id], as_key(subject), str(said))
        for subject, answers in content.items()
        if subject not in ("accuracy", "question", "answer") and isinstance(answers, dict)
        for question_id, said in answers.items()
        if question_id in catalog.rows and not is_null(said)
    ]
    codes = [code for code, _, _ in given]
    stated = [content.get("answer", {}).get(catalog.ids[code]) for code in codes]
    flags = judge_people([said for _, _, said in given], codes, catalog, stated)
    correct = {(code, subject): flag for (code, subject, _), flag in zip(given, flags)}
    return Responses(correct, accuracy, origin)
