"""`air report`: a study's tables, figures and explorer."""

import posixpath
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from air_eval.analysis.confounds import Confounds
from air_eval.analysis.contrasts import Compare, hold_contests
from air_eval.analysis.families import Family, chosen_family, families
from air_eval.analysis.metrics import STEP_METRICS, is_metric, metric_names
from air_eval.analysis.results import Results, StepIndex
from air_eval.analysis.summaries import Summaries
from air_eval.errors import AirError
from air_eval.formats.files import PathLike
from air_eval.reporting.difference_tables import difference_tables
from air_eval.reporting.explorer import Picture
from air_eval.reporting.figures import operations_figure
from air_eval.reporting.findings import correlation_findings, difference_findings, findings_markdown
from air_eval.reporting.notebook import fragment
from air_eval.reporting.notes import counted, warning_notes
from air_eval.reporting.plots import plot_rows
from air_eval.reporting.result_tables import ResultTables, family_label
from air_eval.reporting.spatiotemporal import spatiotemporal_figure
from air_eval.reporting.step_tables import StepTables
from air_eval.reporting.style import figure_files
from air_eval.reporting.table import Table
from air_eval.reporting.text import latex_document, table_files, to_frame
from air_eval.study.folder import is_writable
from air_eval.study.publishing import CHOSEN_REPORT, REPORT, name_within, publish, publish_to, require_outside
from air_eval.study.study import Study, StudyLike, open_study
from air_eval.workflow.default_baselines import default_baselines
from air_eval.workflow.head_section import head_section
from air_eval.workflow.inventory import constant_notes, is_gqa, sources_table, synthetic_notes
from air_eval.workflow.left_out import left_out
from air_eval.workflow.loading import load_all, load_frames, load_index, load_named, require_sources
from air_eval.workflow.matching import compare_pairs
from air_eval.workflow.page import report_page
from air_eval.workflow.reply_section import reply_section
from air_eval.workflow.views import footnote

_MOST_MATCHED = 5000
"""Questions on which a pair's resolutions are matched, as that scores their maps again."""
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
    findings: list[str] = field(default_factory=list)
    """What the study shows, in plain sentences, and last the warnings."""
    main: dict[str, Table] = field(default_factory=dict, repr=False)
    """The tables for a paper, by their stems."""
    about_data: Sequence[str] = field(default=(), repr=False)
    """Says so if the data are synthetic."""

    def plot(self, ax: Axes | None = None, *, group: str | None = None) -> Axes:
        """Draw the AiR-E of a `group`, by default the first, with 95% intervals, on `ax` or a new figure."""
        groups = self.contents["family"].tolist()
        if group is not None and group not in groups:
            raise AirError(f"The report has no group {group!r}. It has {', '.join(groups)}.")
        own = self.contents.iloc[0 if group is None else groups.index(group)]
        table, title = self.main[f"table-{own['score_table']}"], f"{own['family']}, "
        title += counted(own["questions"], "question")
        notes = [" ".join(self.about_data), table.signature]
        return plot_rows(ax, table.blocks[0].rows, table.columns, title, "Mean AiR-E", notes)

    def _repr_html_(self) -> str:
        tables = [table for stem, table in self.main.items() if stem.startswith("table-")]
        return fragment(
            "Report",
            tables[0].signature,
            [table.with_counts() for table in tables],
            points=[finding for finding in self.findings if finding not in self.notes],
            warnings=self.notes,
            notes=[f"Open {self.path} for all of it."] * bool(self.path),
        )


def _numbered_tables(layout: ResultTables, found: Sequence[Family]) -> tuple[dict[str, Table], pd.DataFrame]:
    """By their stems, with each family's numbers among them."""
    tables, contents = {}, []
    for position, family in enumerate(found):
        # A family without answers leaves a number unused, so that answers added later shift no others.
        first, second = 2 * position + 1, 2 * position + 2 if layout.has_performance(family.sources) else None
        tables[f"table-{first}"] = layout.scores(family, f"Table {first}")
        if second:
            tables[f"table-{second}"] = layout.correlations(family, f"Table {second}")
        contents.append((family.name, first, second, len(family.sources), int(family.questions.sum())))
    columns = ["family", "score_table", "correlation_table", "sources", "questions"]
    return tables, pd.DataFrame(contents, columns=columns).astype({"correlation_table": "Int64"})


def _of_all_sources(layout: ResultTables, sources: Sequence[Results]) -> dict[str, Table]:
    metrics = metric_names([metric for source in sources for metric in source.scores])[1:]
    return {"all-sources": layout.all_sources(sources)} | {
        f"metric-{metric}": layout.metric(sources, metric) for metric in metrics if metric not in STEP_METRICS
    }


def _tested(
    study: Study, layout: ResultTables, found: Sequence[Family], sources: Sequence[Results], compare: Compare
) -> tuple[dict[str, Table], list[str]]:
    """The tables of differences and of adjusted correlations, and the findings that rest on them."""
    summaries, index = layout.summaries, layout.summaries.index
    held = hold_contests(index, found, sources, compare)
    tables, findings = difference_tables(layout, held), difference_findings(held)
    if answered := [source for source in sources if source.has_own_answers]:
        at_hand = [source for source in sources if source.baseline == "center" and not source.is_stored]
        confounds = Confounds(
            index, (at_hand or default_baselines(study, index))[0].scores, study.tags["type"]
        )
        adjusted = {s.name: summaries.adjusted_correlation(s, s.questions, confounds) for s in answered}
        plain = {s.name: summaries.correlation(s, s.questions) for s in answered}
        tables["adjusted-correlations"] = layout.adjusted(answered, adjusted)
        findings += correlation_findings(answered, plain, adjusted)
    return tables, findings


def _table_files(sections: Mapping[str, Mapping[str, Table]]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for section, tables in sections.items():
        for stem, table in tables.items():
            other = f"plain/{stem}" if table.in_full else f"intervals/{stem}-intervals"
            place = (f"tables/{stem}", other) if section == "results" else (f"{section}/{stem}", "")
            files |= table_files(place[0], table, place[1])
    return files


def _chosen(study: Study, index: StepIndex, names: Sequence[str]) -> list[Results]:
    sources = load_named(study, index, names)
    if not any(source.is_stored for source in sources):
        raise AirError(f"`sources=` must name at least one that was scored: {', '.join(study.sources)}.")
    for name, count in Counter(source.name for source in sources).items():
        if count > 1:
            raise AirError(f"{name!r} is given twice as `sources=`. Give it once.")
    return sources


def _omissions(study: Study, sources: Sequence[Results]) -> list[str]:
    records = [study.sources[source.name] for source in sources if source.is_stored]
    metrics = {metric for record in records for metric in record.metrics}
    return [
        f"The metric {metric} has no table. Install its package, or register it in this process."
        for metric in sorted(metrics)
        if not is_metric(metric)
    ] + [
        f"{record.name} has no proposals baseline, as none of its boxes were kept. Score it again."
        for record in records
        if record.uses_boxes and record.info.kind != "baseline" and not (record.maps_kept or record.stamp)
    ]


def _warnings(study: Study, sources: Sequence[Results]) -> list[str]:
    warnings = synthetic_notes(study)
    if simulated := [source.name for source in sources if source.info.simulated]:
        warnings.append(f"Simulated, not recorded: {', '.join(simulated)}.")
    if supervised := [source.name for source in sources if source.info.supervised]:
        warnings.append(
            f"Supervised, and so chosen, weighted or trained by looking at regions: {', '.join(supervised)}."
        )
    return warnings + constant_notes(study) + _omissions(study, sources) + warning_notes(sources)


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
    sources: Sequence[str] | None = None,
    seed: int = 0,
    questions: int | None = None,
    out: PathLike | None = None,
    images: PathLike | None = None,
) -> Report:
    """Make the findings, every table, the figures and the explorer of a `study`, and write them to a folder.

    Args:
        sources: Report on these alone, as the rows of one table in this order. `center` and `proposals`
            may be named without having been scored. The study's own report is then left as it is.
        seed: Of the resamples.
        questions: The most questions whose pictures the explorer holds. Every question is listed with its
            scores. By default, as many as fit in about 12 MB.
        out: The folder. By default the study's `report/`, or `report-chosen/` with `sources`.
        images: The folder of photos, if they have moved.
    """
    study = open_study(study, images=images)
    seen, name = study.manifest, REPORT if sources is None else CHOSEN_REPORT
    require_sources(study)
    if out is not None and (within := name_within(study, Path(out))) in (REPORT, CHOSEN_REPORT):
        out, name = None, within
    folder = study.path and study.path / name
    if out is not None:
        require_outside(study, folder := Path(out))
    elif not is_writable(study.folder):
        raise AirError(f"{study.folder}: is read-only. Give `out=`, a folder for the report.")
    index = load_index(study)
    if sources is None:
        found = families(shown := load_all(study, index))
    else:
        found = [
            chosen_family(shown := _chosen(study, index, [sources] if isinstance(sources, str) else sources))
        ]
    made = _made(study, Summaries(index, seed), found, shown, questions)
    study.require_unchanged(seen)
    if out is not None:
        publish_to(Path(out), made.files)
    elif study.path:
        publish(study, seen, name, made.files)
    return replace(made, path=folder and folder / "index.html")


def _is_the_demo(study: Study, found: Sequence[Family]) -> bool:
    """It stands for the AiR supplement: made-up GQA, with people on top of its tables."""
    has_people = any(source.info.kind == "human" for source in found[0].sources)
    return is_gqa(study) and study.manifest.conventions.synthetic and has_people and not found[0].is_chosen


def _made(
    study: Study,
    summaries: Summaries,
    found: Sequence[Family],
    sources: Sequence[Results],
    questions: int | None,
) -> Report:
    index, about = summaries.index, synthetic_notes(study)
    layout = ResultTables(summaries, study.signature, about, is_gqa(study), _is_the_demo(study, found))
    compare = partial(
        compare_pairs, study, index, groups=index.operation, seed=summaries.seed, most_questions=_MOST_MATCHED
    )
    foot, steps = footnote(study, sources), StepTables(layout, sources, compare)
    numbered, contents = _numbered_tables(layout, found)
    tested, findings = _tested(study, layout, found, sources, compare)
    main, warnings = numbered | tested, _warnings(study, sources)
    over_time, figures = _spatiotemporal(study, layout, found, steps, foot)
    omitted, ids_file = left_out(study, index, sources)
    sections = {
        "results": main | _of_all_sources(layout, sources),
        "breakdowns": dict(layout.breakdowns(sources, study.tags)) | over_time,
        "sources": {"sources": sources_table(study, sources), "left-out": omitted},
    }
    heads, of_heads = head_section(study, layout, sources)
    further = list(filter(None, (steps.section(), heads, reply_section(study, layout, sources))))
    scored = layout.with_values([m for family in found for m in layout.means_of(family)]) or layout.operations
    panels = [(family_label(family), layout.score_rows(family, scored)) for family in found]
    figures["operations"] = operations_figure(panels, scored, foot), _OPERATIONS
    drawn, pictures = _figure_files({"": figures} | {section.folder: section.figures for section in further})
    tables = sections | {section.folder: section.tables for section in further}
    files = _table_files(tables) | drawn | of_heads | ids_file

    in_document = [f"tables/{stem}" for stem in sections["results"]]
    in_document += [f"{section.folder}/{stem}" for section in further for stem in section.tables]
    with_warnings = findings + warnings
    files["tables.tex"] = latex_document(in_document).encode()
    files["tables.md"] = b"\n".join(files[f"tables/{stem}.md"] for stem in main)
    files["findings.md"] = findings_markdown(with_warnings, study.signature).encode()
    files["index.html"] = report_page(
        study,
        index,
        sources,
        findings=findings,
        warnings=warnings,
        sections=sections,
        further=further,
        figures=pictures,
        questions=questions,
        seed=summaries.seed,
    )
    notes = [f"{family.name}: {note}" for family in found for note in family.notes]
    return Report(
        None,
        contents,
        notes + _omissions(study, sources) + warning_notes(sources),
        {stem: to_frame(table).infer_objects() for own in tables.values() for stem, table in own.items()},
        files,
        with_warnings,
        main,
        about,
    )
