"""The report's account of its inputs: each source, and everything that was left out."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from air_eval.analysis.results import Results, StepIndex
from air_eval.reporting.escape import without_folders
from air_eval.reporting.notes import counted, performance_meaning
from air_eval.reporting.result_tables import source_row
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.study.decomposition_files import STEPS
from air_eval.study.study import Study
from air_eval.workflow.source_writer import counted_once


def is_gqa(study: Study) -> bool:
    return study.manifest.dataset == "gqa"


def synthetic_notes(study: Study) -> list[str]:
    mistaken_for = ", not GQA's" * is_gqa(study)
    note = f"Synthetic data: generated scenes and questions{mistaken_for}."
    return [note] * study.manifest.conventions.synthetic


def _is_constant(study: Study) -> np.ndarray:
    return (study.plan.regions_per_step == 0) & (study.plan.terms_per_step > 0)


def constant_notes(study: Study) -> list[str]:
    """Says so if steps have a score that no attention can change."""
    count, protocol = int(_is_constant(study).sum()), study.manifest.settings.get("protocol")
    also = " and of own step" * any(record.step_maps for record in study.sources.values())
    note = (
        f"{f'Under the {protocol} protocol ' if protocol else ''}{counted(count, 'step')} with no region "
        f"{'scores a constant. It is' if count == 1 else 'score a constant. They are'} "
        f"in the means of AiR-E{also}, and in those of no other metric."
    )
    return [note] * bool(count)


def sources_table(study: Study, sources: Sequence[Results]) -> Table:
    rows = []
    for source in sources:
        record, info = study.sources.get(source.name), source.info
        frames = f"{record.frames} ({info.frame_kind})" if record and record.frames else None
        settings = "; ".join(f"{key}: {without_folders(value)}" for key, value in info.settings.items())
        performance = performance_meaning(source)
        origin = source.origin or "made for this report"
        values = [
            int(source.questions.sum()),
            info.kind,
            info.group or None,
            origin,
            frames,
            performance,
            settings or None,
        ]
        rows.append(source_row(source, [Cell(value) for value in values]))
    columns = ["questions", "kind", "group", "from", "frames", "performance", "settings"]
    return Table(
        "What each source is, and how many questions it has a score on.",
        "Source",
        columns,
        [Block("", rows)],
        "Sources",
        [row.meaning for row in rows if row.meaning],
        study.signature,
    )


def _reasons(label: str, counts: dict[str, int]) -> list[Row]:
    return [Row(label, [Cell(reason), Cell(int(count))]) for reason, count in counts.items() if count]


def left_out_table(study: Study, index: StepIndex, sources: Sequence[Results]) -> Table:
    summary = study.manifest.summary
    rows = _reasons("Study", {f"questions: {why}": count for why, count in summary.left_out.items()})
    what = "objects" if is_gqa(study) else "regions"
    rows += _reasons("Study", {f"{what}: {why}": count for why, count in summary.objects_left_out.items()})
    without = Counter(summary.no_region)
    if constant := constant_notes(study):
        without -= Counter(
            study.table(STEPS, ["no_region"]).column(0).filter(_is_constant(study)).to_pylist()
        )
    rows += _reasons("Study", {f"steps with no region: {why}": count for why, count in without.items()})
    notes = ["A row that names answers, a time bin or a metric leaves out only that.", *constant]
    for source in sources:
        if record := study.sources.get(source.name):
            unscored = source.questions[index.question] & index.has_region & np.isnan(source.scores["air_e"])
            counts = counted_once(record.left_out, index.n_questions - record.scored)
            rows += _reasons(source.name, counts | {"steps with a region but no score": unscored.sum()})
    caption = f"What was left out, of {counted(index.n_questions, 'question')} and what was read for them."
    rows = rows or [Row("Study", [Cell("nothing"), Cell(0)])]
    return Table(caption, "From", ["what", "count"], [Block("", rows)], "Left out", notes, study.signature)
