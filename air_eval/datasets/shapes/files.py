"""SHAPES (Andreas et al. 2016): per split, a NumPy array of images beside three text files."""

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from air_eval.errors import AirError
from air_eval.formats.files import PathLike, read_bytes, reading

IMAGE_SHAPE = (30, 30, 3)
_ENDING = re.compile(r"\.(input\.npy|query|query_str\.txt|output)(\.gz)?$")
_ANSWERS = {"true": True, "false": False}


@dataclass(frozen=True)
class ShapesSplit:
    """One row per question and image."""

    queries: list[str]  # "(is red (above circle))"
    questions: list[str]  # "is a red shape above a circle"
    answers: np.ndarray  # bool
    images: np.ndarray  # (N, 30, 30, 3) uint8, RGB


def symbols(query: str) -> tuple[str, ...]:
    """A query without its brackets. The number of symbols is the "query length" of published tables."""
    return tuple(query.replace("(", " ").replace(")", " ").split())


def split_of(path: PathLike) -> Path:
    """The common start of a split's files: `shapes/val` for itself and for `shapes/val.query.gz`."""
    return Path(_ENDING.sub("", str(path)))


def example_ids(split_name: str, count: int) -> list[str]:
    """What studies and models call a split's questions, and their pictures too."""
    return [f"{split_name}-{row}" for row in range(count)]


def read_shapes(split: PathLike) -> ShapesSplit:
    """Read a split, named by any of its files or by their common start."""
    queries, questions, answers = read_shapes_labels(split)
    path = _file(split, "input.npy")
    with reading(path, "SHAPES images"):
        images = np.lib.format.read_array(io.BytesIO(read_bytes(path)), allow_pickle=False)
    if images.shape != (len(queries), *IMAGE_SHAPE) or images.dtype != np.uint8:
        raise AirError(
            f"{path}: expected uint8 images of shape {(len(queries), *IMAGE_SHAPE)}, one per question, "
            f"but found {images.dtype} {images.shape}. Fetch the split again."
        )
    return ShapesSplit(queries, questions, answers, np.ascontiguousarray(images[..., ::-1]))  # stored as BGR


def read_shapes_labels(split: PathLike) -> tuple[list[str], list[str], np.ndarray]:
    """A split's queries, questions and answers. Its images need not be there."""
    queries, questions, outputs = (_lines(_file(split, end)) for end in ("query", "query_str.txt", "output"))
    if not len(queries) == len(questions) == len(outputs):
        raise AirError(
            f"{split}: {len(queries):,} queries, {len(questions):,} questions and {len(outputs):,} answers "
            "do not line up. Fetch the split again."
        )
    for number, output in enumerate(outputs, 1):
        if output.lower() not in _ANSWERS:
            raise AirError(
                f"{_file(split, 'output')}, line {number}: expected true or false, not {output!r}."
            )
    return queries, questions, np.array([_ANSWERS[output.lower()] for output in outputs])


def _file(split: PathLike, ending: str) -> Path:
    split = split_of(split)
    for path in (Path(f"{split}.{ending}"), Path(f"{split}.{ending}.gz")):
        if path.is_file():
            return path
    raise AirError(
        f"{split}.{ending}: no such file. Name a SHAPES split as in DIR/shapes_dataset/val; "
        "`air_eval.fetch_shapes()` downloads them."
    )


def _lines(path: Path) -> list[str]:
    with reading(path, "UTF-8 text"):
        lines = [line.strip() for line in read_bytes(path).decode("utf-8-sig").rstrip().splitlines()]
    if not lines:
        raise AirError(f"{path}: the file is empty. Fetch the split again.")
    if "" in lines:
        raise AirError(f"{path}, line {lines.index('') + 1}: the line is empty. Each image needs one line.")
    return lines
