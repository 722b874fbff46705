"""`air report` and `air show`."""

from pathlib import Path
from typing import Annotated

import typer

from air_cli.output import Json, print_json, print_table
from air_cli.statistics import Seed
from air_cli.study import StudyFolder

app = typer.Typer()

Images = Annotated[Path | None, typer.Option(help="The photos, if they are not where the study says.")]


@app.command()
def report(
    study: StudyFolder,
    questions: Annotated[
        int | None,
        typer.Option(min=1, help="The most questions that the explorer lists.", show_default="400"),
    ] = None,
    seed: Seed = 0,
    out: Annotated[
        Path | None, typer.Option(help="The report's folder.", show_default="STUDY/report")
    ] = None,
    images: Images = None,
    as_json: Json = False,
) -> None:
    """Write the tables, the figures and an explorer that works offline."""
    import air_eval

    made = air_eval.report(study, seed=seed, questions=questions, out=out, images=images)
    families = made.contents.to_dict("records")
    if as_json:
        return print_json(
            {"path": made.path, "families": families, "notes": made.notes, "files": list(made.files)}
        )
    print_table([{key.replace("_", " "): value for key, value in row.items()} for row in families])
    print(*made.notes, f"Open {made.path}", sep="\n")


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
        bool, typer.Option("--animate", help="Also write a GIF of attention over time.")
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite a different file at --out.")] = False,
    images: Images = None,
    as_json: Json = False,
) -> None:
    """Print one question's steps and scores, and draw them over its photo."""
    import air_eval

    shown = air_eval.show(
        study, question_id, sources=source, out=out, animate=animate, replace=replace, images=images
    )
    steps = shown.steps.to_dict("records")
    if as_json:
        about = {"question_id": question_id, "question": shown.question, "answer": shown.answer}
        return print_json(
            about
            | {
                "steps": steps,
                "scores": shown.scores.to_dict("records"),
                "files": shown.paths,
                "warnings": shown.warnings,
            }
        )
    rows = [
        {key: step[key] for key in ("step", "depth", "operation", "attribute", "category")}
        | {"regions": step["no_region"] or f"{len(step['regions'])}{' standing in' * step['stand_in']}"}
        for step in steps
    ]
    print_table(rows, f"{shown.question or question_id}  Answer: {shown.answer or 'unknown'}")
    scores = [
        {"source": f"{name} ({marks})" if marks else name}
        | {f"{step['step']} {step['operation']}": score for step, score in zip(steps, own["air_e"])}
        for (name, marks), own in shown.scores.groupby(["source", "marks"], sort=False)
    ]
    print_table(scores, "AiR-E", "\n".join(shown.warnings))
    print(*(f"Wrote {path}" for path in shown.paths), sep="\n")
