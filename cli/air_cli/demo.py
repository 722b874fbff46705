"""`air demo`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from air_cli.output import Json, print_json, print_table

app = typer.Typer()


class Size(StrEnum):
    tiny = "tiny"
    full = "full"


@app.command()
def demo(
    study: Annotated[Path, typer.Argument(help="A new folder, or an earlier demo's.")] = Path("air-demo"),
    size: Annotated[
        Size,
        typer.Option(
            help="full takes a minute or so; tiny takes seconds, and its models learn next to nothing."
        ),
    ] = Size.full,
    seed: Annotated[int, typer.Option(min=0, help="Of the world and of the training.")] = 0,
    replace: Annotated[
        bool, typer.Option("--replace", help="Delete an earlier demo's world, models and scores first.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Do everything on a synthetic world: train eight models, score them and report. No download."""
    from air_eval.demo import run_demo

    result = run_demo(study, size=size.value, seed=seed, replace=replace)
    rows = result.sources.to_dict("records")
    if as_json:
        print_json({"study": result.study.path, "report": result.report, "sources": rows})
        return
    print_table(
        [{key: value for key, value in row.items() if key != "performance"} for row in rows],
        "Synthetic scenes that the models have not seen; the observers (H-…) are simulated",
        "Accuracy is the share of right answers. H-Cor are the observers who were right, H-Inc the rest.",
    )
    print(f"\nThe report: {result.report}")
