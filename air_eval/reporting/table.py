"""A table of results, apart from the format that it is written in."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral

import pandas as pd

# In letters, the gaps between columns apart.
_NUMBER_WIDTH, _HEADING_WIDTH, _PAGE_WIDTH = 7, 12, 80


@dataclass(frozen=True)
class Cell:
    """A number or a text. None and NaN are no value, and are shown as a dash."""

    value: float | str | None
    low: float = math.nan
    high: float = math.nan
    bold: bool = False
    details: Mapping[str, float] = field(default_factory=dict)
    """What the CSV file and the page give beside the value, such as `n` and `p`."""
    mark: str = ""
    """Stands right after the value, such as `*`."""

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)


@dataclass(frozen=True)
class Row:
    label: str
    cells: Sequence[Cell]
    marks: Sequence[str] = ()
    """What a reader must know about the row, such as `simulated`."""
    apart: bool = False
    """Set off from the rows above it by a rule, and in italics, as baselines are."""
    part: str = ""
    """Which of its label's several rows this is, such as `0–1 s`."""
    warnings: Sequence[str] = ()
    """Why its numbers may not be what they seem. Every format gives them with the table."""
    fewer: int | None = None
    """How many questions it is on, where that is fewer than its block says."""
    details: Mapping[str, str] = field(default_factory=dict)
    """Further columns of the CSV file."""
    meaning: str = ""
    """A sentence for the table's notes, where the label does not explain itself."""

    def cut(self, columns: range) -> "Row":
        return replace(self, cells=[self.cells[i] for i in columns])

    @property
    def full_label(self) -> str:
        return f"{self.label}, {self.part}" if self.part else self.label

    @property
    def remarks(self) -> list[str]:
        return [*self.marks, *([] if self.fewer is None else [f"n = {self.fewer:,}"])]

    @property
    def marked_label(self) -> str:
        return marked(self.full_label, self.remarks)


@dataclass(frozen=True)
class Block:
    """Rows that share a label in a column of its own, such as `AiR-E`. The label may be empty."""

    label: str
    rows: Sequence[Row]
    unit: str = ""
    """What its cells' `n` counts, such as `steps`."""

    def shared_counts(self) -> Row | None:
        """A row of each column's `n`, if that is the same in every row."""
        counts = {tuple(cell.details.get("n") for cell in row.cells) for row in self.rows}
        if len(counts) != 1 or not any(own := counts.pop()):
            return None
        return Row(f"n {self.unit}".strip(), [Cell("" if n is None else int(n)) for n in own])


@dataclass(frozen=True)
class Table:
    caption: str
    row_heading: str
    columns: Sequence[str]
    blocks: Sequence[Block]
    title: str = ""
    """Such as `Table 1`. LaTeX numbers its tables itself."""
    notes: Sequence[str] = ()
    signature: str = ""
    digits: int = 3
    folds: bool = False
    """Its columns are users' names, of any number and length, so for reading it is cut into `folded()`."""
    in_full: bool = False
    """Its own files give the intervals and counts, and the values alone are a further file."""

    def folded(self) -> list["Table"]:
        """Tables of about equally many columns that each fit a page, with every row in each."""
        widths = [max([_NUMBER_WIDTH, *map(len, heading_lines(column))]) for column in self.columns]
        runs = [range(len(widths))]
        while self.folds and any(sum(widths[i] for i in run) > _PAGE_WIDTH for run in runs):
            runs = even_runs(len(widths), len(runs[0]) - 1)

        def cut(block: Block, run: range) -> Block:
            return replace(block, rows=[row.cut(run) for row in block.rows])

        return [
            replace(self, columns=[self.columns[i] for i in run], blocks=[cut(b, run) for b in self.blocks])
            for run in runs
        ]

    def paged(self, most: int) -> list["Table"]:
        """Tables of at most so many rows. A block is cut only if it has more."""
        pages: list[list[Block]] = [[]]
        for block in self.blocks:
            for run in even_runs(len(block.rows), most) if block.rows else ():
                if sum(len(own.rows) for own in pages[-1]) + len(run) > most:
                    pages.append([])
                pages[-1].append(replace(block, rows=[block.rows[i] for i in run]))
        return [replace(self, blocks=blocks) for blocks in pages]

    @property
    def rows(self) -> list[Row]:
        return [row for block in self.blocks for row in block.rows]

    @property
    def warnings(self) -> list[str]:
        return list(
            dict.fromkeys(warning_about(row.label, text) for row in self.rows for text in row.warnings)
        )

    @property
    def footer(self) -> str:
        return " ".join([*self.warnings, *self.notes])

    @property
    def has_block_labels(self) -> bool:
        return any(block.label for block in self.blocks)

    @property
    def has_intervals(self) -> bool:
        return any(cell.has_interval for row in self.rows for cell in row.cells)

    @cached_property
    def text_columns(self) -> list[bool]:
        """For each column, whether it holds text, and so is aligned left."""
        rows = [row.cells for row in self.rows]
        return [
            any(isinstance(cells[i].value, str) and cells[i].value for cells in rows)
            for i in range(len(self.columns))
        ]

    def with_counts(self) -> "Table":
        """A block whose rows agree in `n` ends in a row of it, and its cells no longer hold it."""

        def once(block: Block) -> Block:
            if not (counts := block.shared_counts()):
                return block
            bare = [replace(row, cells=[replace(c, details={}) for c in row.cells]) for row in block.rows]
            return replace(block, rows=[*bare, replace(counts, apart=True)])

        return replace(self, blocks=list(map(once, self.blocks)))

    def text(self, value: float | str | None) -> str:
        """A value as it is shown."""
        if isinstance(value, str):
            return value
        if value is None or pd.isna(value):
            return "–"
        return f"{value:,}" if isinstance(value, Integral) else f"{value:z.{self.digits}f}"

    def interval(self, cell: Cell) -> str:
        return f"[{self.text(cell.low)}, {self.text(cell.high)}]" if cell.has_interval else ""


def heading_lines(heading: str, width: int = _HEADING_WIDTH) -> list[str]:
    """A name in short lines, broken after spaces, hyphens and underscores where that can be done.

    >>> heading_lines("filter_material of it"), heading_lines("under 1%"), heading_lines("abcdefg", 3)
    (['filter_', 'material of', 'it'], ['under 1%'], ['abc', 'def', 'g'])
    """
    lines = [""]
    for piece in re.findall(rf"[^\s_-]{{0,{width}}}[\s_-]?", heading):
        if len((lines[-1] + piece).strip()) > width and lines[-1]:
            lines.append("")
        lines[-1] += piece
    return [line.strip() for line in lines if line.strip()] or [""]


def even_runs(count: int, most: int) -> list[range]:
    """As few runs of at most `most` positions as will do, all but the last of one length.

    >>> even_runs(11, 9)
    [range(0, 6), range(6, 11)]
    """
    length = math.ceil(count / math.ceil(count / most))
    return [range(start, min(start + length, count)) for start in range(0, count, length)]


def detail_lines(cell: Cell) -> list[str]:
    """The lines under a value."""
    details = cell.details
    lines = [f"n {details['n']:,}"] if "n" in details else []
    for name, label in (("p", "p"), ("p_holm", "Holm")):
        if not math.isnan(value := details.get(name, math.nan)):
            lines.append(f"{label} {f'{value:.3f}' if value >= 0.001 else '<.001'}")
    if "rho" in details and len(lines) > 1:
        lines.append(f"rho {details['rho']:z.3f}")
    return lines


def warning_about(source: str, text: str) -> str:
    return f"Warning about {source}: {text}"


def marked(label: str, marks: Sequence[str]) -> str:
    return f"{label} ({', '.join(marks)})" if marks else label


def table_from_frame(frame: pd.DataFrame, caption: str = "", *, digits: int = 3) -> Table:
    """A plain table whose rows are labelled by the frame's first column."""
    heading, *columns = map(str, frame.columns)
    rows = [Row(str(label), [Cell(value) for value in values]) for label, *values in frame.itertuples(False)]
    return Table(caption, heading, columns, [Block("", rows)], digits=digits)
