"""A study's statistics as tables: the paper's pair for each family, all sources, and breakdowns."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
import pandas as pd

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.analysis.families import CHOSEN, MODELS, Family, names
from air_eval.analysis.metrics import find_metric
from air_eval.analysis.paired_tests import SIGNIFICANCE, PairedTests
from air_eval.analysis.results import Frames, Results
from air_eval.analysis.statistics import ALL
from air_eval.analysis.strata import by_depth, by_outcome, by_region_size, by_tag
from air_eval.analysis.summaries import Summaries
from air_eval.reporting.file_names import distinct_stem
from air_eval.reporting.notes import (
    correlation_notes,
    counted,
    human_meaning,
    lacking_notes,
    origin_notes,
    tag_notes,
    unanswered_notes,
    undefined_notes,
)
from air_eval.reporting.table import Block, Cell, Row, Table

STAR = "*"
MARKS = {
    "baseline": "Baselines are for reference: an AiR-E of 0 is not chance.",
    "simulated": "Simulated sources are computed, not recorded.",
    "supervised": "Supervised maps were chosen, weighted or trained by looking at regions.",
}
SIGNIFICANT = (
    f"A star marks p < {SIGNIFICANCE}, clustered by image, and for an operation after Holm's correction "
    "over its row."
)
_AS_IN_PAPER = f"Bold marks significant positive correlations (p < {SIGNIFICANCE}, clustered by image)."
_UNADJUSTED = "These r are not adjusted for the regions' size and place or for the question's type."
_BEST = "Bold marks the best together with all that it does not beat significantly, baselines apart."
_TEST = (
    f"The test is a paired t-test clustered by image, at p < {SIGNIFICANCE} after Holm's correction over all "
    "pairs of a block's column, or a sign test where all images agree. "
    "Sources that are bold together may still differ."
)
_UNTESTED = (
    f"A column of a block has no bold where there is no test, as on under {MIN_IMAGES} images, "
    "and then shows no winner."
)
_OF_A_CORRELATION = "n", "images", "p", "p_holm", "rho", "p_independent"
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


def correlation_cells(correlation: pd.DataFrame, columns: Sequence[str]) -> list[Cell]:
    return [
        Cell(
            row.r,
            row.low,
            row.high,
            details={name: getattr(row, name) for name in _OF_A_CORRELATION if name in correlation},
            mark=STAR * bool(np.fmax(row.p, row.p_holm) < SIGNIFICANCE),
        )
        for row in correlation.loc[list(columns)].itertuples()
    ]


def _as_in_paper(cells: Sequence[Cell]) -> list[Cell]:
    return [
        replace(cell, mark="", bold=bool(cell.details["p"] < SIGNIFICANCE and float(cell.value or 0) > 0))
        for cell in cells
    ]


def _and_total(operations: Sequence[str]) -> list[str]:
    """The total of one operation would only repeat it."""
    return [*operations, *[ALL] * (len(operations) != 1)]


def family_label(family: Family) -> str:
    return f"{family.name}, {counted(int(family.questions.sum()), 'question')}"


def source_row(source: Results, cells: Sequence[Cell], part: str = "") -> Row:
    return Row(
        source.name,
        cells,
        source.marks,
        source.is_baseline,
        part,
        source.info.warnings,
        meaning=human_meaning(source),
    )


def against(source: Results, row: Row) -> Row:
    """A row of correlations says in the CSV file, too, what they are with."""
    return replace(row, details={"performance": source.performance_kind or ""})


def counted_row(source: Results, questions: np.ndarray, cells: Sequence[Cell]) -> Row:
    return source_row(source, [Cell(int(questions.sum())), *cells])


@dataclass(frozen=True)
class ResultTables:
    """Makes each table of one study."""

    summaries: Summaries
    signature: str
    about_data: Sequence[str]
    """What every caption says of the data."""
    as_in_paper: bool
    """Each family has the AiR supplement's pair of tables, even if it has no answers to fill them."""
    paper_form: bool = False
    """That pair has the supplement's columns, and its bold for correlations."""

    @cached_property
    def operations(self) -> list[str]:
        """Those that occur."""
        counts = self.summaries.index.operation.value_counts()
        return list(counts.index[counts > 0])

    def with_values(self, statistics: Sequence[pd.DataFrame]) -> list[str]:
        """The operations that any of some statistics has a value for. Some never have a region."""
        return [name for name in self.operations if any(own["n"][name] for own in statistics)]

    def columns_of(self, statistics: Sequence[pd.DataFrame]) -> list[str]:
        return _and_total(self.with_values(statistics))

    def means_of(self, family: Family) -> list[pd.DataFrame]:
        return [self.summaries.scores(source, family.questions) for source in family.sources]

    def _family_columns(self, family: Family) -> list[str]:
        if self.paper_form:
            return list(self.summaries.index.operation.categories)
        return self.columns_of(self.means_of(family))

    @property
    def with_total(self) -> list[str]:
        return _and_total(self.operations)

    def has_performance(self, sources: Sequence[Results]) -> bool:
        return self.as_in_paper or any(source.performance_kind for source in sources)

    def table(
        self, title: str, caption: str, columns: Sequence[str], blocks: Sequence[Block], notes: Sequence[str]
    ) -> Table:
        """With the study's signature, and what the rows' marks mean. Empty blocks are dropped."""
        blocks = [block for block in blocks if block.rows]
        marks = {mark for block in blocks for row in block.rows for mark in row.marks}
        meanings = [row.meaning for block in blocks for row in block.rows]
        meanings += [meaning for mark, meaning in MARKS.items() if mark in marks]
        notes = list(dict.fromkeys(filter(None, [*notes, *meanings])))
        caption = " ".join([caption, *self.about_data])
        return Table(caption, "Attention", columns, blocks, title, notes, self.signature, folds=True)

    def _on(self, family: Family) -> str:
        images = len(np.unique(self.summaries.index.image[family.questions]))
        questions = counted(int(family.questions.sum()), "question")
        whose = f" of {family.name}" * (family.name not in (MODELS, CHOSEN))
        return f"{whose}, on the {questions} ({counted(images, 'image')}) on which every source has a score"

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
            if shared is not None:
                rows = self._with_bold(rows, members, columns, partial(self._unbeaten_in, column, shared))
            blocks.append(Block(label, rows, "questions"))
        notes += [_PART_CREDIT] * any(source.has_part_credit for source in graded)
        if ungraded := [source for source in likely if np.isnan(source.correct).all()]:
            notes.append(f"There is no accuracy for {names(ungraded)}, as only probabilities were given.")
        return blocks, notes + unanswered_notes(sources) * self.has_performance(sources)

    def _unbeaten_in(self, measure: str, questions: np.ndarray, rivals: Sequence[Results]) -> np.ndarray:
        """By rival and by operation, with all of them last. `measure` is a metric, or one of the answers."""
        index = self.summaries.index
        if measure in rivals[0].scores:
            steps = np.flatnonzero(questions[index.question])
            values, images = [s.scores[measure][steps] for s in rivals], index.image[index.question[steps]]
            return PairedTests(values, images, index.operation[steps], total=True).unbeaten()
        asked, groups = self.summaries.points(questions)
        return PairedTests(
            [getattr(s, measure)[asked] for s in rivals], index.image[asked], groups
        ).unbeaten()

    def _with_bold(
        self,
        rows: Sequence[Row],
        sources: Sequence[Results],
        columns: Sequence[str],
        unbeaten: Callable[[Sequence[Results]], np.ndarray],
    ) -> list[Row]:
        rivals, rows = [i for i, source in enumerate(sources) if not source.is_baseline], list(rows)
        labels = [*self.summaries.index.operation.categories, ALL]
        for i, own in zip(rivals, unbeaten([sources[i] for i in rivals]) if len(rivals) > 1 else ()):
            cells = [
                replace(c, bold=bool(own[labels.index(name)])) for c, name in zip(rows[i].cells, columns)
            ]
            rows[i] = replace(rows[i], cells=cells)
        return rows

    def score_rows(self, family: Family, columns: Sequence[str]) -> list[Row]:
        return [
            source_row(s, mean_cells(own, columns)) for s, own in zip(family.sources, self.means_of(family))
        ]

    def _main(
        self, title: str, caption: str, columns: Sequence[str], blocks: Sequence[Block], notes: Sequence[str]
    ) -> Table:
        return replace(self.table(title, caption, columns, blocks, notes), in_full=not self.paper_form)

    def scores(self, family: Family, title: str) -> Table:
        columns, unbeaten = (
            self._family_columns(family),
            partial(self._unbeaten_in, "air_e", family.questions),
        )
        scores = self._with_bold(self.score_rows(family, columns), family.sources, columns, unbeaten)
        outcomes, outcome_notes = self._outcome_blocks(family.sources, columns, family.questions)
        blocks = [Block("AiR-E", scores, "steps"), *outcomes]
        what = "AiR-E scores" + " and task performance" * self.has_performance(family.sources)
        caption = f"{what}{self._on(family)}."
        contested = [
            any(cell.bold for cell in column)
            for block in blocks
            for column in zip(*(row.cells for row in block.rows if not row.apart))
            if sum(pd.notna(cell.value) for cell in column) > 1
        ]
        caption += f" {_BEST}" * any(contested)
        notes = [*[_TEST] * any(contested), *[_UNTESTED] * (not all(contested)), *family.notes]
        notes += family.baseline_notes + outcome_notes + origin_notes(family.sources)
        return self._main(title, caption, columns, blocks, notes)

    def correlations(self, family: Family, title: str) -> Table:
        questions, columns = family.questions, self._family_columns(family)
        answered = [source for source in family.sources if source.has_own_answers]
        shown = answered or [source for source in family.sources if not source.is_baseline] or family.sources
        rows = []
        for source in shown:
            cells = correlation_cells(self.summaries.correlation(source, questions), columns)
            rows.append(
                against(source, source_row(source, _as_in_paper(cells) if self.paper_form else cells))
            )
        caption = f"Pearson's r between AiR-E and task performance{self._on(family)}."
        caption += f" {_AS_IN_PAPER if self.paper_form else SIGNIFICANT}"
        notes = [*correlation_notes(shown), *family.notes, *unanswered_notes(family.sources)]
        notes += [_UNADJUSTED] * bool(answered and not self.paper_form)
        for source in answered:
            notes += lacking_notes(source, source.performance, questions, "a performance on")
        return self._main(title, caption, columns, [Block("", rows, "questions")], notes)

    def adjusted(self, sources: Sequence[Results], correlations: Mapping[str, pd.DataFrame]) -> Table:
        """`correlations` has each source's adjusted ones, by its name."""
        columns = self.columns_of(list(correlations.values()))
        rows = [against(s, source_row(s, correlation_cells(correlations[s.name], columns))) for s in sources]
        caption = (
            "Adjusted r between AiR-E and task performance: their partial correlation with the regions' "
            f"size, the center score and the question's type held fixed. {SIGNIFICANT}"
        )
        notes = [_OWN, *correlation_notes(sources), "A question that is alone in its type is left out."]
        blocks = [Block("", rows, "questions")]
        return replace(self.table("Adjusted correlations", caption, columns, blocks, notes), in_full=True)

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
            cells = correlation_cells(self.summaries.correlation(source, source.questions), columns)
            points = source.questions & np.isfinite(source.performance)
            correlations.append(against(source, counted_row(source, points, cells)))
        outcomes, outcome_notes = self._outcome_blocks(sources, columns)
        blocks = [
            Block("AiR-E", self.own_scores(sources, "air_e"), "steps"),
            *outcomes,
            Block("Pearson's r", correlations, "questions"),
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
