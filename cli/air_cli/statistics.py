"""`air correlate`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from air_cli.output import Json, print_json, print_table
from air_cli.study import StudyFolder

app = typer.Typer()

Metric = Annotated[
    str, typer.Option(help="air_e, own_step, specificity, or a metric that was scored, such as mass.")
]
Seed = Annotated[int, typer.Option(min=0, help="Of the resamples behind the intervals.")]


def p_value(value: float) -> float | str:
    return "<.001" if value < 0.001 else value


def uncertainty(row: Mapping[Any, Any]) -> dict[str, float | str]:
    interval = "–" if math.isnan(row["low"]) else f"[{row['low']:z.3f}, {row['high']:z.3f}]"
    return {"95% interval": interval, "p": p_value(row["p"]), "Holm p": p_value(row["p_holm"])}


@app.command()
def correlate(
    study: StudyFolder,
    metric: Metric = "air_e",
    seed: Seed = 0,
    out: Annotated[
        Path | None, typer.Option(help="The CSV file.", show_default="STUDY/correlations.csv")
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite a different file at --out.")] = False,
    as_json: Json = False,
) -> None:
    """Correlate attention with task performance, for each source and operation."""
    import air_eval
    from air_eval.analysis.metrics import find_metric
    from air_eval.reporting.table import marked

    table = air_eval.correlate(study, metric=metric, seed=seed, out=out, replace=replace)
    if as_json:
        return print_json(table.to_dict("records"))
    for (source, marks), own in table.groupby(["source", "marks"], sort=False):
        rows = [
            {key: row[key] for key in ("operation", "n", "r")} | uncertainty(row) | {"Spearman ρ": row["rho"]}
            for row in own.to_dict("records")
        ]
        label = marked(source, [marks] if marks else ())
        print_table(
            rows,
            f"{label}: {find_metric(metric).label} against {table.attrs['performance'][source]}",
            own["warnings"].iloc[0],
        )
    if len(table):
        print(
            "n counts questions. p and the interval allow for questions that share an image.\n"
            "A dash: under 3 questions or no variance; for p and the interval, too few images that differ."
        )
        print(table["signature"].iloc[0])
    if table.attrs["path"]:
        print(f"Wrote {table.attrs['path']}")
