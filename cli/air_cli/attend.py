"""`air evaluate`, `air attend`, `air sweep` and `air causal`."""

import logging
import math
from pathlib import Path
from typing import Annotated, Any

import typer

from air_cli.grouped import Grouped
from air_cli.model_options import ATTENDING, RUNNING, UNSUPERVISED, Replace, taking
from air_cli.output import Json, format_cell, print_findings, print_json, print_table
from air_cli.pages import Images
from air_cli.study import StudyFolder
from air_eval.errors import log

app = typer.Typer()

ANY_MODEL = "A model's or a PEFT adapter's Hugging Face name or folder, or a checkpoint of `air train`."

Pretrained = Annotated[str, typer.Argument(help="A model's or a PEFT adapter's Hugging Face name or folder.")]
Folder = Annotated[Path | None, typer.Option(help="A folder for the tables. With it, a stopped run resumes.")]


def _with_interval(mean: float, low: float, high: float) -> str:
    return format_cell(mean) + f" [{low:.2f}, {high:.2f}]" * (not math.isnan(low))


@app.command(cls=Grouped)
@taking(ATTENDING)
def evaluate(
    study: StudyFolder,
    models: Annotated[list[str], typer.Argument(help=f"One or more. {ANY_MODEL}")],
    name: Annotated[
        list[str] | None,
        typer.Option(help="The sources' names: repeat it, once for each model.", show_default="the models'"),
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="NAME", help="The table that they share.", show_default="models")
    ] = None,
    images: Images = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Run a model again whose earlier results have other settings.")
    ] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """From models' names to a report: attend, score, correlate and report. Repeat it to resume.

    All models are checked before any weights load. They then run one after another. The options for
    pretrained models go to all of those, and the options for checkpoints to all checkpoints. Their maps are
    written to `STUDY/attended/`, which you may delete afterwards.

    A source is named after the last part of its model's name or path. The folder before it is added where
    that is needed, so `runs/lr3/checkpoint-500` becomes `lr3-checkpoint-500`. --generate adds `-generated`,
    and a method other than the default adds its own name.

    A model is finished if the study has a source that was made with the same options, model files, questions
    and photos. Without --name, that source may have another name. A model on the hub is known by its commit,
    and a folder by its configuration, tokenizer and weights. The device and the batch size are not compared.
    To run a finished model again, use `air remove` and delete its file in `attended/`.
    """
    import air_eval

    def is_new(record: logging.LogRecord) -> bool:
        """A source's warning is said when it arises, and with the findings. Correlating would say it too."""
        return not record.getMessage().startswith("Warning about ")

    log.addFilter(is_new)
    try:
        opened = air_eval.open_study(study, images=images)
        result = air_eval.evaluate(
            opened, models, names=name or None, group=group, replace=replace, **options
        )
    finally:
        log.removeFilter(is_new)
    rows = result.sources.to_dict("records")
    if as_json:
        return print_json(
            {"report": result.report, "sources": rows, "notes": result.notes, "findings": result.findings}
        )
    print_table(
        [
            {
                "source": f"{row['source']} ({row['marks']})".removesuffix(" ()"),
                "questions": row["questions"],
                "AiR-E": _with_interval(row["air_e"], row["low"], row["high"]),
                "minus center": _with_interval(row["lead"], row["lead_low"], row["lead_high"]),
                "accuracy": row["accuracy"],
            }
            for row in rows
        ],
        "Mean over scored steps, with 95% intervals",
        "minus center: how much more a model looks at the right regions than a blob in the middle does."
        + " An interval needs five photos." * any(math.isnan(row["low"]) for row in rows),
    )
    print_findings(result.findings, result.notes, result.report)


@app.command(cls=Grouped)
@taking(ATTENDING)
def attend(
    model: Annotated[str, typer.Argument(help=ANY_MODEL)],
    study: StudyFolder,
    out: Annotated[Path, typer.Option(help="The .npz file to write, for `air score`.")],
    images: Images = None,
    replace: Replace = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Write a checkpoint's or a pretrained model's attention and answers, for `air score`.

    Repeat the command to resume a pretrained model's run. Finished photos wait in `OUT.partial`, and one
    whose picture, questions or answers have changed is done again. Several methods are written to
    `OUT-METHOD.npz`.

    Questions with no text or no readable photo are left out and counted. A photo may be a scaled copy of the
    study's, but one whose shape differs by over 2% gets a warning.
    """
    from air_eval.attending import attend
    from air_eval.study.study import open_study
    from air_eval.vlm.attend import PretrainedAttention

    result = attend(model, open_study(study, images=images), out, replace=replace, **options)
    if as_json:
        print_json(result)
    else:
        row = {"file": result.path, "questions": result.questions, "accuracy": result.accuracy}
        if (graded := getattr(result, "graded", result.questions)) < result.questions:
            row["accuracy covers"] = graded
        if isinstance(result, PretrainedAttention) and options["step_maps"] is not False:
            row["steps with a map"] = f"{result.step_maps:,} of {result.steps:,}"
        files = list(result.paths.values()) if isinstance(result, PretrainedAttention) else [result.path]
        next_step = f"Next: air score {study} {' '.join(map(str, files))}"
        print_table([row | {"file": file} for file in files], caption=next_step)


@app.command(cls=Grouped)
@taking(RUNNING)
def sweep(
    model: Pretrained,
    study: StudyFolder,
    out: Folder = None,
    images: Images = None,
    replace: Replace = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score every head of every layer of a pretrained model, per operation.

    --out gets the heat map `sweep.png`, every head's mean and interval in `sweep.csv`, and each operation's
    best head in `sweep-best.md`, `.csv` and `.tex`.
    """
    from air_eval.study.study import open_study
    from air_eval.vlm.sweep import sweep_heads

    result = sweep_heads(model, open_study(study, images=images), out, replace=replace, **options)
    best = result.best.to_dict("records")
    if as_json:
        print_json(vars(result) | {"heads": result.heads.to_dict("records"), "best": best})
    else:
        notes = (
            "n: steps. Layers and heads count from 0. Picking the best head inflates air_e. "
            "held_out: each photo with the head that is best on the others."
        )
        print_table(
            best, f"The best head for each operation, over {result.scored}", f"{notes}\n{result.signature}"
        )


@app.command(cls=Grouped)
@taking(RUNNING)
def causal(
    model: Pretrained,
    study: StudyFolder,
    out: Folder = None,
    method: Annotated[
        str | None, typer.Option(help=f"The map whose AiR-E is set against the effect: {UNSUPERVISED}.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Places the area that is hidden elsewhere.")] = 0,
    images: Images = None,
    replace: Replace = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Hide each step's regions, and as much area elsewhere: does a pretrained model use them?

    --out gets the summary in `causal.md`, `.csv` and `.tex`, and every step in `causal-steps.csv`. Each
    distinct set of regions costs two more encodings of the photo.
    """
    from air_eval.study.study import open_study
    from air_eval.vlm.causal import causal_check
    from air_eval.vlm.outputs import count_steps

    result = causal_check(
        model, open_study(study, images=images), out, method=method, seed=seed, replace=replace, **options
    )
    summary = result.summary.to_dict("records")
    if as_json:
        print_json(vars(result) | {"steps": result.steps.to_dict("records"), "summary": summary})
    else:
        notes = (
            "n: steps. effect: elsewhere − regions, which p tests. r: its correlation with the step's AiR-E."
        )
        print_table(
            summary,
            f"Mean probability of {result.probability_of}, over {count_steps(result.steps)}",
            f"{notes}\n{result.signature}",
        )


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete them. No result depends on them.")] = False,
    as_json: Json = False,
) -> None:
    """Show where pretrained models' features of photos are kept between runs."""
    from air_eval.formats.cache import feature_cache

    size = feature_cache(clear=clear)
    if as_json:
        return print_json(size)
    print(f"{size.path}: {size.files:,} files, {size.megabytes:,.0f} MB. The variable AIR_CACHE moves it.")
