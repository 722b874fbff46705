"""`air compare`."""

from pathlib import Path
from typing import Annotated

import typer

from air_cli.output import Json, print_json, print_table
from air_cli.statistics import Metric, Seed
from air_cli.study import StudyFolder

app = typer.Typer()


@app.command()
def compare(
    study: StudyFolder,
    first: Annotated[str, typer.Argument(help="A source's name.")],
    second: Annotated[str, typer.Argument(help="Another, or center or proposals.")],
    metric: Metric = "air_e",
    by: Annotated[
        str | None,
        typer.Option(
            help="Test within strata: size, position, depth, operation, type, or a tag's name. A tag with "
            "one of those names is written as tag:size. Of a tag with over 30 values, numbers are cut at "
            "their quartiles, and otherwise the 30 commonest are taken."
        ),
    ] = None,
    seed: Seed = 0,
    out: Annotated[Path | None, typer.Option(help="Write the table to a .csv, .md or .tex file.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite a different file at --out.")] = False,
    as_json: Json = False,
) -> None:
    """Give the paired difference of two sources, with its interval and p, and again at one resolution.

    With --metric own_step or specificity, a source without step maps takes part with its whole map at every
    step. So does SECOND where one source is named twice, which tests its step maps against its whole map.
    """
    import air_eval
    from air_eval.reporting.comparison import comparison_table, with_interval_column

    frame = air_eval.compare(study, first, second, metric=metric, by=by, seed=seed, out=out, replace=replace)
    if as_json:
        return print_json({**frame.attrs, "strata" if by else "operations": frame.to_dict("records")})
    table = with_interval_column(comparison_table(frame))
    headings = [f"{table.row_heading} ", *table.columns]  # The space parts a tag named `n` from that column.
    print(table.caption)
    for block in table.blocks:
        rows = [dict(zip(headings, [row.label, *(cell.value for cell in row.cells)])) for row in block.rows]
        print_table(rows, block.label)
    print(*table.notes, table.signature, sep="\n")
    if out:
        print(f"Wrote {out}")
