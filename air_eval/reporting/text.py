"""Writing a table as Markdown, LaTeX and CSV."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from air_eval.parallel import in_parallel
from air_eval.reporting import escape
from air_eval.reporting.table import Cell, Row, Table, heading_lines

_BRACKETS = "Brackets are 95% intervals, clustered by image."
_WIDE_INTERVAL = 0.04
_ROWS_AT_ONCE = 1 << 16
_MOST_ROWS = 26
"""So many fit a page with their intervals."""


def _headings(table: Table) -> list[str]:
    return [""] * table.has_block_labels + [table.row_heading, *table.columns]


def _rows(table: Table) -> Iterator[tuple[list[str], Row, str]]:
    """Each row, with what its block's column holds and whether it starts a `block`, a `part` or nothing."""
    for block in table.blocks:
        for index, row in enumerate(block.rows):
            starts = "block" if index == 0 else "part" if row.apart != block.rows[index - 1].apart else ""
            yield [block.label if index == 0 else ""] * table.has_block_labels, row, starts


def _holds_text(table: Table) -> list[bool]:
    """For each heading, whether its column is text, and so aligned left."""
    return [True] * (1 + table.has_block_labels) + table.text_columns


def _footer(table: Table, intervals: bool) -> str:
    return " ".join(filter(None, [_BRACKETS * (intervals and table.in_full), table.footer]))


def _count(cell: Cell) -> str:
    return f"n {cell.details['n']:,}" if cell.details.get("n") else ""


def _markdown_grid(table: Table, intervals: bool, counts: bool) -> str:
    def write(cell: Cell) -> str:
        text = escape.markdown(table.text(cell.value))
        value = (f"**{text}**" if cell.bold else text) + escape.markdown(cell.mark)
        return " ".join(filter(None, [value, table.interval(cell) * intervals, _count(cell) * counts]))

    grid = [
        [escape.markdown(heading) for heading in _headings(table)],
        [":--" if is_text else "--:" for is_text in _holds_text(table)],
    ]
    for block_label, row, _ in _rows(table):
        label = escape.markdown(row.marked_label)
        labels = [*map(escape.markdown, block_label), f"*{label}*" if row.apart else label]
        grid.append([*labels, *map(write, row.cells)])
    return "\n".join(f"| {' | '.join(line)} |" for line in grid)


def to_markdown(table: Table, *, intervals: bool = False, counts: bool = False) -> str:
    table = table.with_counts() if counts else table
    title = f"**{escape.markdown(table.title)}.** " if table.title else ""
    paragraphs = [
        title + escape.markdown(table.caption),
        *(_markdown_grid(part, intervals, counts) for part in table.folded()),
        escape.markdown(_footer(table, intervals)),
        f"Signature: {escape.markdown(table.signature)}" if table.signature else "",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _latex_cell(table: Table, cell: Cell) -> str:
    text = table.text(cell.value)
    text = escape.latex(text if isinstance(cell.value, str) else text.replace("-", "−"))
    mark = rf"\rlap{{{escape.latex(cell.mark)}}}" if cell.mark else ""
    return (rf"\textbf{{{text}}}" if cell.bold else text) + mark


def _latex_rows(table: Table, intervals: bool, counts: bool) -> Iterator[str]:
    beside, width = _has_block_column(table), len(_latex_columns(table))
    rules = {"block": r"\midrule", "part": rf"\cmidrule{{{1 + beside}-{width}}}"}
    bounds, above = _for_intervals(table), ""
    for block_label, row, starts in _rows(table):
        if starts:
            yield rules[starts]
        if any(block_label) and not beside:
            yield rf"\multicolumn{{{width}}}{{l}}{{{escape.latex(block_label[0])}}} \\[1pt]"
        # The longest label sets how far a wide table shrinks.
        goes_on = table.in_full and row.part and row.label == above and not starts
        label, above = (
            r"\quad " + escape.latex(row.part) if goes_on else escape.latex(row.marked_label),
            row.label,
        )
        labels = [*map(escape.latex, block_label * beside), rf"\textit{{{label}}}" if row.apart else label]
        indent = r"\enspace " * bool(block_label and not beside)
        values = indent + " & ".join([*labels, *(_latex_cell(table, cell) for cell in row.cells)])
        under = [
            [escape.latex(bounds.interval(cell).replace("-", "−")) * intervals for cell in row.cells],
            [_count(cell) * counts for cell in row.cells],
        ]
        small = [
            " & ".join([""] * len(labels) + [rf"{{\scriptsize {text}}}" for text in line])
            for line in under
            if any(line)
        ]
        yield (r" \\[-3pt]" + "\n").join([values, *small]) + r" \\" + "[1pt]" * bool(small)


def _has_block_column(table: Table) -> bool:
    """A table that is given in full needs the width, and has a line for each block's label instead."""
    return table.has_block_labels and not table.in_full


def _latex_columns(table: Table) -> list[str]:
    numbers = "c" if table.in_full else "r"
    return ["l"] * (1 + _has_block_column(table)) + ["l" if own else numbers for own in table.text_columns]


def _for_intervals(table: Table) -> Table:
    """Intervals set the columns' width. In a main table they lose a digit, if all are wide enough."""
    widths = [cell.high - cell.low for row in table.rows for cell in row.cells if cell.has_interval]
    return replace(table, digits=2) if table.in_full and min(widths, default=0) >= _WIDE_INTERVAL else table


def _latex_heading(heading: str, wraps: bool) -> str:
    lines = list(map(escape.latex, heading_lines(heading) if wraps else [heading]))
    return lines[0] if len(lines) == 1 else r"\shortstack[r]{" + r"\strut\\".join(lines) + "}"


def _latex_box(table: Table, intervals: bool, counts: bool, footer: str) -> list[str]:
    """The table, shrunk to the room that its caption and its footer leave on a page."""
    columns = _latex_columns(table)
    return [
        rf"\setbox4\vbox{{\scriptsize\raggedright {escape.latex(footer)}\par}}",
        rf"\smallskip\small\setlength{{\tabcolsep}}{{{2.5 if table.in_full and intervals else 4}pt}}",
        r"\sbox0{%",
        rf"\begin{{tabular}}{{{''.join(columns)}}}",
        r"\toprule",
        " & ".join(_latex_heading(own, table.folds) for own in _headings(table)[-len(columns) :]) + r" \\",
        *_latex_rows(table, intervals, counts),
        r"\bottomrule",
        r"\end{tabular}}%",
        r"\ifdefined\resizebox",
        r"\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi",
        r"\dimen4=\dimexpr.85\textheight-\ifdim\ht4<.6\textheight\ht4\else.6\textheight\fi\relax",
        r"\ifdim\dimexpr\ht0+\dp0>\dimen4 \sbox0{\resizebox*{!}{\dimen4}{\usebox0}}\fi",
        r"\fi",
        r"\makebox[\linewidth]{\usebox0}",
        r"\par\smallskip\box4",
    ]


def to_latex(table: Table, *, intervals: bool = False, counts: bool = False) -> str:
    """A `table` float to `\\input`, or several for a folded table. It needs booktabs.

    It shrinks to fit if graphicx is loaded. With intervals, a main table spans both columns of a page.
    """
    footer = " ".join(
        filter(None, [_footer(table, intervals), table.signature and f"Signature: {table.signature}"])
    )
    table = table.with_counts() if counts else table
    begin, end = (rf"\{word}{{table{'*' * (table.in_full and intervals)}}}" for word in ("begin", "end"))
    parts = [own for part in table.folded() for own in (part.paged(_MOST_ROWS) if intervals else [part])]
    first, *others = (_latex_box(part, intervals, counts, footer * (i == 0)) for i, part in enumerate(parts))
    go_on = [end, begin, r"\centering", r"\tablename~\thetable, continued\par"]
    lines = [
        r"% Needs \usepackage{booktabs}. With graphicx, a large table shrinks to fit.",
        begin,
        r"\centering",
        rf"\caption{{{escape.latex(table.caption)}}}",
        *[rf"\label{{air:{escape.file_stem(table.title).lower()}}}"] * bool(table.title),
        *first,
        *(line for box in others for line in go_on + box),
        end,
    ]
    return "\n".join(lines) + "\n"


def latex_document(stems: Iterable[str]) -> str:
    """A document that sets the tables in the files `stem.tex`, one to a page as large as a conference's."""
    lines = [
        r"\documentclass{article}",
        r"\usepackage{booktabs,graphicx}",
        r"\usepackage[textwidth=6.875in,textheight=9in]{geometry}",
        r"\begin{document}",
        *(rf"\input{{{stem}}}\clearpage" for stem in stems),
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"


def frame_to_csv(frame: pd.DataFrame, *, header: bool = True) -> str:
    """CSV with every digit, in which no text can run as a formula. No value is an empty field."""

    def defuse(value: Any) -> Any:
        return escape.spreadsheet(value) if isinstance(value, str) else value

    safe = frame.rename(columns=defuse)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        column = safe[name]
        if isinstance(column.dtype, pd.StringDtype | pd.CategoricalDtype):  # Each value is looked at once.
            codes, values = pd.factorize(column)
            fields = np.array([*map(defuse, values.tolist()), None], object)[codes]
        else:
            fields = [*map(defuse, column.tolist())]
        safe[name] = pd.Series(fields, safe.index, object)
    # The writer quotes a field with a bare carriage return only if the line ending holds one.
    return safe.to_csv(index=False, header=header, lineterminator="\r\n")


def csv_parts(frame: pd.DataFrame) -> Iterator[bytes]:
    """The same for millions of rows, a few megabytes at a time."""

    def part(first: int) -> bytes:
        return frame_to_csv(frame.iloc[first : first + _ROWS_AT_ONCE], header=not first).encode()

    return in_parallel(part, range(0, max(len(frame), 1), _ROWS_AT_ONCE))


def _extras(cell: Cell) -> dict[str, float]:
    """By the ending that each adds to its column's name."""
    extras = {"low": cell.low, "high": cell.high, **cell.details} if cell.has_interval or cell.details else {}
    return {f"_{name}": value for name, value in extras.items()}


def _field_names(table: Table) -> list[str]:
    """The columns' names, with `_` added while one would clash with another field, as `marks` does."""
    taken = {"block", table.row_heading, "marks", "warnings", "signature"}
    taken.update(*(row.details for row in table.rows))
    names = []
    for position, name in enumerate(table.columns):
        endings = {""}.union(*(_extras(row.cells[position]) for row in table.rows))
        while not taken.isdisjoint(fields := {escape.spreadsheet(name + ending) for ending in endings}):
            name += "_"
        taken |= fields
        names.append(name)
    return names


def to_frame(table: Table) -> pd.DataFrame:
    """The table's own columns, then each one's `_low`, `_high` and details, then marks and signature."""
    records, names = [], _field_names(table)
    for block in table.blocks:
        for row in block.rows:
            record: dict[str, Any] = {"block": block.label} if table.has_block_labels else {}
            record[table.row_heading] = row.full_label
            record |= {name: cell.value for name, cell in zip(names, row.cells)}
            for name, cell in zip(names, row.cells):
                record |= {name + ending: value for ending, value in _extras(cell).items()}
            records.append(record | dict(row.details))
    remarks = {
        "marks": [", ".join(row.remarks) for row in table.rows],
        "warnings": [" ".join(row.warnings) for row in table.rows],
        "signature": [table.signature] * len(records),
    }
    frame = pd.DataFrame(records, dtype=object)
    return frame.assign(**{name: texts for name, texts in remarks.items() if any(texts)})


def to_csv(table: Table) -> str:
    return frame_to_csv(to_frame(table))


def table_files(stem: str, table: Table, other_stem: str = "") -> dict[str, bytes]:
    """`stem.md`, `.tex` and `.csv`. A table with intervals has a second form, in `.md` and `.tex`.

    That is `other_stem`, by default `stem-intervals`. Of a table in full, it has the values alone.
    """
    forms = {stem: table.in_full}
    if table.has_intervals:
        forms[other_stem or f"{stem}-intervals"] = not table.in_full
    files = {f"{stem}.csv": to_csv(table)}
    for name, intervals in forms.items():
        flags = {"intervals": intervals, "counts": intervals and table.in_full}
        files |= {f"{name}.md": to_markdown(table, **flags), f"{name}.tex": to_latex(table, **flags)}
    return {name: text.encode() for name, text in files.items()}
