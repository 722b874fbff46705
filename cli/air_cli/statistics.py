"""`air correlate` and `air power`."""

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


def _uncertainty(row: Mapping[Any, Any], prefix: str = "") -> dict[str, float | str]:
    low, high, p, p_holm = (row[prefix + name] for name in ("low", "high", "p", "p_holm"))
    interval = "–" if math.isnan(low) else f"[{low:z.3f}, {high:z.3f}]"
    return {"95% interval": interval, "p": p_value(p), "Holm p": p_value(p_holm)}


def _without_repeat(records: list[dict[Any, Any]]) -> list[dict[Any, Any]]:
    """The total of one operation would only repeat it."""
    return records if len(records) > 2 else records[:1]


def _print_correlations(records: list[dict[Any, Any]], title: str) -> None:
    plain = [
        {key: row[key] for key in ("operation", "n", "r")} | _uncertainty(row) | {"Spearman ρ": row["rho"]}
        for row in records
    ]
    adjusted = [
        {"operation": row["operation"], "n": row["adjusted_n"], "adjusted r": row["adjusted_r"]}
        | _uncertainty(row, "adjusted_")
        | {"held fixed": row["held_fixed"] or "nothing"}
        for row in records
        if row["n"]
    ]
    print_table(plain, title)
    print_table(adjusted, caption=records[0]["warnings"])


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
    """Correlate attention with task performance, plainly and with confounds held fixed."""
    import air_eval
    from air_eval.analysis.metrics import find_metric
    from air_eval.reporting.table import marked

    table = air_eval.correlate(study, metric=metric, seed=seed, out=out, replace=replace)
    if as_json:
        return print_json(table.to_dict("records"))
    for (source, marks), own in table.groupby(["source", "marks"], sort=False):
        label = marked(source, [marks] if marks else ())
        title = f"{label}: {find_metric(metric).label} against {table.attrs['performance'][source]}"
        _print_correlations(_without_repeat(own.to_dict("records")), title)
    if len(table):
        print(
            "n counts questions. p and the interval allow for questions that share an image.\n"
            "The adjusted r holds fixed the regions' size, the center score and the question's type, "
            "where they vary."
        )
        if (table["adjusted_n"] < table["n"]).any():
            print("Its n leaves out questions that are alone in their type.")
        print(
            "A dash: too few questions, or no variance left; "
            "for p and the interval, too few images that differ."
        )
        print(table["signature"].iloc[0])
    if table.attrs["path"]:
        print(f"Wrote {table.attrs['path']}")


@app.command()
def power(
    study: StudyFolder,
    first: Annotated[str, typer.Argument(help="A source's name.")],
    second: Annotated[str, typer.Argument(help="Another, or center or proposals.")],
    difference: Annotated[float, typer.Option(help="The least true difference that matters to you.")],
    metric: Metric = "air_e",
    power: Annotated[float, typer.Option(help="The chance of finding it.")] = 0.8,
    alpha: Annotated[
        float,
        typer.Option(
            help="The level of the two-sided test. For Holm's p, divide it by the number of operations."
        ),
    ] = 0.05,
    as_json: Json = False,
) -> None:
    """Say how many images a study needs to find a difference, from this one as a pilot."""
    import air_eval
    from air_eval.analysis.metrics import find_metric
    from air_eval.reporting.notes import counted
    from air_eval.reporting.table import marked

    table = air_eval.power(
        study, first, second, difference=difference, metric=metric, power=power, alpha=alpha
    )
    records, about = table.to_dict("records"), table.attrs
    if as_json:
        return print_json({**about, "operations": records})
    rows = [
        {key: row[key] for key in ("operation", "n", "images", "observed", "detectable", "needed")}
        | {"95% interval": row["needed"] and f"[{row['needed_low']:,}, {row['needed_high']:,}]"}
        for row in _without_repeat(records)
        if row["n"]
    ]
    labels = [marked(name, about["marks"][name]) for name in (about["first"], about["second"])]
    print_table(
        rows,
        f"Images needed to find a difference of {abs(difference):g} in {find_metric(metric).label} between "
        f"{labels[0]} and {labels[1]}, with {100 * power:g}% power at p < {alpha:g}",
    )
    print(
        "n counts the pilot's steps. observed is first minus second there.",
        "detectable is the least true difference that the pilot itself has this power for.",
        f"needed counts all images of a study like the pilot, which has {counted(about['images'], 'image')}, "
        "with or without the operation.",
        "A dash: under 5 images, or all alike.",
        *about["notes"],
        about["signature"],
        sep="\n",
    )
