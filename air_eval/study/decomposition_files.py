"""The files that hold a decomposition, written a chunk of questions at a time."""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from air_eval.columns import labels, lists, texts, to_arrow, to_numpy
from air_eval.errors import AirError
from air_eval.ragged import owners_of, ranges, reduce_rows
from air_eval.reasoning.plan import LEVELS, Plan
from air_eval.reasoning.programs import OPERATIONS, Question
from air_eval.reasoning.regions import Grounded
from air_eval.reasoning.scenes import Scenes
from air_eval.study.manifest import OperationCounts, Summary

QUESTIONS, STEPS, IMAGES, PLAN = FILES = "questions.parquet", "steps.parquet", "images.parquet", "plan.arrow"


class DecompositionWriter(ExitStack):
    """A context manager that streams the files, and meanwhile counts and digests what goes in."""

    def __init__(self, path_of: Callable[[str], Path], scenes: Scenes) -> None:
        super().__init__()
        self._path_of, self._scenes = path_of, scenes
        self._writers: dict[str, Any] = {}
        self._operations = np.zeros((3, len(OPERATIONS)), np.int64)
        self._gaps: Counter[str | None] = Counter()
        self._digests: dict[str, Any] = {}
        self._image_ids = texts(list(scenes.by_image))
        self.questions = 0
        width, height = map(to_arrow, scenes.sizes.T)
        self._write(IMAGES, {"image_id": self._image_ids, "width": width, "height": height})

    def add(self, questions: Mapping[str, Question], programs: Sequence[Sequence[Grounded]]) -> None:
        records, by_image = questions.values(), self._scenes.by_image
        plan = Plan.build(programs, self._scenes.boxes)
        images = np.array([by_image[question.image_id].number for question in records], np.int32)
        ids, image_ids = texts(list(questions)), self._image_ids.take(to_arrow(images))
        answers = [question.answer for question in records]
        self._write(
            QUESTIONS,
            {
                "question_id": ids,
                "image_id": image_ids,
                "image": to_arrow(images),
                "question": texts([question.question for question in records]),
                "answer": labels(answers),
                "type": labels(
                    [question.types.structural if question.types else None for question in records]
                ),
            },
        )
        self._write(
            PLAN,
            {
                name: lists(
                    getattr(plan, level) * (4 if name == "boxes" else 1),
                    to_arrow(getattr(plan, name).ravel()),
                )
                for level, names in LEVELS.items()
                for name in names
            },
        )
        self._add_steps(plan, programs, ids, image_ids, self._scenes.sizes[images])
        self.questions += len(questions)

        # One running hash a column, so that the digest does not depend on where the chunks were cut.
        contents = {
            name: array.tobytes() for name, array in vars(plan).items() if isinstance(array, np.ndarray)
        }
        contents |= {"images": images.tobytes(), "sizes": self._scenes.sizes[images].tobytes()}
        contents |= {"ids": "\0".join([*questions, ""]).encode()}
        contents |= {"answers": "\0".join([*map(str, answers), ""]).encode()}
        for name, content in contents.items():
            self._digests.setdefault(name, hashlib.sha256()).update(content)

    def _add_steps(
        self,
        plan: Plan,
        programs: Sequence[Sequence[Grounded]],
        ids: pa.Array,
        image_ids: pa.Array,
        sizes: np.ndarray,
    ) -> None:
        steps = [step for program in programs for step in program]
        owners = owners_of(plan.step_counts)
        x0, y0, x1, y1 = corners = plan.step_boxes()[1].T
        regions = pa.StructArray.from_arrays(list(map(to_arrow, corners)), ["x0", "y0", "x1", "y1"])
        largest = reduce_rows(np.maximum, (x1 - x0) * (y1 - y0), plan.regions_per_step, np.nan)
        stand_in = np.array([step.stand_in for step in steps])
        gaps = [step.gap for step in steps]
        self._write(
            STEPS,
            {
                "question_id": ids.take(to_arrow(owners)),
                "image_id": image_ids.take(to_arrow(owners)),
                "step": to_arrow(ranges(0, plan.step_counts).astype(np.int16)),
                "depth": to_arrow(np.array([step.step.depth for step in steps], np.int16)),
                "operation": texts(OPERATIONS).take(to_arrow(plan.operations)),
                "attribute": labels([step.step.meaning.attribute for step in steps]),
                "category": labels([step.label for step in steps]),
                "regions": lists(plan.regions_per_step, regions),
                "region_area": to_arrow((largest / sizes.prod(axis=1)[owners]).astype(np.float32)),
                "stand_in": to_arrow(stand_in),
                "no_region": labels(gaps),
            },
        )
        self._gaps.update(gaps)
        for counts, chosen in zip(self._operations, (slice(None), stand_in, plan.regions_per_step == 0)):
            counts += np.bincount(plan.operations[chosen], minlength=len(OPERATIONS))

    def _write(self, name: str, columns: dict[str, pa.Array]) -> None:
        table = pa.Table.from_arrays(list(columns.values()), list(columns))
        if name not in self._writers:
            open_writer = pa.ipc.new_file if name == PLAN else pq.ParquetWriter
            self._writers[name] = self.enter_context(open_writer(self._path_of(name), table.schema))
        self._writers[name].write_table(table)

    def require_distinct_ids(self, hashes: np.ndarray, origin: str) -> None:
        """Once closed, look up the ids whose hashes repeat. The ids themselves are too many to hold."""
        hashes.sort()
        suspects = set(hashes[1:][hashes[1:] == hashes[:-1]].tolist())
        seen: set[str] = set()
        for batch in (
            pq.ParquetFile(self._path_of(QUESTIONS)).iter_batches(columns=["question_id"]) if suspects else ()
        ):
            for question_id in batch.column(0).to_pylist():
                if question_id in seen:
                    raise AirError(f"{origin}: question {question_id!r} is given twice. Keep one.")
                if hash(question_id) in suspects:
                    seen.add(question_id)

    def digest(self, protocol: str) -> str:
        parts = [digest.digest() for _, digest in sorted(self._digests.items())]
        return hashlib.sha256(b"".join([protocol.encode(), *parts])).hexdigest()[:16]

    def summary(self, left_out: Mapping[str, int]) -> Summary:
        operations = {
            name: OperationCounts(*counts) for name, counts in zip(OPERATIONS, self._operations.T.tolist())
        }
        gaps = {gap: count for gap, count in self._gaps.most_common() if gap}
        return Summary(self.questions, dict(left_out), operations, gaps)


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
