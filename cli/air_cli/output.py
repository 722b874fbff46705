"""Printing results: Rich tables for people, JSON for programs."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from air_cli.terms import in_our_terms

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Rows = Sequence[Mapping[Any, Any]]


def print_json(result: Any) -> None:
    """Print plain data as JSON. NaN becomes null; paths and NumPy numbers are converted."""
    import msgspec

    plain = msgspec.to_builtins(
        result, str_keys=True, enc_hook=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)
    )
    # In ASCII, which reads the same in whichever encoding the other program expects.
    print(json.dumps(json.loads(json.dumps(plain), parse_constant=lambda _: None), indent=2))


def print_table(rows: Rows, title: str = "", caption: str = "") -> None:
    """Print records, such as `frame.to_dict("records")`. No cell is read as markup or cut short."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in rows[0] if rows else ():
        is_number = any(isinstance(row[column], int | float) for row in rows)
        table.add_column(Text(str(column)), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(format_cell(value)) for value in row.values()))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000
    if title:
        console.print(Text(title, style="bold"), soft_wrap=True)
    console.print(table)
    if caption:
        console.print(Text(caption, style="dim"), soft_wrap=True)


def print_findings(findings: Sequence[str], notes: Sequence[str], page: object) -> None:
    """A report's findings, its notes that are not among them, and where it is."""
    for finding in findings:
        print(in_our_terms(finding), end="\n\n")
    print(*(in_our_terms(note) for note in notes if note not in findings), f"Open {page}", sep="\n")


def format_cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "–"
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}" if type(value) is int else str(value)
