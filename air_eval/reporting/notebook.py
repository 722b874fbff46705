"""Results as a notebook shows them: HTML of bounded size, with no script."""

from collections.abc import Sequence
from dataclasses import replace

from air_eval.reporting.notes import counted
from air_eval.reporting.single_file import render_template
from air_eval.reporting.table import Table, detail_lines, heading_lines

MOST_TABLES, MOST_ROWS, MOST_COLUMNS, MOST_WARNINGS, MOST_LETTERS = 4, 30, 16, 20, 3000
"""The rows are those of one block."""


def _bounded(table: Table) -> Table:
    """Its first rows and columns, and the last of each, which tends to be the total."""

    def kept(count: int, most: int) -> list[int]:
        return [*range(min(count, most) - 1), count - 1] if count else []

    columns = kept(len(table.columns), MOST_COLUMNS)
    blocks = []
    for block in table.blocks:
        rows = (block.rows[position] for position in kept(len(block.rows), MOST_ROWS))
        blocks.append(replace(block, rows=[replace(r, cells=[r.cells[i] for i in columns]) for r in rows]))
    shown = replace(table, columns=[table.columns[i] for i in columns], blocks=blocks)
    cut = {"row": len(table.rows) - len(shown.rows), "column": len(table.columns) - len(columns)}
    notes = [f"Not shown: {counted(count, noun)}." for noun, count in cut.items() if count]
    return replace(shown, notes=[*notes, *table.notes])


def _first(warnings: Sequence[str]) -> list[str]:
    rest = len(warnings := list(dict.fromkeys(warnings))) - MOST_WARNINGS
    return warnings[:MOST_WARNINGS] + [f"Not shown: {counted(rest, 'warning')}."] * (rest > 0)


def fragment(
    heading: str,
    signature: str,
    tables: Sequence[Table] = (),
    *,
    points: Sequence[str] = (),
    picture: str = "",
    warnings: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> str:
    """`points` stand under the heading, and `picture` is a data URL. The rows' warnings join `warnings`."""
    rest = len(tables) - MOST_TABLES
    return render_template(
        "notebook.html",
        heading=heading,
        signature=signature,
        tables=list(map(_bounded, tables[:MOST_TABLES])),
        points=points,
        picture=picture,
        warnings=_first([*warnings, *(text for table in tables for text in table.warnings)]),
        notes=[*[f"Not shown: {counted(rest, 'table')}."] * (rest > 0), *notes],
        most_letters=MOST_LETTERS,
        heading_lines=heading_lines,
        details=detail_lines,
    )
