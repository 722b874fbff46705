"""`air compare`."""

from typing import Annotated

import typer

from air_cli.output import Json, print_json, print_table
from air_cli.statistics import Metric, Seed, uncertainty
from air_cli.study import StudyFolder

app = typer.Typer()


@app.command()
def compare(
    study: StudyFolder,
    first: Annotated[str, typer.Argument(help="A source's name.")],
    second: Annotated[str, typer.Argument(help="Another, or center or proposals.")],
    metric: Metric = "air_e",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Give the paired difference of two sources for each operation, with its interval and p."""
    import air_eval
    from air_eval.analysis.metrics import find_metric
    from air_eval.reporting.table import marked

    table = air_eval.compare(study, first, second, metric=metric, seed=seed)
    records = table.to_dict("records")
    if as_json:
        return print_json({"metric": metric, **table.attrs, "operations": records})
    rows = [
        {key: row[key] for key in ("operation", "n", "first", "second", "difference")} | uncertainty(row)
        for row in (records if len(records) > 2 else records[:1])  # The total of one operation repeats it.
    ]
    labels = [
        marked(name, table.attrs["marks"][name]) for name in (table.attrs["first"], table.attrs["second"])
    ]
    print_table(
        rows,
        f"{find_metric(metric).label} of {labels[0]} minus {labels[1]}",
        "n counts steps that both score. A dash: no such step; for a test, under 5 images or all alike.\n"
        + "\n".join([*table.attrs["warnings"], *table.attrs["notes"], table.attrs["signature"]]),
    )
