"""`air report`: a study's tables, figures and explorer."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from air_eval.analysis.families import Family, families
from air_eval.analysis.metrics import STEP_METRICS, is_metric, metric_names
from air_eval.analysis.results import Results
from air_eval.analysis.summaries import Summaries
from air_eval.errors import AirError
from air_eval.formats.files import PathLike
from air_eval.reporting.explorer import Picture
from air_eval.reporting.figures import operations_figure
from air_eval.reporting.notes import warning_notes
from air_eval.reporting.result_tables import ResultTables, family_label
from air_eval.reporting.spatiotemporal import spatiotemporal_figure
from air_eval.reporting.step_tables import StepTables
from air_eval.reporting.style import figure_files
from air_eval.reporting.table import Table
from air_eval.reporting.text import latex_document, table_files, to_frame
from air_eval.study.folder import is_writable
from air_eval.study.publishing import name_within, publish, publish_to, require_outside
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.head_section import head_section
from air_eval.workflow.inventory import constant_notes, is_gqa, left_out_table, sources_table, synthetic_notes
from air_eval.workflow.loading import load_all, load_frames, load_index, require_sources
from air_eval.workflow.page import report_page
from air_eval.workflow.reply_section import reply_section
from air_eval.workflow.views import footnote

FOLDER = "report"
_OVER_TIME = (
    "Mean AiR-E by step depth and by time bin or glimpse; a single map makes one row. "
    "Each such panel is on the questions of its family's tables."
)
_OF_STEPS = (
    "Each step's map on each step's regions, for the sources that have step maps. "
    "Attention that follows the steps is highest on the diagonal."
)
_OPERATIONS = "Mean AiR-E by operation with 95% intervals. Grey lines are baselines."


@dataclass(frozen=True)
class Report:
    path: Path | None
    """Of `index.html`; None for a study in memory, without `out`."""
    contents: pd.DataFrame
    """Each family's table numbers, and how many sources and questions they hold."""
    notes: list[str]
    """Who was left out of the tables and why, and the warnings about sources."""
    tables: dict[str, pd.DataFrame] = field(repr=False)
    """What each CSV file holds, by its stem, such as `table-1`."""
    files: dict[str, bytes] = field(repr=False)


def _result_tables(
    layout: ResultTables, found: Sequence[Family], sources: Sequence[Results]
) -> tuple[dict[str, Table], pd.DataFrame]:
    """The tables for a paper by their stems, and each family's numbers among them."""
    tables, contents = {}, []
    for position, family in enumerate(found):
        # A family without answers leaves a number unused, so that answers added later shift no others.
        first, second = 2 * position + 1, 2 * position + 2 if layout.has_performance(family.sources) else None
        tables[f"table-{first}"] = layout.scores(family, f"Table {first}")
        if second:
            tables[f"table-{second}"] = layout.correlations(family, f"Table {second}")
        contents.append((family.name, first, second, len(family.sources), int(family.questions.sum())))
    tables["all-sources"] = layout.all_sources(sources)
    for metric in metric_names([metric for source in sources for metric in source.scores])[1:]:
        if metric not in STEP_METRICS:
            tables[f"metric-{metric}"] = layout.metric(sources, metric)
    columns = ["family", "score_table", "correlation_table", "sources", "questions"]
    return tables, pd.DataFrame(contents, columns=columns).astype({"correlation_table": "Int64"})


def _table_files(sections: Mapping[str, Mapping[str, Table]]) -> dict[str, bytes]:
    """The tables for a paper lie at the top; the many others are in folders."""
    files: dict[str, bytes] = {}
    for section, tables in sections.items():
        for stem, table in tables.items():
            on_top = section == "results"
            files |= (
                table_files(stem, table, "intervals") if on_top else table_files(f"{section}/{stem}", table)
            )
    return files


def _omissions(study: Study) -> list[str]:
    metrics = {metric for record in study.sources.values() for metric in record.metrics}
    return [
        f"The metric {metric} has no table. Install its package, or register it in this process."
        for metric in sorted(metrics)
        if not is_metric(metric)
    ] + [
        f"{record.name} has no proposals baseline, as none of its boxes were kept. Score it again."
        for record in study.sources.values()
        if record.uses_boxes and record.info.kind != "baseline" and not (record.maps_kept or record.stamp)
    ]


def _warnings(study: Study, sources: Sequence[Results]) -> list[str]:
    warnings = synthetic_notes(study)
    if simulated := [source.name for source in sources if source.info.simulated]:
        warnings.append(f"Simulated, not recorded: {', '.join(simulated)}.")
    return warnings + constant_notes(study) + _omissions(study) + warning_notes(sources)


def _spatiotemporal(
    study: Study, layout: ResultTables, found: Sequence[Family], steps: StepTables, foot: str
) -> tuple[dict[str, Table], dict[str, tuple[Figure, str]]]:
    """The figure with its caption, and the tables of its numbers. Neither if no matrix has two cells."""
    over_time = layout.over_time(found, partial(load_frames, study, layout.summaries.index))
    varies = len(over_time.columns) > 1 or any(row.part for row in over_time.rows)
    of_steps = steps.against_steps(lambda source: study.step_map_scores(source.name))
    if not (varies or of_steps):
        return {}, {}
    figure = spatiotemporal_figure(over_time if varies else None, list(of_steps.values()), foot)
    caption = " ".join([_OVER_TIME] * varies + [_OF_STEPS] * bool(of_steps))
    return ({"spatiotemporal": over_time} if varies else {}) | of_steps, {"spatiotemporal": (figure, caption)}


def _figure_files(
    figures: Mapping[str, Mapping[str, tuple[Figure, str]]],
) -> tuple[dict[str, bytes], dict[str, list[Picture]]]:
    """The files of figures that are given by folder and stem, and each folder's pictures for the page."""
    files: dict[str, bytes] = {}
    pictures: dict[str, list[Picture]] = {folder: [] for folder in figures}
    for folder, own in figures.items():
        for stem, (figure, caption) in own.items():
            files |= figure_files(path := posixpath.join(folder, stem), figure)
            pictures[folder].append(Picture(stem, files[f"{path}.png"], files[f"{path}.pdf"], caption))
    return files, pictures


def report(
    study: StudyLike,
    *,
    seed: int = 0,
    questions: int | None = None,
    out: PathLike | None = None,
    images: PathLike | None = None,
) -> Report:
    """Make every table, the figures and the explorer, and write them to `out` or the study's `report/`.

    `questions` is the most that the explorer lists. By default it is 400, or fewer with over 15 maps each.
    `images` is the folder of photos, if they have moved.
    """
    study = open_study(study, images=images)
    seen, folder = study.manifest, study.path and study.path / FOLDER
    require_sources(study)
    if out is not None and name_within(study, Path(out)) == FOLDER:
        out = None
    if out is not None:
        require_outside(study, folder := Path(out))
    elif not is_writable(study.folder):
        raise AirError(f"{study.folder}: is read-only. Give `out=`, a folder for the report.")
    index = load_index(study)
    sources = load_all(study, index)
    found = families(sources)
    layout = ResultTables(Summaries(index, seed), study.signature, synthetic_notes(study), is_gqa(study))

    foot, steps = footnote(study, sources), StepTables(layout, sources)
    results, contents = _result_tables(layout, found, sources)
    over_time, figures = _spatiotemporal(study, layout, found, steps, foot)
    sections = {
        "results": results,
        "breakdowns": dict(layout.breakdowns(sources, study.tags)) | over_time,
        "sources": {
            "sources": sources_table(study, sources),
            "left-out": left_out_table(study, index, sources),
        },
    }
    heads, of_heads = head_section(study, layout, sources)
    further = list(filter(None, (steps.section(), heads, reply_section(study, layout, sources))))
    panels = [
        (family_label(family), results[f"table-{n}"]) for family, n in zip(found, contents["score_table"])
    ]
    figures["operations"] = operations_figure(panels, foot), _OPERATIONS
    drawn, pictures = _figure_files({"": figures} | {section.folder: section.figures for section in further})
    tables = sections | {section.folder: section.tables for section in further}
    in_document = [*results, *(f"{section.folder}/{stem}" for section in further for stem in section.tables)]
    files = _table_files(tables) | {"tables.tex": latex_document(in_document).encode()} | drawn | of_heads

    files["index.html"] = report_page(
        study,
        index,
        sources,
        findings=[],
        warnings=_warnings(study, sources),
        sections=sections,
        further=further,
        figures=pictures,
        questions=questions,
        seed=seed,
    )
    study.require_unchanged(seen)
    if out is not None:
        publish_to(Path(out), files)
    elif study.path:
        publish(study, seen, FOLDER, files)
    return Report(
        folder and folder / "index.html",
        contents,
        [f"{family.name}: {note}" for family in found for note in family.notes]
        + _omissions(study)
        + warning_notes(sources),
        {stem: to_frame(table).infer_objects() for own in tables.values() for stem, table in own.items()},
        files,
    )
