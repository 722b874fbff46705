"""How a study and its scores show and plot themselves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from air_eval.analysis.metrics import STEP_METRICS, find_metric
from air_eval.analysis.statistics import ALL
from air_eval.analysis.summaries import Summaries
from air_eval.attention.maps import SourceInfo
from air_eval.errors import AirError
from air_eval.reporting.notebook import fragment
from air_eval.reporting.notes import counted, origin_notes
from air_eval.reporting.result_tables import mean_cells, source_row
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.study.study import Study
from air_eval.workflow.adding import SAME_STEPS, Scored
from air_eval.workflow.checks import checked_info
from air_eval.workflow.inventory import synthetic_notes
from air_eval.workflow.loading import load_index, load_named, require_metric, require_sources

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OWN = "Each source is on its own questions. Test a difference with air_eval.compare()."


def _row(name: str, info: SourceInfo, values: Sequence[Any]) -> Row:
    return Row(name, list(map(Cell, values)), info.marks, info.kind == "baseline", warnings=info.warnings)


def _counts(what: str, counts: dict[str, int]) -> list[str]:
    return [f"{what}: {'; '.join(f'{count:,} {why}' for why, count in counts.items())}."] * bool(counts)


def _sources(study: Study) -> Table:
    rows = []
    for name, record in study.sources.items():
        try:
            info, scores = checked_info(study, name), study.score_columns(name, ["air_e"])
            count, mean = scores["question"][scores["air_e"].notna()].nunique(), scores["air_e"].mean()
        except AirError as error:  # The list of sources is most needed when one of them is at fault.
            info, count, mean = SourceInfo(record.info.kind, warnings=(str(error),)), None, None
        accuracy = record.accuracy if record.all_were_right is None else None
        rows.append(_row(name, info, [count, mean, accuracy, record.read_as, record.info.group]))
    columns = ["questions", "AiR-E", "accuracy", "read as", "group"]
    if not any(record.info.group for record in study.sources.values()):
        rows, columns = [row.cut(range(len(columns) - 1)) for row in rows], columns[:-1]
    return Table("", "Source", columns, [Block("", rows)], notes=[_OWN] * (len(rows) > 1))


def study_html(study: Study) -> str:
    study.refresh()
    summary = study.manifest.summary
    used = {name: counts for name, counts in summary.operations.items() if counts.steps}
    rows = [
        Row("steps", [Cell(counts.steps) for counts in used.values()]),
        Row("with no region", [Cell(counts.no_region) for counts in used.values()]),
    ]
    sizes = counted(summary.questions, "question"), counted(len(study.sources), "source")
    return fragment(
        f"Study {study.path.name if study.path else 'in memory'}: {', '.join(sizes)}",
        study.signature,
        [Table("", "", list(used), [Block("", rows)]), *([_sources(study)] if study.sources else [])],
        warnings=synthetic_notes(study),
        notes=_counts("Questions left out", summary.left_out),
    )


def _label(metric: str) -> str:
    return "AiR-E on the steps that have a map" if metric == SAME_STEPS else find_metric(metric).label


def scored_html(scored: Scored) -> str:
    """From what the scoring itself found, whatever has become of the study."""
    infos, blocks = {record.name: record.info for record in scored.sources}, dict[str, list[Row]]()
    columns = [
        column
        for column in scored.means[0]
        if column not in ("source", "metric") and not np.isnan([own[column] for own in scored.means]).all()
    ]
    for means in scored.means:
        row = _row(means["source"], infos[means["source"]], [means[column] for column in columns])
        blocks.setdefault(_label(means["metric"]), []).append(row)
    notes = list(scored.notes)
    for record in scored.sources:
        notes += [f"{record.name} is read as {record.read_as}."] * bool(record.read_as)
        notes += [f"{record.name} is in the group {record.info.group}."] * bool(record.info.group)
        if record.graded and record.all_were_right is None:
            notes.append(f"Its accuracy is {record.accuracy:.3f}, on {counted(record.graded, 'question')}.")
        notes += _counts("Left out or without a value", record.left_out)
    table = Table("", "Source", columns, [Block(*own) for own in blocks.items()], notes=notes)
    heading, study = "Mean over scored steps", scored.study
    if not scored.are_stored():
        return fragment(heading, "", [table], warnings=["The study no longer holds these scores."])
    return fragment(heading, study.signature, [table], warnings=synthetic_notes(study))


def plot_scores(study: Study, ax: "Axes | None", sources: Sequence[str] | None, metric: str) -> "Axes":
    from air_eval.reporting.plots import plot_rows

    study.refresh()
    require_sources(study)
    seen, index = study.manifest, load_index(study)
    asked = [sources] if isinstance(sources, str) else list(study.sources if sources is None else sources)
    if not asked:
        raise AirError("`sources=` is empty. Name some, or leave it out for all.")
    named = load_named(study, index, asked)
    require_metric(study, metric, [source.name for source in named])
    shown = [source for source in named if metric in source.scores]
    questions = np.logical_or.reduce([source.questions for source in shown])
    if metric not in STEP_METRICS and not any(source.is_baseline for source in shown):
        shown += [s for s in load_named(study, index, ["center"]) if s.is_baseline and metric in s.scores]
    study.require_unchanged(seen)
    # A baseline has every question of the study, and is a reference only on those of the others.
    if studied := [source.questions for source in shown if not source.is_baseline]:
        questions = np.logical_or.reduce(studied)
    means = [Summaries(index).scores(source, source.questions & questions, metric) for source in shown]
    columns = [name for name in study.operations if any(own.loc[name, "n"] for own in means)]
    columns += [ALL] * (len(columns) != 1)
    rows = []
    for source, own in zip(shown, means):
        count = int((source.questions & questions).sum())
        row = source_row(source, mean_cells(own, columns))
        rows.append(replace(row, fewer=count if count < questions.sum() else None))
    notes = ["A source with n is on only so many of the questions."] * any(r.fewer is not None for r in rows)
    notes += [f"No {metric}: {source.name}." for source in named if metric not in source.scores]
    notes += [*origin_notes(shown), *synthetic_notes(study)]
    title, label = f"On {counted(int(questions.sum()), 'question')} with a score", find_metric(metric).label
    return plot_rows(ax, rows, columns, title, f"Mean {label}", [" ".join(notes), study.signature])
