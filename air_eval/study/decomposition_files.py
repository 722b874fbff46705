"""The files that hold a decomposition, written a chunk of questions at a time."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from air_eval.columns import as_table, labels, lists, texts, to_arrow, to_numpy
from air_eval.datasets.gqa.programs import OPERATIONS, Question
from air_eval.datasets.gqa.regions import Grounded
from air_eval.datasets.gqa.scenes import Scenes
from air_eval.errors import AirError
from air_eval.ragged import owners_of, ranges, reduce_rows
from air_eval.steps.plan import LEVELS, Plan
from air_eval.study.manifest import OperationCounts, Summary

QUESTIONS, STEPS, IMAGES, PLAN = FILES = "questions.parquet", "steps.parquet", "images.parquet", "plan.arrow"


@dataclass(frozen=True)
class Chunk:
    """Some questions, decomposed and ready to be written."""

    tables: dict[str, pa.Table]
    left_out: Counter[str]
    gaps: Counter[str | None]
    operations: np.ndarray
    """(3, operations) steps: all, with stand-ins, with no region."""
    id_hashes: np.ndarray
    contents: dict[str, bytes]
    """What scores depend on, column by column."""


def tabulate(
    questions: Mapping[str, Question],
    programs: Sequence[Sequence[Grounded]],
    scenes: Scenes,
    left_out: Counter[str],
) -> Chunk:
    records, plan = questions.values(), Plan.build(programs, scenes.boxes)
    images = np.array([scenes.by_image[question.image_id].number for question in records], np.int32)
    sizes, answers = scenes.sizes[images], [question.answer for question in records]
    described = {
        "question_id": texts(list(questions)),
        "image_id": texts([question.image_id for question in records]),
        "image": to_arrow(images),
        "question": texts([question.question for question in records]),
        "answer": labels(answers),
        "type": labels([question.types.structural if question.types else None for question in records]),
    }
    planned = {
        name: lists(
            getattr(plan, level) * (4 if name == "boxes" else 1), to_arrow(getattr(plan, name).ravel())
        )
        for level, names in LEVELS.items()
        for name in names
    }
    steps = list(chain.from_iterable(programs))
    stand_in, gaps = np.array([step.stand_in for step in steps], bool), [step.gap for step in steps]
    stepped = _step_columns(plan, steps, described, sizes) | {
        "stand_in": to_arrow(stand_in),
        "no_region": labels(gaps),
    }
    kinds = slice(None), stand_in, plan.regions_per_step == 0
    contents = {
        name: array.tobytes() for name, array in (vars(plan) | {"images": images, "sizes": sizes}).items()
    }
    return Chunk(
        {QUESTIONS: as_table(described), PLAN: as_table(planned), STEPS: as_table(stepped)},
        left_out,
        Counter(gaps),
        np.array([np.bincount(plan.operations[kind], minlength=len(OPERATIONS)) for kind in kinds]),
        np.fromiter(map(hash, questions), np.int64, len(questions)),
        contents
        | {
            "ids": "\0".join([*questions, ""]).encode(),
            "answers": "\0".join([*map(str, answers), ""]).encode(),
        },
    )


def _step_columns(
    plan: Plan, steps: list[Grounded], questions: dict[str, pa.Array], sizes: np.ndarray
) -> dict[str, pa.Array]:
    owners = owners_of(plan.step_counts)
    x0, y0, x1, y1 = corners = plan.step_boxes()[1].T
    regions = pa.StructArray.from_arrays(list(map(to_arrow, corners)), ["x0", "y0", "x1", "y1"])
    largest = reduce_rows(np.maximum, (x1 - x0) * (y1 - y0), plan.regions_per_step, np.nan)
    return {
        "question_id": questions["question_id"].take(to_arrow(owners)),
        "image_id": questions["image_id"].take(to_arrow(owners)),
        "step": to_arrow(ranges(0, plan.step_counts).astype(np.int16)),
        "depth": to_arrow(np.array([step.step.depth for step in steps], np.int16)),
        "operation": texts(OPERATIONS).take(to_arrow(plan.operations)),
        "attribute": labels([step.step.meaning.attribute for step in steps]),
        "category": labels([step.label for step in steps]),
        "regions": lists(plan.regions_per_step, regions),
        "region_area": to_arrow((largest / sizes.prod(axis=1)[owners]).astype(np.float32)),
    }


class DecompositionWriter(ExitStack):
    """A context manager that streams the files, and meanwhile counts and digests what goes in."""

    def __init__(self, path_of: Callable[[str], Path], scenes: Scenes) -> None:
        super().__init__()
        self._path_of = path_of
        self._writers: dict[str, Any] = {}
        self._operations = np.zeros((3, len(OPERATIONS)), np.int64)
        self._gaps: Counter[str | None] = Counter()
        self._digests: defaultdict[str, Any] = defaultdict(hashlib.sha256)
        self._id_hashes: list[np.ndarray] = []
        self.left_out: Counter[str] = Counter()
        self.questions = 0
        width, height = map(to_arrow, scenes.sizes.T)
        images = {"image_id": texts(list(scenes.by_image)), "width": width, "height": height}
        pq.write_table(as_table(images), path_of(IMAGES))

    def add(self, chunk: Chunk) -> None:
        self.left_out += chunk.left_out
        if not len(chunk.id_hashes):
            return
        for name, table in chunk.tables.items():
            if name not in self._writers:
                self._writers[name] = self._open(name, table.schema)
            self._writers[name].write_table(table)
        self.questions += len(chunk.id_hashes)
        self._id_hashes.append(chunk.id_hashes)
        self._gaps += chunk.gaps
        self._operations += chunk.operations
        # One running hash a column, so that the digest does not depend on where the chunks were cut.
        for name, content in chunk.contents.items():
            self._digests[name].update(content)

    def _open(self, name: str, schema: pa.Schema) -> Any:
        # Arrow's writer does not close a file that it has opened itself, and Windows moves no open file.
        file = self.enter_context(pa.OSFile(str(self._path_of(name)), "wb"))
        return self.enter_context(
            pa.ipc.new_file(file, schema) if name == PLAN else _parquet_writer(file, schema)
        )

    def require_distinct_ids(self, origin: str) -> None:
        """Once closed, look up the ids whose hashes repeat. The ids themselves are too many to hold."""
        hashes = np.concatenate(self._id_hashes)
        hashes.sort()
        suspects = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())
        if not suspects:
            return
        seen: set[str] = set()
        with pq.ParquetFile(self._path_of(QUESTIONS)) as file:
            for batch in file.iter_batches(columns=["question_id"]):
                for question_id in batch.column(0).to_pylist():
                    if question_id in seen:
                        raise AirError(f"{origin}: question {question_id!r} is given twice. Keep one.")
                    if hash(question_id) in suspects:
                        seen.add(question_id)

    def digest(self, protocol: str) -> str:
        parts = [digest.digest() for _, digest in sorted(self._digests.items())]
        return hashlib.sha256(b"".join([protocol.encode(), *parts])).hexdigest()[:16]

    def summary(self) -> Summary:
        counts = self._operations.T.tolist()
        operations = {name: OperationCounts(*own) for name, own in zip(OPERATIONS, counts)}
        gaps = {gap: count for gap, count in self._gaps.most_common() if gap}
        return Summary(self.questions, dict(self.left_out), operations, gaps)


def _parquet_writer(file: pa.OSFile, schema: pa.Schema) -> pq.ParquetWriter:
    repeating = ["step", "depth", "operation", "attribute", "category", "no_region", "answer", "type"]
    return pq.ParquetWriter(file, schema, use_dictionary=repeating, write_statistics=False)


def read_plan(path: Path) -> Plan:
    with pa.memory_map(str(path)) as file:
        table = pa.ipc.open_file(file).read_all()
        arrays = {}
        for level, names in LEVELS.items():
            offsets = [to_numpy(chunk.offsets) for chunk in table[names[0]].chunks]
            arrays[level] = np.concatenate([np.diff(starts) for starts in offsets])
            for name in names:
                arrays[name] = np.concatenate([to_numpy(chunk.values) for chunk in table[name].chunks])
    arrays["box_counts"] //= 4
    arrays["boxes"] = arrays["boxes"].reshape(-1, 4)
    return Plan(**arrays)
