"""The AiR-E of every head: a table with a row a step, and for each layer a column of its heads' scores."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from air_eval.analysis.metrics import Metric
from air_eval.analysis.scoring import score_block
from air_eval.attention.maps import Maps
from air_eval.columns import as_table, to_arrow
from air_eval.errors import AirError
from air_eval.ragged import offsets_of, owners_of, ranges
from air_eval.steps.plan import Plan
from air_eval.study.manifest import SourceRecord
from air_eval.study.source_files import table_file
from air_eval.study.study import Study

HEADS = "heads"
_PART_BYTES = 16 << 20
"""A shard holds only a few questions with a thousand maps each, and a part of the file for each is slow."""


def score_heads(
    maps: Maps,
    questions: np.ndarray,
    plan: Plan,
    sizes: np.ndarray,
    metrics: Sequence[Metric],
    *,
    empty_is_flat: bool,
) -> np.ndarray:
    """(steps, layers, heads) values of the first metric, for a block that has `of_heads`."""
    assert maps.of_heads is not None
    _, layers, heads, *shape = maps.of_heads.shape
    each = layers * heads
    block = replace(
        maps,
        question_ids=[one for one in maps.question_ids for _ in range(each)],
        values=maps.of_heads.reshape(-1, *shape),
        box_set=None if maps.box_set is None else maps.box_set.repeat(each),
        codes=None,
        of_steps=None,
        of_heads=None,
    )
    scores = score_block(block, questions.repeat(each), plan, sizes, metrics[:1], empty_is_flat=empty_is_flat)
    counts = plan.step_counts[questions]
    owners = owners_of(counts)
    of_first_head = each * offsets_of(counts)[owners] + ranges(0, counts)
    places = of_first_head[:, None] + counts[owners, None] * np.arange(each)
    return scores.values[places, 0].astype(np.float32).reshape(-1, layers, heads)


class HeadWriter:
    """Gathers blocks of `score_heads`, and hands them to `write` as parts of the table."""

    def __init__(self, study: Study, origin: str, write: Callable[[str, pa.Table], None]) -> None:
        self._study, self._origin, self._write = study, origin, write
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self.shape: tuple[int, ...] | None = None

    def add(self, questions: np.ndarray, scores: np.ndarray) -> None:
        if not len(questions):
            return
        self.shape = self.shape or scores.shape[1:]
        if scores.shape[1:] != self.shape:
            own, others = ("×".join(map(str, shape)) for shape in (scores.shape[1:], self.shape))
            raise AirError(
                f"{self._origin}: question {self._study.catalog.ids[questions[0]]!r} has {own} layers and "
                f"heads, and others have {others}. Check the order of the names in `frames=`."
            )
        self._waiting.append((questions, scores))
        if sum(own.nbytes for _, own in self._waiting) >= _PART_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        questions, scores = map(np.concatenate, zip(*self._waiting))
        self._waiting.clear()
        counts = self._study.plan.step_counts[questions]
        columns = {
            "question": to_arrow(questions.astype(np.int32).repeat(counts)),
            "step": to_arrow(ranges(0, counts).astype(np.int16)),
        }
        for layer, own in enumerate(scores.swapaxes(0, 1)):
            columns[f"layer_{layer}"] = pa.FixedSizeListArray.from_arrays(to_arrow(own.ravel()), own.shape[1])
        self._write(HEADS, as_table(columns))


def has_heads(record: SourceRecord) -> bool:
    return table_file(record.name, HEADS) in record.files


def read_heads(study: Study, name: str) -> tuple[np.ndarray, Iterator[np.ndarray]]:
    """The study's rows of the steps, and each layer's (heads, steps) scores on them."""

    def column(key: str) -> pa.Array:
        return pa.concat_tables(study.extra_parts(name, HEADS, [key]))[key].combine_chunks()

    rows = study.plan.offsets["step_counts"][column("question").to_numpy()] + column("step").to_numpy()
    layers = next(study.extra_parts(name, HEADS)).column_names[2:]
    return rows, (
        column(layer).flatten().to_numpy(zero_copy_only=False).reshape(len(rows), -1).T for layer in layers
    )
