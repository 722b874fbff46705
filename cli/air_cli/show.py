"""`air show`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from air_cli.output import Json, print_json, print_table
from air_cli.pages import Images
from air_cli.study import StudyFolder

app = typer.Typer()

_MOST_COLUMNS = 6


def _regions(step: Mapping[Any, Any]) -> str:
    count, masks = len(step["regions"]), sum(step["is_mask"])
    text = f"{count}" + f" ({masks} mask{'s' * (masks > 1)})" * bool(masks)
    return step["no_region"] or text + " standing in" * step["stand_in"]


def _step_map_row(row: Mapping[Any, Any], operation: str) -> dict[str, Any]:
    own = f"of “{row['words']}”" if row["words"] else "its own"
    return {
        "source": row["source"],
        "step": f"{row['step']} {operation}",
        "map": own if row["has_map"] else "none of its own",
        "own step": row["own_step"],
        "specificity": row["specificity"],
        "whole map": row["air_e"],
    }


@app.command()
def show(
    study: StudyFolder,
    question_id: Annotated[str, typer.Argument(help="The question's id.")],
    source: Annotated[
        list[str] | None, typer.Option(help="A source to show. Repeatable.", show_default="all")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The figure: .png, .pdf or .svg.", show_default="STUDY/show/ID.png")
    ] = None,
    animate: Annotated[
        bool, typer.Option("--animate", help="Also write a GIF of attention over time or steps.")
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite a different file at --out.")] = False,
    images: Images = None,
    as_json: Json = False,
) -> None:
    """Print one question's steps and scores, and draw them over its photo.

    The figure has a column for each step and a row for each source. Each map's colours run from its own
    minimum to its maximum. Dashed regions stand in for an absent object.
    """
    import air_eval
    from air_eval.reporting.table import even_runs, marked

    shown = air_eval.show(
        study, question_id, sources=source, out=out, animate=animate, replace=replace, images=images
    )
    steps = shown.steps.to_dict("records")
    if as_json:
        about = {"question_id": question_id, "question": shown.question, "answer": shown.answer}
        return print_json(
            about
            | {
                "answers": shown.answers,
                "tags": shown.tags,
                "steps": steps,
                "scores": shown.scores.to_dict("records"),
                "replies": shown.replies,
                "files": shown.paths,
                "warnings": shown.warnings,
            }
        )
    columns = ["words"] * any(step["words"] for step in steps) + [
        key
        for key in ("attribute", "category")
        if any(step[key] not in ("", step["words"]) for step in steps)
    ]
    rows = [
        {key: step[key] for key in ("step", "depth", "operation", *columns)} | {"regions": _regions(step)}
        for step in steps
    ]
    answer = f"  Answer: {' / '.join(shown.answers)}" if shown.answers else ""
    tags = ", ".join(f"{name}: {value}" for name, value in shown.tags.items())
    print_table(rows, f"{shown.question or question_id}{answer}", tags)
    for run in even_runs(len(steps), _MOST_COLUMNS) if len(shown.scores) else ():
        scores = [
            {"source": marked(name, [marks] if marks else ())}
            | {f"{i} {steps[i]['operation']}": float(own["air_e"].iloc[i]) for i in run}
            for (name, marks), own in shown.scores.groupby(["source", "marks"], sort=False)
        ]
        print_table(scores, "AiR-E" * (not run.start), "\n".join(shown.warnings) * (run.stop == len(steps)))
    if "has_map" in shown.scores:
        mapped = shown.scores.dropna(subset="has_map").to_dict("records")
        print_table([_step_map_row(row, steps[row["step"]]["operation"]) for row in mapped], "Step maps")
    for name, reply in shown.replies.items():
        print(f"Reply of {name}: {reply}")
    print(*(f"Wrote {path}" for path in shown.paths), sep="\n")
