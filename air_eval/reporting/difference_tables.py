"""The tables of paired differences: between sources, from their baselines and from the humans."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pandas as pd

from air_eval.analysis.contrasts import MOST_PAIRED, Contest, Contests, Contrast, Kind, is_matched
from air_eval.analysis.differences import MATCHED, UNMATCHED, Matched
from air_eval.analysis.paired_tests import SIGNIFICANCE
from air_eval.analysis.results import Results
from air_eval.analysis.statistics import ALL
from air_eval.reporting.notes import counted, human_meaning, origin_notes, warning_notes
from air_eval.reporting.result_tables import MARKS, STAR, ResultTables, source_row
from air_eval.reporting.table import Block, Cell, Row, Table, marked

_TABLES: dict[Kind, tuple[str, str, str]] = {
    "peers": ("differences", "Differences", "between sources"),
    "baseline": ("against-baselines", "Against baselines", "between each source and its baselines"),
    "human": ("against-humans", "Against humans", "between each model and the humans"),
}
_MATCHED = (
    "A row that is matched has both sources at one resolution, as finer grids score more: "
    "the finer map is area-averaged to the coarser one's grid, question by question."
)
_ABRIDGED = f"Of more than {MOST_PAIRED} in a group, each is shown against the one with the highest mean."
_MOST_NOTES = 4


def difference_cells(table: pd.DataFrame, prefix: str = "", tested_by: str = "p_holm") -> list[Cell]:
    sizes = MATCHED if prefix else ""
    return [
        Cell(
            row[f"{prefix}difference"],
            row[f"{prefix}low"],
            row[f"{prefix}high"],
            details={name: row[sizes + name] for name in ("n", "images")}
            | {name: row[prefix + name] for name in ("p", "p_holm")},
            mark=STAR * (row[prefix + tested_by] < SIGNIFICANCE),
        )
        for row in table.to_dict("records")
    ]


def measures(table: pd.DataFrame, matched: Matched) -> dict[str, str]:
    """The prefix of each of a pair's differences, with what its row's label says of it."""
    parts = {"": ""}
    if is_matched(table):
        if table[f"{MATCHED}n"][ALL] < table["n"][ALL]:
            parts[UNMATCHED] = "on the matched steps"
        parts[MATCHED] = " at ".join(filter(None, ["matched", matched.grid]))
    return parts


def matching_notes(pairs: Iterable[Matched]) -> list[str]:
    """Only of those that were matched, or would have been had the study kept the maps."""
    relevant = [matched for matched in pairs if matched.scores is not None or matched.lacks_maps]
    notes = list(dict.fromkeys(note for matched in relevant for note in matched.notes))
    return [
        *[_MATCHED] * any(matched.scores is not None for matched in relevant),
        *notes[:_MOST_NOTES],
        *["Compare a pair for the rest of its notes on matching."] * (len(notes) > _MOST_NOTES),
    ]


def pair_details(first: Results, second: Results, prefix: str) -> dict[str, str]:
    """What a row of differences is, for a program that reads the CSV file."""
    return {"first": first.name, "second": second.name, "measure": f"{prefix}difference"}


def _rows(contrast: Contrast, columns: Sequence[str]) -> list[Row]:
    # With one operation its column stands for `all`, and must be corrected as the findings are.
    table = contrast.table.loc[list(columns) if len(columns) > 1 else [ALL]]
    return [
        replace(
            source_row(contrast.first, difference_cells(table, prefix), part),
            details=pair_details(contrast.first, contrast.second, prefix),
        )
        for prefix, part in measures(contrast.table, contrast.matched).items()
    ]


def _table(layout: ResultTables, contests: Sequence[Contest], tests: int) -> Table:
    _, title, between = _TABLES[contests[0].kind]
    contrasts = [contrast for contest in contests for contrast in contest.contrasts]
    columns = layout.columns_of([contrast.table for contrast in contrasts])
    seconds = list({contrast.second.name: contrast.second for contrast in contrasts}.values())
    blocks = [
        Block(
            f"Minus {marked(second.name, second.marks)}",
            [row for contrast in contrasts if contrast.second is second for row in _rows(contrast, columns)],
            "steps",
        )
        for second in seconds
    ]
    caption = (
        f"Paired differences in AiR-E {between}, each on all steps that both score. "
        f"A star marks p < {SIGNIFICANCE}, clustered by image and after Holm's correction."
    )
    over = f"the correction is over the report's {counted(tests, 'comparison')}"
    notes = [
        f"In the last column {over}, and in the others over all operations of those that it shows."
        if len(columns) > 1
        else f"{over.capitalize()}.",
        "Intervals are not corrected. A difference without a star may still be real.",
        *[_ABRIDGED] * any(contest.peers and contest.peers.is_abridged for contest in contests),
        *matching_notes(contrast.matched for contrast in contrasts),
        *warning_notes([s for s in seconds if not any(contrast.first is s for contrast in contrasts)]),
        *origin_notes(seconds),
        *map(human_meaning, seconds),
        *(meaning for mark, meaning in MARKS.items() if any(mark in second.marks for second in seconds)),
    ]
    return replace(layout.table(title, caption, columns, blocks, notes), in_full=True)


def difference_tables(layout: ResultTables, held: Contests) -> dict[str, Table]:
    """By their stems; only those that have a row."""
    return {
        stem: _table(layout, contests, held.tests)
        for kind, (stem, _, _) in _TABLES.items()
        if (contests := held.of(kind))
    }
