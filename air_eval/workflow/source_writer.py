"""The files of one source, written as its shards are scored."""

import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from air_eval.analysis.metrics import STEP_METRICS
from air_eval.attention.maps import WHOLE
from air_eval.columns import as_table, labels, texts, to_arrow
from air_eval.errors import AirError
from air_eval.grading.performance import Answers
from air_eval.ragged import ranges
from air_eval.sources.source import NOT_IN_STUDY, OTHER_STEPS, Source
from air_eval.steps.ids import Catalog
from air_eval.steps.plan import Plan
from air_eval.study import left_out_files
from air_eval.study.kept_maps import KeptBlock, PackedArray, append_block
from air_eval.study.manifest import SourceRecord
from air_eval.study.read_as import describe
from air_eval.study.reply_files import WORD_MAPS
from air_eval.study.source_files import (
    ANSWERS,
    DIGEST_KEY,
    FRAMES,
    STEP_MAPS,
    maps_file,
    proposals_file,
    scores_file,
    step_maps_file,
    table_file,
)
from air_eval.workflow.fits import FitCheck
from air_eval.workflow.shards import ScoredBlock, ScoredSteps

NO_MAP = "questions of the study with no map"
NOT_FINITE = "questions whose map holds NaN or infinity"
ALL_ZERO = "questions with an all-zero map, which has no score"
NO_REGION = "questions with no region in any step, so no score"
NO_MAP_FOR = "questions with no map for {}"
ANSWERS_WITHOUT_MAP = "answers: questions with no map"
NO_STEP_MAP = "steps with no map of their own, so no own_step"
STEP_MAP_WITHOUT_REGION = "steps with a map but no region, so no own_step"
NO_SPECIFICITY = "steps with own_step but no specificity, as no step with other regions has a map"
_ONLY_FRAMES = "questions with frames but no whole map"
_REPEATING = ("step", "frame", "operation", "prediction", "subject", "word_text", "object")
WHY_NO_MAP = (
    *("questions without both kinds of answer", "questions with no fixation"),
    *("questions whose image has no boxes", _ONLY_FRAMES, NOT_FINITE),
)


def counted_once(left_out: Mapping[str, int], without_map: int) -> dict[str, int]:
    """The counts, with those of the questions that have no map adding up to `without_map`."""
    explained = sum(count for reason, count in left_out.items() if reason in WHY_NO_MAP)
    others = {reason: count for reason, count in left_out.items() if reason != NO_MAP}
    return dict(+Counter({NO_MAP: without_map - explained} | others))


class Tally:
    """Gathers the scores of a source's whole maps, and counts what has none."""

    def __init__(self, plan: Plan, catalog: Catalog, metrics: int, origin: str) -> None:
        self._plan, self._catalog, self._origin = plan, catalog, origin
        self.values = np.full((len(plan.operations), metrics), np.nan)
        self.has_map, self.is_empty, self.is_signed = np.zeros((3, len(plan.step_counts)), bool)
        self.unknown = 0
        self.of_steps: np.ndarray | None = None
        """(steps, 2) `STEP_METRICS`, for a source that gives step maps, even if none of them counts."""
        self.has_step_map = np.zeros(len(plan.operations), bool)

    def add(self, block: ScoredBlock) -> None:
        questions, values = block.questions.unpack(), block.values.unpack()
        rows = self._plan.step_rows(questions)
        if block.step is not None:
            own = ranges(0, self._plan.step_counts[questions]) == block.step
            rows, values = rows[own], values[own]
        else:
            _, places, counts = np.unique(questions, return_inverse=True, return_counts=True)
            repeated = self.has_map[questions] | (counts[places] > 1)
            if repeated.any():
                question_id = self._catalog.ids[questions[repeated.argmax()]]
                raise AirError(f"{self._origin}: question {question_id!r} is given twice. Keep one.")
            self.is_empty[questions] = block.is_empty.unpack()
        self.values[rows] = values
        self.has_map[questions] = True
        self.is_signed[questions] |= block.is_signed.unpack()
        self.unknown += block.unknown
        if own_maps := block.of_steps:
            if self.of_steps is None:
                self.of_steps = np.full((len(self.values), len(STEP_METRICS)), np.nan)
            self.of_steps[rows] = own_maps.own.unpack()
            firsts = self._plan.offsets["step_counts"][own_maps.questions.unpack()]
            self.has_step_map[firsts + own_maps.steps.unpack()] = True

    def step_columns(self) -> dict[str, np.ndarray]:
        """The values of `STEP_METRICS`, if any step has a map."""
        return (
            {}
            if self.of_steps is None or not self.has_step_map.any()
            else dict(zip(STEP_METRICS, self.of_steps.T))
        )

    def steps_left_out(self, made_for_others: int) -> dict[str, int]:
        """Why steps of the scored questions lack a value of `STEP_METRICS`."""
        if self.of_steps is None:
            return {}
        has_own, has_specificity = np.isfinite(self.of_steps.T)
        without_map = self._plan.step_counts[self.has_map].sum() - self.has_step_map.sum() - made_for_others
        return {
            NO_STEP_MAP: int(without_map),
            STEP_MAP_WITHOUT_REGION: int((self.has_step_map & ~has_own).sum()),
            NO_SPECIFICITY: int((has_own & ~has_specificity).sum()),
        }

    def absorb(self, other: "Tally") -> bool:
        """Take in another tally's questions, if the two agree on all that they share."""
        mine, theirs = (np.repeat(tally.has_map, self._plan.step_counts) for tally in (self, other))
        if not np.allclose(self.values[mine & theirs], other.values[mine & theirs], equal_nan=True):
            return False
        self.values[theirs] = other.values[theirs]
        self.has_map |= other.has_map
        return True


class SourceWriter(ExitStack):
    """A context manager. Frames and maps go straight to disk, so memory does not grow with them."""

    def __init__(
        self,
        source: Source,
        path_of: Callable[[str], Path],
        plan: Plan,
        catalog: Catalog,
        id_column: pa.Array,
        digest: str,
        metrics: Sequence[str],
        maps_budget: int,
    ) -> None:
        super().__init__()
        self._source, self._path_of, self._plan, self._catalog = source, path_of, plan, catalog
        self._ids, self._digest, self._metrics, self._maps_budget = id_column, digest, metrics, maps_budget
        self.tally = Tally(plan, catalog, len(metrics), source.origin)
        self._writers: dict[str, pq.ParquetWriter] = {}
        self._kept: dict[str, IO[bytes]] = {}
        self._has_kept_map, self._has_frame, self.has_signed_frame = np.zeros(
            (3, len(plan.step_counts)), bool
        )
        self._frames: Counter[int] = Counter()
        self._shapes: set[tuple[int, ...]] = set()
        self._token_grids: set[tuple[int, ...]] = set()
        self._fit_check = FitCheck(source, plan, catalog)

    def keeps_maps(self) -> bool:
        """Whether the next shard should come back with its maps."""
        return self._fit_check.wants_maps or self._has_room()

    def _has_room(self) -> bool:
        names = maps_file(self._source.name), step_maps_file(self._source.name)
        return sum(self._kept[name].tell() for name in names if name in self._kept) < self._maps_budget

    def add(self, block: ScoredBlock) -> None:
        questions = block.questions.unpack()
        self._shapes.add(block.shape)
        self._token_grids.add(block.token_grid or block.shape)
        if block.frame == WHOLE:
            self.tally.add(block)
        elif len(questions):
            self._frames[block.frame] += len(questions)
            self._has_frame[questions] = True
            self.has_signed_frame[questions] |= block.is_signed.unpack()
            self._write_frames(FRAMES, questions, np.full(len(questions), block.frame), block.values.unpack())
        if block.of_steps:
            self._add_step_maps(block.of_steps)
        if block.kept:
            self._fit_check.add(block.kept)
        if block.kept and self._has_room():
            self._keep(maps_file(self._source.name), block.kept)
            self._has_kept_map[questions] |= block.frame == WHOLE
            for kept in block.of_steps.kept if block.of_steps else ():
                self._keep(step_maps_file(self._source.name), kept)
        elif block.kept and block.kept.boxes and block.frame == WHOLE:
            equal = PackedArray.of(np.ones(block.kept.values.shape, np.uint8))
            self._keep(proposals_file(self._source.name), msgspec.structs.replace(block.kept, values=equal))

    def _add_step_maps(self, scored: ScoredSteps) -> None:
        if len(questions := scored.questions.unpack()):
            self.has_signed_frame[questions[scored.is_signed.unpack()]] = True
            self._write_frames(STEP_MAPS, questions, scored.steps.unpack(), scored.crossed.unpack())

    def _write_frames(self, key: str, questions: np.ndarray, frames: np.ndarray, values: np.ndarray) -> None:
        """Each of some maps on every step of its question."""
        frame = {"frame": to_arrow(np.repeat(frames.astype(np.int16), self._plan.step_counts[questions]))}
        columns = self._step_columns(questions) | frame | self._metric_columns(values)
        self._write(table_file(self._source.name, key), columns)

    def write_table(self, key: str, table: pa.Table) -> None:
        """Append to one of the tables that are kept with the source."""
        if key == WORD_MAPS:
            if not self._has_room():
                return
            self._maps_budget -= table.nbytes
        self._write(table_file(self._source.name, key), dict(zip(table.column_names, table.columns)))

    def _keep(self, name: str, block: KeptBlock) -> None:
        if name not in self._kept:
            self._kept[name] = self.enter_context(self._path_of(name).open("wb"))
        append_block(self._kept[name], block)

    def finish(self, left_out: Counter[str], ids: Mapping[str, Sequence[str]]) -> SourceRecord:
        """Write the scores and the answers. `left_out` and its `ids` hold what only the caller knows."""
        self._fit_check.finish()
        source, tally = self._source, self.tally
        questions = np.flatnonzero(tally.has_map)
        if not len(questions):
            raise AirError(f"{source.origin}: holds no map for any question of the study.")
        rows, columns = self._plan.step_rows(questions), self._step_columns(questions)
        named = {
            "question_id": self._ids.take(columns["question"]),
            "step": columns["step"],
            "operation": texts(self._plan.operation_names).take(to_arrow(self._plan.operations[rows])),
        }
        of_steps = {name: to_arrow(values[rows]) for name, values in tally.step_columns().items()}
        scores = (
            named | self._metric_columns(tally.values[rows]) | of_steps | {"question": columns["question"]}
        )
        self._write(scores_file(source.name), scores)
        for key, table in chain(source.extras.items(), source.streamed):
            self.write_table(key, table)

        of_answers = source.answers.left_out_ids if source.answers else {}
        ids = {**ids, **source.left_out_ids, **{f"answers: {why}": own for why, own in of_answers.items()}}
        if any(ids.values()):
            self.write_table(left_out_files.OF_SOURCE, left_out_files.ids_table(ids))

        left_out = left_out + Counter(source.left_out)
        left_out.update(tally.steps_left_out(left_out[OTHER_STEPS]))
        left_out[NOT_IN_STUDY] += tally.unknown
        left_out[_ONLY_FRAMES] = int((self._has_frame & ~tally.has_map).sum())
        for frame, label in enumerate(source.info.frame_labels if source.info.frame_kind == "time" else ()):
            left_out[NO_MAP_FOR.format(label)] = len(questions) - self._frames[frame]
        performance, correct = (
            self._write_answers(source.answers, left_out) if source.answers else [np.empty(0)] * 2
        )
        fit = source.fit or "stretch"
        settings = source.info.settings | ({} if fit == "stretch" else {"fit": fit})
        return SourceRecord(
            name=source.name,
            origin=source.origin,
            info=msgspec.structs.replace(source.info, settings=settings),
            scored=len(questions),
            left_out=counted_once(left_out, len(tally.has_map) - len(questions)),
            performance=source.answers.kind if source.answers else None,
            answered=len(performance),
            mean_performance=float(np.mean(performance)) if len(performance) else None,
            graded=len(correct),
            accuracy=float(np.mean(correct)) if len(correct) else None,
            read_as="" if source.info.kind == "baseline" else describe(self._shapes, self._token_grids, fit),
            metrics=(*self._metrics[1:], *of_steps),
            frames=max(self._frames, default=-1) + 1,
            step_maps=int(tally.has_step_map.sum()),
            uses_boxes=any(len(shape) == 1 for shape in self._shapes),
            maps_kept=int(self._has_kept_map.sum()),
            files=(*self._writers, *self._kept),
            stamp=uuid.uuid4().hex,
            fit=fit,
            answers_given=source.answers_given,
        )

    def _write_answers(self, answers: Answers, left_out: Counter[str]) -> list[np.ndarray]:
        """Returns what is known of the performance and the correctness on the questions that have a map."""
        questions = self._catalog.lookup(answers.question_ids).astype(np.int32)
        performance = np.asarray(answers.performance, np.float64)
        correct = performance if answers.kind != "probability" else answers.correct
        correct = np.full(len(questions), np.nan) if correct is None else np.asarray(correct, np.float64)
        columns = {
            "question": to_arrow(questions),
            "question_id": self._ids.take(to_arrow(questions)),
            "performance": to_arrow(performance),
            "prediction": labels(answers.predictions or [None] * len(questions)),
            "correct": to_arrow(correct),
        }
        self._write(table_file(self._source.name, ANSWERS), columns)
        has_map = self.tally.has_map[questions]
        left_out.update({f"answers: {reason}": count for reason, count in answers.left_out.items()})
        left_out[ANSWERS_WITHOUT_MAP] = int((~has_map).sum())
        return [values[has_map & ~np.isnan(values)] for values in (performance, correct)]

    def _step_columns(self, questions: np.ndarray) -> dict[str, pa.Array]:
        counts = self._plan.step_counts[questions]
        return {
            "question": to_arrow(np.repeat(questions.astype(np.int32), counts)),
            "step": to_arrow(ranges(0, counts).astype(np.int16)),
        }

    def _metric_columns(self, values: np.ndarray) -> dict[str, pa.Array]:
        return dict(zip(self._metrics, map(to_arrow, values.T)))

    def _write(self, name: str, columns: dict[str, pa.Array]) -> None:
        table = as_table(columns).replace_schema_metadata({DIGEST_KEY: self._digest})
        if name not in self._writers:
            repeating = [column for column in columns if column in _REPEATING]
            writer = pq.ParquetWriter(self._path_of(name), table.schema, use_dictionary=repeating)
            self._writers[name] = self.enter_context(writer)
        self._writers[name].write_table(table)
