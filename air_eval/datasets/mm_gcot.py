"""MM-GCoT (Wu et al. 2025): questions with a chain of thought whose lines hold boxes."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from air_eval.datasets.records import filed_under, read_records, record_files
from air_eval.datasets.registry import LeftOut
from air_eval.errors import AirError
from air_eval.formats.files import PathLike, naming, reading
from air_eval.formats.photos import Photos
from air_eval.steps.question import Question, Region, Step

_BOX = re.compile(r"\[[^\[\]]*\d[^\[\]]*\]")
_NUMBERING = re.compile(r"^\s*Step \d+:")
_PLACE = re.compile(rf"(\s+(is|are))?(\s+located)?(\s+at)?\s*{_BOX.pattern}")
_TYPE = re.compile("attributes|judge|objects")
_MOST = 1.5
"""A box may reach a little past the photo's edge. Beyond this, it is in pixels or thousandths."""


class _Record(msgspec.Struct):
    img: str
    question: str
    cot: str
    answer: str | None = None
    qualified: bool | None = None


def read(questions: PathLike, photos: Photos) -> Iterator[Question | LeftOut]:
    """`questions` is a file or a folder of files. Boxes are shares of the photo, so its size is needed."""
    for path, start in record_files(Path(questions)).items():
        tags = {"type": kind[0]} if (kind := _TYPE.search(path.name)) else {}
        for position, record in enumerate(read_records(path, _Record, "MM-GCoT's questions")):
            name, photo = next(filed_under(record.img, photos), ("", None))
            if photo is None:
                yield LeftOut("no photo", f"{start}{position}")
                continue
            width, height = photos.size(photo)
            with naming(f"{path}, record {position + 1}"):
                steps = _steps(record.cot, width, height)
            qualified = {} if record.qualified is None else {"qualified": "yes" if record.qualified else "no"}
            yield Question(
                f"{start}{position}",
                name,
                steps,
                question=record.question,
                answer=record.answer,
                width=width,
                height=height,
                tags=tags | qualified,
                image_id=photo.stem,
            )


def _steps(chain: str, width: int, height: int) -> list[Step]:
    """A line without a box draws a conclusion from the one before it, and takes that one's score."""
    steps: list[Step] = []
    for line in filter(str.strip, chain.splitlines()):
        regions = [_region(box, width, height) for box in _BOX.findall(line)]
        words = _PLACE.sub("", _NUMBERING.sub("", line)).strip().removesuffix(".")
        after = [len(steps) - 1] if steps else []
        no_region = None if regions or after else "its line has no box"
        steps.append(Step("locate" if regions else "infer", words, regions, after, no_region=no_region))
    return steps


def _region(text: str, width: int, height: int) -> Region:
    with reading(text, "a box"):
        x, y, w, h = map(float, text[1:-1].split(","))
    if max(x, y, w, h) > _MOST:
        raise AirError(f"the box {text} is not x, y, width and height in 0–1. Is it the right file?")
    return Region((x * width, y * height, (x + w) * width, (y + h) * height))
