"""`air gaze` and `air similarity`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from air_cli.output import Json, print_json, print_table
from air_cli.study import Group, StudyFolder, print_scored

app = typer.Typer()


def _of_tables(text: str, *names: str, metavar: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="Fixation tables")


@app.command()
def gaze(
    study: StudyFolder,
    fixations: Annotated[
        list[Path], typer.Argument(help="AiR-D's fixation folder or zip, scanpath JSON, or fixation tables.")
    ],
    name: Annotated[str, typer.Option(help="The sources are NAME-Tot, NAME-Cor and NAME-Inc.")] = "H",
    group: Group = None,
    answers: Annotated[
        Path | None,
        typer.Option(
            help="consolidated_answers.json, or a table of subject, question_id, and answer or correct."
        ),
    ] = None,
    bins: Annotated[str, typer.Option(help="The edges of the time bins in seconds, or none.")] = "0,1,2,3",
    until: Annotated[
        float | None, typer.Option(help="Leave out fixations that start at or after this many seconds.")
    ] = None,
    sigma: Annotated[float, typer.Option(help="The σ of a fixation's Gaussian, in cells of the map.")] = 9.0,
    size: Annotated[int, typer.Option(help="Cells along each side of a map.")] = 256,
    placement: Annotated[
        str | None,
        _of_tables(
            "Where the image was: pixels, fractions, fit:WxH, center:WxH or box:LEFT,TOP,WIDTH,HEIGHT.",
            metavar="FORM",
        ),
    ] = None,
    column: Annotated[
        list[str] | None,
        _of_tables(
            "A column's name, for x, y, start, end, duration, event, subject, trial, question, answer, "
            "correct or offset. Repeat it. Columns named after their role are found without it, as are "
            "question_id, image_offset, and those of EyeLink Data Viewer, Tobii Studio and Tobii Pro Lab.",
            metavar="ROLE=NAME",
        ),
    ] = None,
    trials: Annotated[
        Path | None, _of_tables("A table that gives each trial's question_id.", metavar="PATH")
    ] = None,
    onset: Annotated[
        str | None,
        _of_tables(
            "When the image appeared: a column, one time for all trials, or `first` for each trial's first "
            "fixation. By default it is the column image_onset, or else 0.",
            metavar="WHEN",
        ),
    ] = None,
    time_unit: Annotated[str | None, _of_tables("s, ms (the default) or us.", metavar="UNIT")] = None,
    duration_unit: Annotated[
        str | None, _of_tables("The unit of durations, if it is not the time unit.", metavar="UNIT")
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option(help="Also score normalised, mass, pointing or grounding.")
    ] = None,
    keep_maps: Annotated[
        float, typer.Option(min=0, help="Megabytes of each source's maps that the study keeps.")
    ] = 512,
    simulated: Annotated[bool, typer.Option("--simulated", help="Mark the gaze as simulated.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Replace sources of the same names.")] = False,
    as_json: Json = False,
) -> None:
    """Make human attention maps from raw fixations, and score them.

    In a table without a subject column, each file is one person. With an event column, only the rows of
    fixations are read, and a fixation that is repeated for each gaze sample counts once.
    """
    from air_eval.gaze.layout import TableLayout
    from air_eval.workflow.gaze import score_gaze

    layout = None
    if any(option is not None for option in (placement, column, trials, onset, time_unit, duration_unit)):
        layout = TableLayout(placement, _roles(column or []), time_unit or "ms", duration_unit, onset, trials)
    scored = score_gaze(
        study,
        fixations,
        name=name,
        group=group,
        answers=answers,
        layout=layout,
        bins=_edges(bins),
        until=until,
        sigma=sigma,
        size=size,
        simulated=simulated,
        metrics=metric or (),
        replace=replace,
        keep_maps=keep_maps,
    )
    print_scored(scored, as_json)


def _roles(columns: list[str]) -> dict[str, str]:
    pairs = [column.partition("=") for column in columns]
    if not all(name for _, _, name in pairs):
        raise typer.BadParameter("give ROLE=NAME, such as x=CURRENT_FIX_X", param_hint="--column")
    return {role.strip().lower(): name for role, _, name in pairs}


def _edges(bins: str) -> list[float]:
    try:
        return [] if bins == "none" else [float(edge) for edge in bins.split(",")]
    except ValueError:
        raise typer.BadParameter("give seconds, such as 0,0.5,1, or none", param_hint="--bins") from None


@app.command()
def similarity(
    study: StudyFolder,
    source: Annotated[str, typer.Argument(help="The source to judge.")],
    human: Annotated[str, typer.Argument(help="The people to compare it with.")] = "H-Tot",
    seed: Annotated[int, typer.Option(min=0, help="The seed of the bootstrap.")] = 0,
    as_json: Json = False,
) -> None:
    """How like people's attention a source is: CC, SIM, KL, NSS and AUC."""
    from air_eval.workflow.similarity import similarity as measure

    result = measure(study, source, human, seed=seed)
    rows = result.summary.to_dict("records")
    if as_json:
        print_json({"source": source, "human": human, "metrics": rows, "notes": result.notes})
    else:
        # The caption has the warnings in full.
        rows = [row | {"warnings": "see below"} if "warnings" in row else row for row in rows]
        print_table(rows, f"{source} against {human}", "\n".join(result.notes))
