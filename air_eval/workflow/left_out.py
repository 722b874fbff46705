"""The report's account of everything that was left out: counts, reasons and, where they are known, ids."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from air_eval.analysis.results import Results, StepIndex
from air_eval.reporting.notes import counted
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.reporting.text import csv_parts
from air_eval.study import left_out_files
from air_eval.study.decomposition_files import STEPS
from air_eval.study.study import Study
from air_eval.workflow import source_writer as why
from air_eval.workflow.inventory import constant_notes, is_constant, is_gqa
from air_eval.workflow.views import steps_with_maps

IDS_FILE = "sources/left-out-ids.csv"
_MOST_SHOWN = 5
_UNSCORED = "steps with a region but no score"
_POOLED = "questions with no map, for any of these reasons"


@dataclass(frozen=True)
class _Ids:
    questions: Sequence[str] | np.ndarray
    steps: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.questions)

    def first(self) -> str:
        shown = list(self.questions[:_MOST_SHOWN])
        if self.steps is not None:
            shown = [f"{question} (step {step})" for question, step in zip(shown, self.steps)]
        return ", ".join(shown + ["…"] * (len(self) > _MOST_SHOWN))


def _by_reason(table: pa.Table | None) -> dict[str, list[str]]:
    groups = () if table is None else table.to_pandas().groupby("reason")["id"]
    return {str(reason): own.tolist() for reason, own in groups}


def left_out_questions(study: Study) -> dict[str, list[str]]:
    """The ids that were read but are not in the study, by reason."""
    is_stored = (study.folder / left_out_files.OF_STUDY).exists()
    return _by_reason(study.table(left_out_files.OF_STUDY) if is_stored else None)


@dataclass(frozen=True)
class _Finder:
    """Ids by reason. Most follow from the scores; the rest were stored, unless by an earlier version."""

    study: Study
    index: StepIndex
    ids: np.ndarray

    def _questions(self, chosen: np.ndarray) -> _Ids:
        return _Ids(self.ids[chosen])

    def _steps(self, chosen: np.ndarray) -> _Ids:
        rows = np.flatnonzero(chosen)
        questions = self.index.question[rows]
        return _Ids(self.ids[questions], rows - self.study.plan.offsets["step_counts"][questions])

    def of_study(self) -> tuple[dict[str, int], dict[str, _Ids]]:
        study, summary = self.study, self.study.manifest.summary
        found = {f"questions: {reason}": _Ids(ids) for reason, ids in left_out_questions(study).items()}
        counts = {f"questions: {reason}": count for reason, count in summary.left_out.items()}
        what = "objects" if is_gqa(study) else "regions"
        counts |= {f"{what}: {reason}": count for reason, count in summary.objects_left_out.items()}
        gaps = study.table(STEPS, ["no_region"]).column(0).to_pandas()
        for reason in summary.no_region:
            own = self._steps((gaps == reason).to_numpy(bool, na_value=False) & ~is_constant(study))
            found[name := f"steps with no region: {reason}"], counts[name] = own, len(own)
        return counts, found

    def of_source(self, source: Results) -> tuple[dict[str, int], dict[str, _Ids]]:
        study, index, record = self.study, self.index, self.study.sources[source.name]
        counts = why.counted_once(record.left_out, index.n_questions - record.scored)
        scores, unscored = source.scores["air_e"], source.attended & ~source.questions
        has_region = index.questions_with(index.has_region)
        stored = _by_reason(study.extra(source.name, left_out_files.OF_SOURCE))
        found = {
            why.ALL_ZERO: self._questions(unscored & has_region),
            why.NO_REGION: self._questions(unscored & ~has_region),
            _UNSCORED: self._steps(source.questions[index.question] & index.has_region & np.isnan(scores)),
            **dict(self._of_parts(source)),
            **{reason: _Ids(ids) for reason, ids in stored.items()},
        }
        counts[_UNSCORED] = len(found[_UNSCORED])
        known = [reason for reason in why.WHY_NO_MAP if len(found.get(reason, ())) == counts.get(reason, 0)]
        explained = {one for reason in known if reason in found for one in found[reason].questions}
        rest = _Ids([one for one in self.ids[~source.attended] if one not in explained])
        unknown = [reason for reason in (why.NO_MAP, *why.WHY_NO_MAP) if reason in counts.keys() - known]
        found[unknown[0] if len(unknown) == 1 else _POOLED] = rest
        return counts, found

    def _of_parts(self, source: Results) -> Iterator[tuple[str, _Ids]]:
        """Of the answers, a time bin, a metric or the step maps."""
        study, index, info = self.study, self.index, source.info
        is_answered = np.isfinite(source.performance) | np.isfinite(source.correct)
        yield why.ANSWERS_WITHOUT_MAP, self._questions(is_answered & ~source.attended)
        if info.frame_kind == "time" and info.frame_labels:
            frames = study.frame_scores(source.name)
            for frame, label in enumerate(info.frame_labels):
                has_map = index.questions_with(frames["row"][frames["frame"] == frame].to_numpy())
                yield why.NO_MAP_FOR.format(label), self._questions(source.attended & ~has_map)
        if "own_step" in source.scores:
            has_map = steps_with_maps(study, index, source)
            has_own, is_specific = (np.isfinite(source.scores[name]) for name in ("own_step", "specificity"))
            yield why.NO_STEP_MAP, self._steps(source.attended[index.question] & ~has_map)
            yield why.STEP_MAP_WITHOUT_REGION, self._steps(has_map & ~has_own)
            yield why.NO_SPECIFICITY, self._steps(has_own & ~is_specific)


def left_out(study: Study, index: StepIndex, sources: Sequence[Results]) -> tuple[Table, dict[str, bytes]]:
    """The table, and a file of all known ids. Ids that do not add up to their count are not given."""
    finder = _Finder(study, index, study.id_column.to_numpy(zero_copy_only=False))
    parts = [("Study", *finder.of_study())]
    parts += [(source.name, *finder.of_source(source)) for source in sources if source.is_stored]
    rows, frames = [], []
    for label, counts, found in parts:
        listed = {
            what: ids for what, ids in found.items() if len(ids) == counts.get(what, 0) or what == _POOLED
        }
        rows += [
            Row(label, [Cell(what), Cell(int(count)), Cell(listed[what].first() if what in listed else None)])
            for what, count in counts.items()
            if count
        ]
        frames += [
            pd.DataFrame({"from": label, "what": what, "question_id": ids.questions, "step": ids.steps})
            for what, ids in listed.items()
            if len(ids)
        ]
    notes = ["A row that names answers, a time bin or a metric leaves out only that.", *constant_notes(study)]
    notes += [f"All ids are in the report's file {IDS_FILE}."] * bool(frames)
    notes += ["A dash means that the study has no ids for that row."] * any(
        r.cells[2].value is None for r in rows
    )
    caption = f"What was left out, of {counted(index.n_questions, 'question')} and what was read for them."
    block = Block("", rows or [Row("Study", [Cell("nothing"), Cell(0), Cell("")])])
    table = Table(caption, "From", ["what", "count", "ids"], [block], "Left out", notes, study.signature)
    if not frames:
        return table, {}
    everything = pd.concat(frames, ignore_index=True).astype({"step": "Int64"})
    return table, {IDS_FILE: b"".join(csv_parts(everything))}
