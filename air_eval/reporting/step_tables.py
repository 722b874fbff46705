"""The tables of the sources that have a map for each step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from air_eval.analysis.contrasts import Compare, Pair
from air_eval.analysis.differences import Matched
from air_eval.analysis.paired_tests import SIGNIFICANCE
from air_eval.analysis.results import Results
from air_eval.analysis.statistics import mean_intervals
from air_eval.reporting.difference_tables import difference_cells, matching_notes, measures, pair_details
from air_eval.reporting.notes import (
    OWN_STEP_MEANING,
    SPECIFICITY_MEANING,
    correlation_notes,
    origin_notes,
    step_map_notes,
    unanswered_notes,
    warning_notes,
)
from air_eval.reporting.result_tables import (
    MARKS,
    SIGNIFICANT,
    ResultTables,
    against,
    correlation_cells,
    counted_row,
    mean_cells,
    source_row,
)
from air_eval.reporting.section import Section
from air_eval.reporting.table import Block, Row, Table, marked

MOST_STEPS = 8
"""The matrix of maps against steps ends after so many of a question's steps."""
_MOST_PAIRED = 5
"""More sources than this are each compared with the first alone."""
_LABELS = {"own_step": "Own step", "whole": "Whole map", "specificity": "Specificity"}
_WHOLE_MEANING = "Whole map is the AiR-E of the one map for the whole question or reply on the same steps."
_OWN = "Each source is on the steps that it has maps for, so rows with different steps are not comparable."


@dataclass(frozen=True)
class StepTables:
    layout: ResultTables
    sources: Sequence[Results]
    compare: Compare

    @cached_property
    def mapped(self) -> list[Results]:
        """The sources that have step maps, with two more measures of a step."""
        measured = []
        for source in (source for source in self.sources if "own_step" in source.scores):
            has_own, whole = np.isfinite(source.scores["own_step"]), source.scores["air_e"]
            extra = {
                "whole": source.as_step_maps(source).scores["own_step"],
                "has_own": np.where(has_own | np.isfinite(whole), has_own, np.nan),
            }
            measured.append(replace(source, scores={**source.scores, **extra}))
        return measured

    def scores(self) -> Table:
        labels, mapped = _LABELS | {"has_own": "With a map"}, self.mapped
        blocks = [Block(label, self.layout.own_scores(mapped, metric)) for metric, label in labels.items()]
        notes = [
            *(OWN_STEP_MEANING, _WHOLE_MEANING, SPECIFICITY_MEANING),
            "Above 0, a step's map finds the step's regions better than the other steps' maps do.",
            "With a map is the share of the scored steps that have a map of their own.",
            *step_map_notes(mapped),
            *origin_notes(mapped),
            _OWN,
        ]
        caption = "Each step's own map beside the whole map, for the sources that have step maps."
        return self.layout.table(
            "Scores of step maps", caption, ["questions", *self.layout.with_total], blocks, notes
        )

    def _differences(self, pairs: Sequence[Pair], metric: str) -> tuple[list[Row], list[Matched]]:
        rows, compared = [], self.compare(pairs, metric=metric)
        for (first, second), (table, matched) in zip(pairs, compared):
            # Each side has its own marks, which at the label's end would seem to be the second's.
            other = "its whole map" if first.name == second.name else marked(second.name, second.marks)
            for prefix, part in measures(table, matched).items():
                cells = difference_cells(table.loc[self.layout.with_total], prefix, tested_by="p")
                label = ", ".join(filter(None, [f"minus {other}", part]))
                details = pair_details(first, second, prefix)
                rows.append(Row(marked(first.name, first.marks), cells, part=label, details=details))
        return rows, [matched for _, matched in compared]

    def differences(self) -> Table:
        mapped = self.mapped
        is_few = len(mapped) <= _MOST_PAIRED
        pairs = [pair for pair in combinations(mapped, 2) if is_few or pair[0] is mapped[0]]
        centres = [source for source in self.sources if source.baseline == "center"][:1]
        planned: dict[str, list[Pair]] = {"own_step": [], "specificity": []}
        for source in [source for source in mapped if not source.is_baseline] or mapped:
            others = [pair for pair in pairs if pair[0] is source]
            planned["own_step"] += [(source, own.as_step_maps(source)) for own in (source, *centres)] + others
            planned["specificity"] += others
        found = {_LABELS[metric]: self._differences(own, metric) for metric, own in planned.items()}
        blocks = [Block(label, rows) for label, (rows, _) in found.items()]
        caption = (
            "Paired differences of step maps, on the steps that both sides score. "
            f"A star marks p < {SIGNIFICANCE}, clustered by image and not corrected for the number of tests."
        )
        notes = [
            *warning_notes(mapped),
            "The whole map and center are one map for all of a question's steps.",
            *matching_notes(matched for _, own in found.values() for matched in own),
            *[f"Of so many sources, each is compared with {mapped[0].name} alone."] * (not is_few),
            *origin_notes(mapped),
            *(meaning for mark, meaning in MARKS.items() if any(mark in source.marks for source in mapped)),
        ]
        return self.layout.table("Differences of step maps", caption, self.layout.with_total, blocks, notes)

    def correlations(self) -> Table:
        summaries, mapped = self.layout.summaries, self.mapped
        answered, blocks = [source for source in mapped if source.performance_kind], []
        for metric, label in _LABELS.items():
            rows = []
            for source in answered:
                cells = correlation_cells(
                    summaries.correlation(source, source.questions, metric), self.layout.with_total
                )
                scored = summaries.index.questions_with(np.isfinite(source.scores[metric]))
                points = scored & np.isfinite(source.performance)
                rows.append(against(source, counted_row(source, points, cells)))
            blocks.append(Block(label, rows))
        caption = f"Pearson's r between the scores of step maps and task performance. {SIGNIFICANT}"
        notes = [_WHOLE_MEANING, _OWN, *correlation_notes(answered), *unanswered_notes(mapped)]
        columns = ["questions", *self.layout.with_total]
        return self.layout.table("Step maps and performance", caption, columns, blocks, notes)

    def section(self) -> Section | None:
        """None without step maps. It has no correlations without answers."""
        if not self.mapped:
            return None
        tables = {"step-scores": self.scores(), "step-differences": self.differences()}
        if (correlations := self.correlations()).rows:
            tables["step-correlations"] = correlations
        about = "Does attention move from step to step? The other tables score the whole map."
        return Section("step-maps", "Step maps", tables, about)

    def against_steps(self, map_scores: Callable[[Results], pd.DataFrame]) -> dict[str, Table]:
        """Each step's map on each step's regions, by the steps' numbers: as it is, and less the whole map.

        `map_scores` gives row, step, frame and air_e. There is no table if every question has one step.
        """
        summaries, means = self.layout.summaries, []
        index, count = summaries.index, 0
        for source in self.mapped:
            pairs = map_scores(source).dropna(subset="air_e")
            pairs = pairs[(pairs["step"] < MOST_STEPS) & (pairs["frame"] < MOST_STEPS)]
            rows, step, frame, values = (pairs[key].to_numpy() for key in ("row", "step", "frame", "air_e"))
            cell = pd.Categorical.from_codes(frame.astype(int) * MOST_STEPS + step, range(MOST_STEPS**2))
            images, gains = index.image[index.question[rows]], values - source.scores["air_e"][rows]
            both = [mean_intervals(own, images, cell, seed=summaries.seed) for own in (values, gains)]
            count = max(count, int(np.maximum(step, frame).max(initial=0)) + 1)
            means.append((source, both))
        if count < 2:
            return {}
        notes = [
            "Steps are numbered from 0 within each question, and the diagonal is own step.",
            "Each cell is on the n questions that have that map and that step, so cells are on different "
            "questions. Steps that share regions also score well off the diagonal.",
            *[f"Only a question's first {MOST_STEPS} steps are shown."] * (count == MOST_STEPS),
        ]

        def table(which: int, title: str, caption: str) -> Table:
            rows = [
                source_row(
                    source,
                    mean_cells(both[which], range(frame * MOST_STEPS, frame * MOST_STEPS + count)),
                    f"map of step {frame}",
                )
                for source, both in means
                for frame in range(count)
            ]
            return self.layout.table(title, caption, list(map(str, range(count))), [Block("", rows)], notes)

        return {
            "maps-against-steps": table(
                0,
                "Maps against steps",
                "Mean AiR-E of each step's map (rows) on each step's regions (columns).",
            ),
            "maps-against-whole": table(
                1,
                "Maps against steps, minus the whole map",
                "Mean AiR-E of each step's map (rows) on each step's regions (columns), "
                "minus that of the whole map on the same regions.",
            ),
        }
