"""A study's statistics as tables: the paper's pair for each family, all sources, and breakdowns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.analysis.families import Family, names
from air_eval.analysis.metrics import find_metric
from air_eval.analysis.results import Frames, Results
from air_eval.analysis.statistics import ALL
from air_eval.analysis.strata import by_depth, by_outcome, by_region_size, by_tag
from air_eval.analysis.summaries import Summaries
from air_eval.reporting.file_names import distinct_stem
from air_eval.reporting.notes import (
    correlation_notes,
    counted,
    lacking_notes,
    origin_notes,
    tag_notes,
    unanswered_notes,
    undefined_notes,
)
from air_eval.reporting.table import Block, Cell, Row, Table

SIGNIFICANCE = 0.05
MARKS = {
    "baseline": "Baselines are for reference: an AiR-E of 0 is not chance.",
    "simulated": "Simulated sources are computed, not recorded.",
    "supervised": "Supervised maps were chosen or weighted by looking at regions.",
}
SIGNIFICANT = f"Bold marks significant positive correlations (p < {SIGNIFICANCE}, clustered by image)."
ACCURACY, PROBABILITY = "Accuracy", "Probability"
_OUTCOMES = {
    ACCURACY: "Accuracy is the share of right answers.",
    PROBABILITY: "Probability is the mean probability given to the right answer.",
}
_PART_CREDIT = "An answer that is partly right counts by its credit."
_OWN = "Each source is on all of its own questions, so rows with different questions are not comparable."


def mean_cells(means: pd.DataFrame, columns: Sequence[str | int]) -> list[Cell]:
    rows = means.loc[list(columns)].itertuples()
    return [Cell(row.mean, row.low, row.high, details={"n": row.n, "images": row.images}) for row in rows]


def correlation_cells(correlation: pd.DataFrame) -> list[Cell]:
    return [
        Cell(
            row.r,
            row.low,
            row.high,
            bold=bool(row.r > 0 and row.p < SIGNIFICANCE),
            details={
                name: getattr(row, name) for name in ("n", "images", "p", "p_holm", "rho", "p_independent")
            },
        )
        for row in correlation.drop(ALL).itertuples()
    ]


def family_label(family: Family) -> str:
    return f"{family.name}, {counted(int(family.questions.sum()), 'question')}"


def source_row(source: Results, cells: Sequence[Cell], part: str = "") -> Row:
    return Row(source.name, cells, source.marks, source.is_baseline, part, source.info.warnings)


def against(source: Results, row: Row) -> Row:
    """A row of correlations says in the CSV file, too, what they are with."""
    return replace(row, details={"performance": source.performance_kind or ""})


def counted_row(source: Results, questions: np.ndarray, cells: Sequence[Cell]) -> Row:
    return source_row(source, [Cell(int(questions.sum())), *cells])


def _with_best_in_bold(rows: Sequence[Row]) -> list[Row]:
    """Values equal as printed share the place. There is no best of one row, of baselines or on few images."""
    values = np.array([[cell.value for cell in row.cells] for row in rows], float).round(3)
    values[[row.apart for row in rows]] = np.nan
    images = np.array([[cell.details["images"] for cell in row.cells] for row in rows])
    is_contest = (np.isfinite(values).sum(axis=0) > 1) & ~(np.isfinite(values) & (images < MIN_IMAGES)).any(
        axis=0
    )
    is_best = (values == np.fmax.reduce(values)) & is_contest
    return [
        replace(row, cells=[replace(cell, bold=bool(best)) for cell, best in zip(row.cells, bests)])
        for row, bests in zip(rows, is_best)
    ]


@dataclass(frozen=True)
class ResultTables:
    """Makes each table of one study."""

    summaries: Summaries
    signature: str
    about_data: Sequence[str]
    """What every caption says of the data."""
    as_in_paper: bool
    """Each family has the AiR supplement's pair of tables, even if it has no answers to fill them."""

    @property
    def operations(self) -> list[str]:
        return list(self.summaries.index.operation.categories)

    @property
    def with_total(self) -> list[str]:
        """The total of one operation would only repeat it."""
        return [*self.operations, *[ALL] * (len(self.operations) > 1)]

    def has_performance(self, sources: Sequence[Results]) -> bool:
        return self.as_in_paper or any(source.performance_kind for source in sources)

    def table(
        self, title: str, caption: str, columns: Sequence[str], blocks: Sequence[Block], notes: Sequence[str]
    ) -> Table:
        """With the study's signature, and what the rows' marks mean. Empty blocks are dropped."""
        blocks = [block for block in blocks if block.rows]
        marks = {mark for block in blocks for row in block.rows for mark in row.marks}
        notes = [*notes, *(meaning for mark, meaning in MARKS.items() if mark in marks)]
        caption = " ".join([caption, *self.about_data])
        return Table(caption, "Attention", columns, blocks, title, notes, self.signature, folds=True)

    def _on(self, family: Family) -> str:
        images = len(np.unique(self.summaries.index.image[family.questions]))
        questions = counted(int(family.questions.sum()), "question")
        return f"on the {questions} ({counted(images, 'image')}) on which every source has a score"

    def _outcome_blocks(
        self, sources: Sequence[Results], columns: Sequence[str], shared: np.ndarray | None = None
    ) -> tuple[list[Block], list[str]]:
        """Accuracy and mean probability, with their notes: on `shared`, or counted on each source's own."""
        answered = [source for source in sources if source.has_own_answers]
        graded = [source for source in answered if np.isfinite(source.correct).any()]
        likely = [source for source in answered if source.performance_kind == "probability"]
        kinds: list[tuple[str, list[Results], Literal["correct", "performance"], str]] = [
            (ACCURACY, graded, "correct", "answers to"),
            (PROBABILITY, likely, "performance", "probabilities for"),
        ]
        blocks, notes = [], []
        for label, members, column, what in kinds:
            rows = []
            notes += [_OUTCOMES[label]] * bool(members)
            for source in members:
                values, questions = getattr(source, column), source.attended if shared is None else shared
                cells = mean_cells(self.summaries.outcomes(source, questions, column), columns)
                known = questions & np.isfinite(values)
                rows.append(
                    counted_row(source, known, cells) if shared is None else source_row(source, cells)
                )
                notes += lacking_notes(source, values, questions, what)
            blocks.append(Block(label, rows))
        notes += [_PART_CREDIT] * any(source.has_part_credit for source in graded)
        if ungraded := [source for source in likely if np.isnan(source.correct).all()]:
            notes.append(f"There is no accuracy for {names(ungraded)}, as only probabilities were given.")
        return blocks, notes + unanswered_notes(sources) * self.has_performance(sources)

    def scores(self, family: Family, title: str) -> Table:
        summaries, questions, columns = self.summaries, family.questions, self.operations
        scores = _with_best_in_bold(
            [source_row(s, mean_cells(summaries.scores(s, questions), columns)) for s in family.sources]
        )
        outcomes, outcome_notes = self._outcome_blocks(family.sources, columns, questions)
        what = "AiR-E scores" + " and task performance" * self.has_performance(family.sources)
        caption = f"{what} of {family.name}, {self._on(family)}."
        if any(cell.bold for row in scores for cell in row.cells):
            caption += f" Bold marks the best attention on {MIN_IMAGES} images or more, baselines apart."
        notes = family.notes + family.baseline_notes + outcome_notes + origin_notes(family.sources)
        return self.table(title, caption, columns, [Block("AiR-E", scores), *outcomes], notes)

    def correlations(self, family: Family, title: str) -> Table:
        answered, questions = (
            [source for source in family.sources if source.has_own_answers],
            family.questions,
        )
        groups = [source for source in family.sources if not source.is_baseline] or family.sources
        shown = answered or groups
        rows = [
            against(s, source_row(s, correlation_cells(self.summaries.correlation(s, questions))))
            for s in shown
        ]
        caption = f"Pearson's r between AiR-E and task performance of {family.name}, {self._on(family)}."
        notes = [*correlation_notes(shown), *family.notes, *unanswered_notes(family.sources)]
        for source in answered:
            notes += lacking_notes(source, source.performance, questions, "a performance on")
        return self.table(title, f"{caption} {SIGNIFICANT}", self.operations, [Block("", rows)], notes)

    def _scored(self, source: Results, steps: np.ndarray | bool = True, metric: str = "air_e") -> np.ndarray:
        """The questions that have a value of the metric on any of these steps."""
        return self.summaries.index.questions_with(np.isfinite(source.scores[metric]) & steps)

    def own_scores(self, sources: Iterable[Results], metric: str) -> list[Row]:
        columns, means = self.with_total, self.summaries.scores
        return [
            counted_row(s, self._scored(s, metric=metric), mean_cells(means(s, s.questions, metric), columns))
            for s in sources
        ]

    def all_sources(self, sources: Sequence[Results]) -> Table:
        columns = self.with_total
        answered = [source for source in sources if source.performance_kind]
        correlations = []
        for source in answered:
            cells = correlation_cells(self.summaries.correlation(source, source.questions))
            cells += [Cell("")] * (len(columns) - len(cells))
            points = source.questions & np.isfinite(source.performance)
            correlations.append(against(source, counted_row(source, points, cells)))
        outcomes, outcome_notes = self._outcome_blocks(sources, columns)
        blocks = [
            Block("AiR-E", self.own_scores(sources, "air_e")),
            *outcomes,
            Block("Pearson's r", correlations),
        ]
        caption = f"AiR-E, task performance and their correlation for every source. {SIGNIFICANT}"
        caption = caption if self.has_performance(sources) else "AiR-E for every source."
        notes = [_OWN, *outcome_notes, *correlation_notes(answered), *origin_notes(sources)]
        return self.table("All sources", caption, ["questions", *columns], blocks, notes)

    def metric(self, sources: Sequence[Results], metric: str) -> Table:
        label, scored = find_metric(metric).label, [source for source in sources if metric in source.scores]
        rows = self.own_scores(scored, metric)
        notes = [_OWN, *undefined_notes(self.summaries.index, scored, metric), *origin_notes(scored)]
        caption = f"{label[0].upper()}{label[1:]} on each step's regions, for the sources scored with it."
        return self.table(label, caption, ["questions", *self.with_total], [Block("", rows)], notes)

    def _breakdown(
        self,
        stem: str,
        title: str,
        about: str,
        sources: Sequence[Results],
        groups: Callable[[Results], pd.Categorical],
        notes: Sequence[str] = (),
    ) -> tuple[str, Table]:
        columns, rows = list(groups(sources[0]).categories), []
        for source in sources:
            own = groups(source)
            cells = mean_cells(self.summaries.by(source, source.questions, stem, own), columns)
            rows.append(counted_row(source, self._scored(source, own.codes >= 0), cells))
        notes = [_OWN, *notes, *origin_notes(sources)]
        caption = f"Mean AiR-E by {about}."
        return stem, self.table(f"By {title}", caption, ["questions", *columns], [Block("", rows)], notes)

    def _by_tag(self, sources: Sequence[Results], name: str, tag: pd.Series) -> tuple[str, Table]:
        groups = by_tag(self.summaries.index, tag)
        stem, title = f"by-tag-{distinct_stem(name)}", f"the tag {name}"
        about = f"the question's tag “{name}”"
        if name == "type":
            stem, title, about = "by-type", "type", "the question's type"
        notes = tag_notes(tag, list(groups.categories))
        return self._breakdown(stem, title, about, sources, lambda _: groups, notes)

    def breakdowns(self, sources: Sequence[Results], tags: pd.DataFrame) -> Iterator[tuple[str, Table]]:
        """Each with its file stem. One that would put all steps in one group is absent."""
        index = self.summaries.index
        for name, tag in tags.items():
            if tag.nunique(dropna=False) > 1:
                yield self._by_tag(sources, str(name), tag)
        depths, sizes = by_depth(index), by_region_size(index)
        if len(depths.categories) > 1:
            about = "the step's depth" + " in its program" * self.as_in_paper
            yield self._breakdown("by-depth", "depth", about, sources, lambda _: depths)
        if np.count_nonzero(sizes.value_counts()) > 1:
            about = "the share of the image that the step's largest region covers"
            yield self._breakdown("by-region-size", "region size", about, sources, lambda _: sizes)
        if graded := [s for s in sources if s.has_own_answers and np.isfinite(s.correct).any()]:
            about = "whether the source answered correctly"
            if self.as_in_paper or any(source.info.kind == "human" for source in graded):
                about += ". People count as right where most of them were"
            about += ". An answer with over half the credit is right" * any(s.has_part_credit for s in graded)
            yield self._breakdown(
                "by-outcome", "outcome", about, graded, lambda s: by_outcome(index, s.right)
            )

    def over_time(self, families: Sequence[Family], frames: Callable[[Results], Frames]) -> Table:
        """The numbers of the spatiotemporal figure: a block per family, a row per source and frame."""
        index = self.summaries.index
        shown = np.logical_or.reduce([family.questions for family in families])[index.question]
        depths, blocks = by_depth(index), []
        columns = list(depths.categories)[: index.depth[shown].max(initial=1)]
        for family in families:
            total, rows = int(family.questions.sum()), []
            for source in family.sources:
                own = []
                for frame, values in frames(source):
                    cells = mean_cells(self.summaries.means(values, family.questions, depths), columns)
                    count = int((family.questions & index.questions_with(np.isfinite(values))).sum())
                    row = source_row(source, cells, source.frame_label(frame))
                    own.append(replace(row, fewer=count if count < total else None))
                if not own:
                    means = self.summaries.by(source, family.questions, "by-depth", depths)
                    own.append(source_row(source, mean_cells(means, columns)))
                rows += own
            blocks.append(Block(family_label(family), rows))
        caption = "Mean AiR-E by the step's depth (columns) and by time bin or glimpse (rows)."
        note = "Each block is on the questions of its family. A row with n is on so many of them."
        origins = dict.fromkeys(text for family in families for text in origin_notes(family.sources))
        return self.table("Over time", caption, columns, blocks, [note, *origins])
