"""Visual CoT (Shao et al. 2024): questions with the box that holds their evidence, and its RefCOCO files."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import msgspec

from air_eval.datasets.records import filed_under, read_records, record_files
from air_eval.datasets.registry import LeftOut
from air_eval.errors import AirError
from air_eval.formats.files import PathLike, read_json, reading, stem
from air_eval.formats.photos import Photos, without_ending
from air_eval.steps.question import EVIDENCE, Question, Region, Step

Box = tuple[float, float, float, float]

_KIND = "Visual CoT's records"
_ANSWERS = "_answers"
_REQUEST = re.compile(r"\s*Please (think step by step and )?provide the bounding box coordinate.*", re.DOTALL)
_PHOTO_FOLDERS = {"textcap": "textvqa"}


class _Turn(msgspec.Struct):
    value: str


class _Record(msgspec.Struct):
    """The fields of all three forms."""

    question_id: int | str | None = None
    width: int | None = None
    height: int | None = None
    dataset: str | None = None
    # benchmark_det/ and RefCOCO
    img_path: str | None = None
    expression: str | None = None
    bbox: Box | None = None
    sent_id: int | str | None = None
    dataset_name: str | None = None
    # viscot_dataset/
    image: str | list[str] | None = None
    question: str | None = None
    answer: str | int | float | None = None
    bboxs: list[Box] | None = None
    # benchmark/, whose `image` is the photo's path, and that path again with `###` and the box
    conversations: list[_Turn] = []


def read(questions: PathLike, photos: Photos | None = None) -> Iterator[Question | LeftOut]:
    """`questions` is a file, a folder of files, or the published `viscot_benchmark`."""
    path = Path(questions)
    if (path / "benchmark_det").is_dir():
        path /= "benchmark_det"
    found = [q for file, start in record_files(path, but=_ANSWERS).items() for q in _read_file(file, start)]
    names = Counter(
        PurePosixPath(image).stem for image in {q.image for q in found if isinstance(q, Question)}
    )
    for question in found:
        if isinstance(question, Question):
            name = PurePosixPath(question.image).stem
            question.image_id = name if names[name] == 1 else without_ending(question.image)
            if photos:
                question.image = _photo_name(question, photos)
        yield question


def _read_file(path: Path, start: str) -> Iterator[Question | LeftOut]:
    records = _plain_records(path)
    answers = _answers_beside(path, records)
    is_mixed = len({record.dataset for record in records}) > 1  # Each source counts from 0.
    for record in records:
        boxes = record.bboxs or []
        question_id = f"{start}{f'{record.dataset}-' if is_mixed else ''}{record.question_id}"
        if not boxes:
            yield LeftOut("no evidence box", question_id)
        elif any(x1 < x0 or y1 < y0 for x0, y0, x1, y1 in boxes):
            # Eight of the published DocVQA records.
            yield LeftOut("an evidence box that is inside out", question_id)
        else:
            answer = answers.get(str(record.question_id), record.answer)
            words = "" if record.sent_id is None else record.question or ""
            yield Question(
                question_id,
                record.img_path or "",
                [Step(EVIDENCE, words, [Region(box) for box in boxes])],
                question=record.question,
                answer=answer if answer is None or isinstance(answer, list) else str(answer),
                width=record.width,
                height=record.height,
                tags={"type": record.dataset or stem(path)},
            )


def _plain_records(path: Path) -> list[_Record]:
    """Records of any form, with `question_id`, `img_path`, `question` and `bboxs` filled in."""
    records = read_records(path, _Record, _KIND)
    for position, record in enumerate(records):
        if record.img_path and record.bbox:
            record.question, record.bboxs = record.expression, [record.bbox]
            record.dataset = record.dataset_name.rpartition("/")[2] if record.dataset_name else record.dataset
        elif isinstance(record.image, str) and record.bboxs is not None:
            folder = f"cot/{_PHOTO_FOLDERS.get(record.dataset, record.dataset)}/" if record.dataset else ""
            record.img_path = folder + record.image
        elif record.conversations:
            if isinstance(record.image, list) and record.image and "###" in record.image[-1]:
                with reading(f"{path}, record {position + 1}", "a photo and its box"):
                    record.bboxs = [msgspec.json.decode(record.image[-1].partition("###")[2], type=Box)]
                record.img_path = record.image[-1].partition("###")[0]
            record.question = _REQUEST.sub("", record.conversations[0].value.replace("<image>", "")).strip()
            record.answer = record.conversations[-1].value
        else:
            raise AirError(
                f"{path}, record {position + 1}: is not one of {_KIND}, which have `img_path` and `bbox`, "
                "`image` and `bboxs`, or `conversations`. Is it the right file?"
            )
        if record.question_id is None:
            record.question_id = position if record.sent_id is None else record.sent_id
    return records


def _answers_beside(path: Path, records: list[_Record]) -> dict[str, str | list[str] | int | float | None]:
    """The benchmark keeps exact boxes and sizes in one folder, and answers in another."""
    own = path.with_name(f"{stem(path)}{_ANSWERS}.json")
    if own.is_file():
        return read_json(own, dict[str, str | list[str] | int | float | None], "answers by question id")
    twin = path.absolute().parent.parent / "benchmark" / f"{stem(path)}.json"
    if not twin.is_file() or any(record.expression is None for record in records):
        return {}
    twins = {str(record.question_id): record for record in _plain_records(twin)}
    for record in records:
        other = twins.get(str(record.question_id))
        if other and (other.question or "").split() != (record.question or "").split():
            raise AirError(
                f"{path}: question {record.question_id} is another one in {twin}, which holds the answers. "
                "Take both files from the same release."
            )
    return {key: record.answer for key, record in twins.items()}


def _photo_name(question: Question, photos: Photos) -> str:
    """Two sources may each have a `123.jpg`, so a name without its folder needs the stated size too."""
    for tail, path in filed_under(question.image, photos):
        if "/" in tail or question.width is None or photos.size(path) == (question.width, question.height):
            return tail
    return question.image
