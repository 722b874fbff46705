"""Writing a decomposition a chunk of questions at a time, while counting and digesting what goes in."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from air_eval.attention.masks import Masks
from air_eval.attention.shapes import NO_MASK, Shapes
from air_eval.columns import as_table, labels, texts, to_arrow
from air_eval.errors import AirError
from air_eval.limits import MAX_OPERATIONS
from air_eval.steps.plan import LEVELS, Plan, require_few_operations
from air_eval.steps.question import Conventions
from air_eval.study.decomposition_files import (
    IMAGES,
    MASKS,
    PLAN,
    QUESTIONS,
    STEPS,
    Chunk,
    masks_table,
    plan_table,
)
from air_eval.study.left_out_files import OF_STUDY
from air_eval.study.manifest import OperationCounts, Summary

_REPEATING = ["step", "depth", "operation", "attribute", "category", "no_region", "answer", "type", "words"]


class Digest:
    """Of all that scores depend on. With a hash for each column, chunks may be cut anywhere."""

    def __init__(self) -> None:
        self._columns: defaultdict[str, Any] = defaultdict(hashlib.sha256)

    def add(
        self, plan: Plan, masks: Masks, images: np.ndarray, sizes: np.ndarray, joined: Mapping[str, bytes]
    ) -> None:
        arrays = {name: getattr(plan, name) for level, names in LEVELS.items() for name in (level, *names)}
        arrays |= {"masks": Shapes.of(plan.boxes).mask_numbers, "runs": masks.counts, "images": images}
        arrays |= {"sizes": sizes, **{f"runs {axis}": row for axis, row in enumerate(masks.runs)}}
        for name, array in arrays.items():
            self._columns[name].update(
                np.ascontiguousarray(array, np.int32 if array.dtype == np.int64 else None)
            )
        for name, content in joined.items():
            self._columns[name].update(content)

    def of(self, operations: Sequence[str], conventions: Conventions) -> str:
        scored_by = msgspec.structs.replace(conventions, synthetic=False, vocabulary=())
        rules = msgspec.json.encode([operations, scored_by])
        parts = [digest.digest() for _, digest in sorted(self._columns.items())]
        return hashlib.sha256(b"".join([rules, *parts])).hexdigest()[:16]


class DecompositionWriter(ExitStack):
    """A context manager. Operations, images and masks beyond those given are numbered as they come."""

    def __init__(
        self, path_of: Callable[[str], Path], operations: Sequence[str], images: Mapping[str, tuple[int, int]]
    ) -> None:
        super().__init__()
        self._path_of = path_of
        self._writers: dict[str, Any] = {}
        self._operations = {name: code for code, name in enumerate(operations)}
        self._images: dict[str, tuple[int, tuple[int, int], str | None]] = {
            name: (code, size, None) for code, (name, size) in enumerate(images.items())
        }
        self._masks: dict[bytes, int] = {}
        self._counts = np.zeros((3, MAX_OPERATIONS), np.int64)
        self._gaps: Counter[str] = Counter()
        self._id_hashes: list[np.ndarray] = []
        self.digest = Digest()
        self.left_out: Counter[str] = Counter()
        self.questions = 0

    def add(self, chunk: Chunk) -> None:
        self.left_out += chunk.left_out
        if len(chunk.left_out_ids):
            self._write(OF_STUDY, chunk.left_out_ids)
        if not len(chunk.id_hashes):
            return
        plan, new_masks = self._renumbered(chunk)
        images = self._number_images(chunk) if chunk.images is None else chunk.images
        self._write(QUESTIONS, as_table(chunk.questions).add_column(2, "image", to_arrow(images)))
        self._write(STEPS, chunk.steps)
        self._write(PLAN, plan_table(plan))
        if len(new_masks.counts):
            self._write(MASKS, masks_table(new_masks))
        self.digest.add(plan, new_masks, images, chunk.sizes, chunk.joined)
        self.questions += len(chunk.id_hashes)
        self._id_hashes.append(chunk.id_hashes)
        self._gaps += chunk.gaps
        kinds = plan.operations, plan.operations[chunk.stand_in], plan.operations[plan.regions_per_step == 0]
        self._counts += [np.bincount(codes, minlength=MAX_OPERATIONS) for codes in kinds]

    def _renumbered(self, chunk: Chunk) -> tuple[Plan, Masks]:
        """The chunk's plan in the study's numbers, and its masks that the study has not had."""
        plan, known = chunk.plan, len(self._masks)
        codes = [self._operations.setdefault(name, len(self._operations)) for name in plan.operation_names]
        require_few_operations(list(self._operations))
        numbers = np.array(
            [*(self._masks.setdefault(key, len(self._masks)) for key in chunk.mask_keys), NO_MASK], np.int32
        )
        renumbered = replace(
            plan,
            operations=np.array(codes, np.int8)[plan.operations],
            mask_numbers=None if plan.mask_numbers is None else numbers[plan.mask_numbers],
        )
        return renumbered, plan.masks.take(np.flatnonzero(numbers >= known))

    def _number_images(self, chunk: Chunk) -> np.ndarray:
        codes = []
        names = chunk.questions["image_id"].to_pylist()
        for row, (name, (width, height), file) in enumerate(
            zip(names, chunk.sizes.tolist(), chunk.image_files)
        ):
            code, size, known = self._images.setdefault(name, (len(self._images), (width, height), file))
            if (size, known) != ((width, height), file):
                question_id = chunk.questions["question_id"][row].as_py()
                raise AirError(
                    f"question {question_id!r} has the image {name!r} as {file!r} "
                    f"of {width}×{height}, and an earlier one as {known!r} of {size[0]}×{size[1]}.\n"
                    "Give a photo one name and size, and another photo another `image_id`."
                )
            codes.append(code)
        return np.array(codes, np.int32)

    def _write(self, name: str, table: pa.Table) -> None:
        if name not in self._writers:
            # Arrow's writer does not close a file that it has opened itself, and Windows moves no open file.
            file = self.enter_context(pa.OSFile(str(self._path_of(name)), "wb"))
            self._writers[name] = self.enter_context(
                pa.ipc.new_file(file, table.schema)
                if name in (PLAN, MASKS)
                else pq.ParquetWriter(file, table.schema, use_dictionary=_REPEATING, write_statistics=False)
            )
        self._writers[name].write_table(table)

    def write_images(self) -> None:
        _, sizes, files = zip(*self._images.values())
        width, height = map(to_arrow, np.array(sizes, np.int32).T)
        columns = {"image_id": texts(list(self._images)), "width": width, "height": height}
        self._write(IMAGES, as_table(columns | {"file": labels(files)}))

    def require_distinct_ids(self) -> None:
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
                        raise AirError(f"question {question_id!r} is given twice. Keep one.")
                    if hash(question_id) in suspects:
                        seen.add(question_id)

    def summary(self, lost: dict[str, int]) -> Summary:
        operations = {
            name: OperationCounts(*own) for name, own in zip(self._operations, self._counts.T.tolist())
        }
        gaps = dict(self._gaps.most_common())
        return Summary(self.questions, dict(self.left_out), operations, gaps, lost)
