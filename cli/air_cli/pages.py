"""`air report`."""

from pathlib import Path
from typing import Annotated

import typer

from air_cli.output import Json, print_findings, print_json, print_table
from air_cli.statistics import Seed
from air_cli.study import StudyFolder

app = typer.Typer()

Images = Annotated[Path | None, typer.Option(help="The photos, if they are not where the study says.")]


@app.command()
def report(
    study: StudyFolder,
    source: Annotated[
        list[str] | None,
        typer.Option(
            help="A source or baseline to report on. Repeat it to choose and order the rows.",
            show_default="all",
        ),
    ] = None,
    questions: Annotated[
        int | None,
        typer.Option(
            min=1, help="The most questions whose pictures the explorer holds.", show_default="about 12 MB"
        ),
    ] = None,
    seed: Seed = 0,
    out: Annotated[
        Path | None,
        typer.Option(
            help="The report's folder.", show_default="STUDY/report, or STUDY/report-chosen with --source"
        ),
    ] = None,
    images: Images = None,
    as_json: Json = False,
) -> None:
    """Write the findings, the tables, the figures and an explorer that works offline.

    Running it again replaces the files that it wrote, even if you have changed them, and leaves all others.
    Give --out for a study that is read-only.
    """
    import air_eval

    made = air_eval.report(
        study, sources=source or None, seed=seed, questions=questions, out=out, images=images
    )
    families = made.contents.to_dict("records")
    if as_json:
        return print_json(
            {
                "path": made.path,
                "families": families,
                "findings": made.findings,
                "notes": made.notes,
                "files": list(made.files),
            }
        )
    columns = made.contents.dropna(axis="columns", how="all").columns
    print_table([{key.replace("_", " "): row[key] for key in columns} for row in families])
    print_findings(made.findings, made.notes, made.path)
