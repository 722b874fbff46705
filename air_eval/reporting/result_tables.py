"""A study's statistics as tables: the paper's pair for each family, all sources, and breakdowns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np
import pandas as pd

from air_eval.analysis.families import Family, names, with_own_answers
from air_eval.analysis.metrics import METRICS
from air_eval.analysis.results import Results, StepIndex
from air_eval.analysis.statistics import ALL
from air_eval.analysis.summaries import Summaries, by_depth, by_outcome, by_region_size, by_type
from air_eval.reporting.table import Block, Cell, Row, Table

SIGNIFICANCE = 0.05
PERFORMANCE = {
    "share": "the share of people who answered correctly",
    "probability": "the probability given to the right answer",
    "correct": "1 for a right answer and 0 for a wrong one",
}
MARKS = {
    "baseline": "Baselines are for reference: an AiR-E of 0 is not chance.",
    "simulated": "Simulated sources are computed, not recorded.",
    "supervised": "Supervised maps were chosen or weighted by looking at regions.",
}
SYNTHETIC = "Synthetic data: generated scenes and questions, not GQA's."
_POINTS = (
    "r has one point per question, and p takes the points as independent. "
    "A dash means under three points or no variance."
)
_OWN = "Each source is on all of its own questions, so rows with different questions are not comparable."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _mean_cells(means: pd.DataFrame, columns: Sequence[str]) -> list[Cell]:
    rows = means.loc[list(columns)].itertuples()
    return [Cell(row.mean, row.low, row.high, details={"n": row.n}) for row in rows]


def _correlation_cells(correlation: pd.DataFrame) -> list[Cell]:
    return [
        Cell(
            row.r,
            row.low,
            row.high,
            bold=bool(row.r > 0 and row.p < SIGNIFICANCE),
            details={"n": row.n, "p": row.p, "p_holm": row.p_holm, "rho": row.rho},
        )
        for row in correlation.itertuples()
    ]


def _row(source: Results, cells: Sequence[Cell], part: str = "") -> Row:
    return Row(source.name, cells, source.marks, source.is_baseline, part)


def _counted_row(source: Results, questions: np.ndarray, cells: Sequence[Cell]) -> Row:
    return _row(source, [Cell(int(questions.sum())), *cells])


def _with_best_in_bold(rows: Sequence[Row]) -> list[Row]:
    """Values that are equal as printed share the best place. Baselines do not compete, nor one row alone."""
    values = np.array([[cell.value for cell in row.cells] for row in rows], float).round(3)
    values[[row.apart for row in rows]] = np.nan
    is_best = (values == np.fmax.reduce(values)) & (np.isfinite(values).sum(axis=0) > 1)
    return [
        replace(row, cells=[replace(cell, bold=bool(best)) for cell, best in zip(row.cells, bests)])
        for row, bests in zip(rows, is_best)
    ]


def undefined_notes(index: StepIndex, sources: Iterable[Results], metric: str) -> list[str]:
    """Who has questions with an AiR-E but no value of a metric that refuses signed maps."""
    notes = []
    for source in () if METRICS[metric].takes_signed else sources:
        lacks = index.has_region & np.isfinite(source.scores["air_e"]) & np.isnan(source.scores[metric])
        if count := index.questions_with(lacks).sum():
            notes.append(
                f"{METRICS[metric].label} is undefined for signed maps: {source.name} has no value for "
                f"{count:,} of {counted(source.questions.sum(), 'question')}."
            )
    return notes


def _performance_notes(
    sources: Sequence[Results], answered: Sequence[Results], questions: np.ndarray | None = None
) -> list[str]:
    """What performance means for each source, and who lacks answers to some or all of the questions."""
    notes = [
        f"Performance of {names(alike)}: {meaning}."
        for kind, meaning in PERFORMANCE.items()
        if (alike := [source for source in answered if source.performance_kind == kind])
    ]
    for source in answered:
        asked = source.performance[source.questions if questions is None else questions]
        if (known := int(np.isfinite(asked).sum())) < len(asked):
            notes.append(f"{source.name} has answers to {known:,} of {counted(len(asked), 'question')}.")
    if not answered:
        notes.append("No source here has answers.")
    elif silent := [s for s in sources if s.info.kind == "model" and not s.performance_kind]:
        notes.append(f"No answers were given for {names(silent)}.")
    return notes


@dataclass(frozen=True)
class ResultTables:
    """Makes each table of one study."""

    summaries: Summaries
    signature: str
    synthetic: bool

    @property
    def operations(self) -> list[str]:
        return list(self.summaries.index.operation.categories)

    def _table(
        self, title: str, caption: str, columns: Sequence[str], blocks: Sequence[Block], notes: Sequence[str]
    ) -> Table:
        blocks = [block for block in blocks if block.rows]
        marks = {mark for block in blocks for row in block.rows for mark in row.marks}
        notes = [*notes, *(meaning for mark, meaning in MARKS.items() if mark in marks)]
        caption = f"{caption} {SYNTHETIC}" if self.synthetic else caption
        return Table(caption, "Attention", columns, blocks, title, notes, self.signature)

    def _on(self, family: Family) -> str:
        images = len(np.unique(self.summaries.index.image[family.questions]))
        questions = counted(int(family.questions.sum()), "question")
        return f"on the {questions} ({counted(images, 'image')}) that the rows share"

    def scores(self, family: Family, title: str) -> Table:
        summaries, questions, columns = self.summaries, family.questions, self.operations
        scores = [_row(s, _mean_cells(summaries.scores(s, questions), columns)) for s in family.sources]
        scores, answered = _with_best_in_bold(scores), with_own_answers(family.sources)
        accuracy = [_row(s, _mean_cells(summaries.accuracy(s, questions), columns)) for s in answered]
        caption = f"AiR-E scores and task performance of {family.name}, {self._on(family)}."
        if any(cell.bold for row in scores for cell in row.cells):
            caption += " Bold marks the best attention, baselines apart."
        blocks = [Block("AiR-E", scores), Block("Accuracy", accuracy)]
        notes = family.notes + family.baseline_notes + _performance_notes(family.sources, answered, questions)
        return self._table(title, caption, columns, blocks, notes)

    def correlations(self, family: Family, title: str) -> Table:
        answered = with_own_answers(family.sources)
        # With no answers at all the table stays, empty, so that the next family's numbers do not shift.
        shown = answered or [s for s in family.sources if not s.is_baseline] or family.sources
        rows = [_row(s, _correlation_cells(self.summaries.correlation(s, family.questions))) for s in shown]
        caption = (
            f"Pearson's r between AiR-E and task performance of {family.name}, {self._on(family)}. "
            f"Bold marks significant positive correlations (p < {SIGNIFICANCE})."
        )
        notes = [
            _POINTS,
            *family.notes,
            *_performance_notes(family.sources, answered, family.questions),
        ]
        return self._table(title, caption, self.operations, [Block("", rows)], notes)

    def _own_scores(self, sources: Iterable[Results], metric: str) -> list[Row]:
        columns = [*self.operations, ALL]
        return [
            _counted_row(s, s.questions, _mean_cells(self.summaries.scores(s, s.questions, metric), columns))
            for s in sources
        ]

    def all_sources(self, sources: Sequence[Results]) -> Table:
        summaries, columns = self.summaries, [*self.operations, ALL]
        answered = [source for source in sources if source.performance_kind]
        accuracy = [
            _counted_row(s, s.answered, _mean_cells(summaries.accuracy(s, s.questions), columns))
            for s in with_own_answers(sources)
        ]
        correlation = [
            _counted_row(
                s, s.answered, [*_correlation_cells(summaries.correlation(s, s.questions)), Cell("")]
            )
            for s in answered
        ]
        blocks = [
            Block("AiR-E", self._own_scores(sources, "air_e")),
            Block("Accuracy", accuracy),
            Block("Pearson's r", correlation),
        ]
        caption = (
            "AiR-E, task performance and their correlation for every source. "
            f"Bold marks significant positive correlations (p < {SIGNIFICANCE})."
        )
        notes = [_OWN, *[_POINTS] * bool(answered), *_performance_notes(sources, answered)]
        return self._table("All sources", caption, ["questions", *columns], blocks, notes)

    def metric(self, sources: Sequence[Results], metric: str) -> Table:
        label, scored = METRICS[metric].label, [source for source in sources if metric in source.scores]
        rows = self._own_scores(scored, metric)
        notes = [_OWN, *undefined_notes(self.summaries.index, scored, metric)]
        caption = f"{label[0].upper()}{label[1:]} on each step's regions, for the sources scored with it."
        return self._table(label, caption, ["questions", *self.operations, ALL], [Block("", rows)], notes)

    def _breakdown(
        self,
        name: str,
        about: str,
        sources: Sequence[Results],
        groups: Callable[[Results], pd.Categorical],
        questions: Callable[[Results], np.ndarray] = attrgetter("questions"),
    ) -> Table:
        columns = list(groups(sources[0]).categories)
        rows = [
            _counted_row(
                s, questions(s), _mean_cells(self.summaries.by(s, questions(s), name, groups(s)), columns)
            )
            for s in sources
        ]
        caption = f"Mean AiR-E by {about}."
        return self._table(f"By {name}", caption, ["questions", *columns], [Block("", rows)], [_OWN])

    def breakdowns(self, sources: Sequence[Results], right: Mapping[str, np.ndarray]) -> dict[str, Table]:
        """By file stem. A breakdown for which the study has no data is absent."""
        index = self.summaries.index
        types, depths, sizes = by_type(index), by_depth(index), by_region_size(index)
        tables = {}
        if len(types.categories):
            tables["by-type"] = self._breakdown("type", "the question's type", sources, lambda _: types)
        tables["by-depth"] = self._breakdown(
            "depth", "the step's depth in its program", sources, lambda _: depths
        )
        about = "the share of the image that the step's largest region covers"
        tables["by-region-size"] = self._breakdown("region size", about, sources, lambda _: sizes)
        if answered := with_own_answers(sources):
            about = (
                "whether the source answered correctly. For people, and where a model's answer is unknown, "
                "a performance above 0.5 counts as right"
            )
            tables["by-outcome"] = self._breakdown(
                "outcome", about, answered, lambda s: by_outcome(index, right[s.name]), attrgetter("answered")
            )
        return tables

    def over_time(self, families: Sequence[Family], frames: Callable[[Results], pd.DataFrame]) -> Table:
        """The numbers of the spatiotemporal figure: a block per family, a row per source and frame."""
        index = self.summaries.index
        shown = np.logical_or.reduce([family.questions for family in families])[index.question]
        columns = list(by_depth(index).categories)[: index.depth[shown].max(initial=1)]
        blocks = [
            Block(
                f"{family.name}, {counted(int(family.questions.sum()), 'question')}",
                [
                    _row(source, _mean_cells(means, columns), label)
                    for source in family.sources
                    for label, means in self.summaries.over_time(
                        source, frames(source), family.questions
                    ).items()
                ],
            )
            for family in families
        ]
        caption = "Mean AiR-E by the step's depth (columns) and by time bin or glimpse (rows)."
        return self._table(
            "Over time", caption, columns, blocks, ["Each block is on the questions of its family."]
        )
