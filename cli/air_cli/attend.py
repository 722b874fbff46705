"""`air attend`, `air sweep` and `air causal`."""

from pathlib import Path
from typing import Annotated

import typer

from air_cli.grouped import Grouped
from air_cli.output import Json, print_json, print_table
from air_cli.pages import Images
from air_cli.study import StudyFolder

app = typer.Typer()

PRETRAINED = "Options for pretrained models"
CHECKPOINTS = "Options for checkpoints of `air train`"
UNSUPERVISED = "contrast (default), relative, gradient, rollout, mean"

Pretrained = Annotated[str, typer.Argument(help="A Hugging Face name, or a folder with such a model.")]
Folder = Annotated[Path | None, typer.Option(help="A folder for the tables. With it, a stopped run resumes.")]
Resolution = Annotated[
    int | None,
    typer.Option(
        min=1,
        help="Pixels: the longest side that SmolVLM tiles, or the side of the largest square that Qwen-VL "
        "takes in. The default is the model's own.",
        rich_help_panel=PRETRAINED,
    ),
]
Instruction = Annotated[
    str | None,
    typer.Option(
        help="The text after each question. The default asks chat models for a short answer.",
        rich_help_panel=PRETRAINED,
    ),
]
Precision = Annotated[
    str | None,
    typer.Option(
        help="float32 (default), bfloat16, or mixed: only the vision tower in bfloat16.",
        rich_help_panel=PRETRAINED,
    ),
]
Device = Annotated[str | None, typer.Option(help="auto (default), cpu, mps, cuda or cuda:N.")]
BatchSize = Annotated[int | None, typer.Option(min=1, help="Questions at a time. Lower it to save memory.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Take only the first so many questions.")]
Replace = Annotated[
    bool, typer.Option("--replace", help="Overwrite results, and an unfinished run with other options.")
]


@app.command(cls=Grouped)
def attend(
    model: Annotated[
        str,
        typer.Argument(help="A checkpoint of `air train`, a Hugging Face name, or such a model's folder."),
    ],
    study: StudyFolder,
    out: Annotated[Path, typer.Option(help="The .npz file to write, for `air score`.")],
    method: Annotated[
        str | None,
        typer.Option(
            help=f"{UNSUPERVISED}, lens (with --generate), or heads, which sees the regions.",
            rich_help_panel=PRETRAINED,
        ),
    ] = None,
    heads: Annotated[
        int | None,
        typer.Option(min=1, help="How many heads --method heads takes (1).", rich_help_panel=PRETRAINED),
    ] = None,
    layers: Annotated[
        bool, typer.Option("--layers", help="Keep each layer's map as a frame.", rich_help_panel=PRETRAINED)
    ] = False,
    step_maps: Annotated[
        bool | None,
        typer.Option(
            help="Keep a map for each step (default).", show_default=False, rich_help_panel=PRETRAINED
        ),
    ] = None,
    generate: Annotated[
        bool,
        typer.Option(
            "--generate",
            help="Let the model reason, describe or think, and keep a map for each word that it writes.",
            rich_help_panel=PRETRAINED,
        ),
    ] = False,
    max_tokens: Annotated[
        int | None,
        typer.Option(min=1, help="The most that --generate writes (512).", rich_help_panel=PRETRAINED),
    ] = None,
    resolution: Resolution = None,
    instruction: Instruction = None,
    precision: Precision = None,
    features: Annotated[
        Path | None,
        typer.Option(
            help="The feature store, if not the one it was trained on.", rich_help_panel=CHECKPOINTS
        ),
    ] = None,
    device: Device = None,
    batch_size: BatchSize = None,
    limit: Limit = None,
    images: Images = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Write a checkpoint's or a pretrained model's attention and answers, for `air score`."""
    from air_eval.attending import attend
    from air_eval.study.study import open_study
    from air_eval.vlm.attend import PretrainedAttention

    result = attend(
        model,
        open_study(study, images=images),
        out,
        method=method,
        heads=heads,
        layers=layers or None,
        step_maps=step_maps,
        generate=generate or None,
        max_tokens=max_tokens,
        resolution=resolution,
        instruction=instruction,
        precision=precision,
        features=features,
        device=device,
        batch_size=batch_size,
        limit=limit,
        replace=replace,
    )
    if as_json:
        print_json(result)
    else:
        row = {"file": result.path, "questions": result.questions, "accuracy": result.accuracy}
        if (graded := getattr(result, "graded", result.questions)) < result.questions:
            row["accuracy covers"] = graded
        if isinstance(result, PretrainedAttention) and step_maps is not False:
            row["steps with a map"] = f"{result.step_maps:,} of {result.steps:,}"
        print_table([row], caption=f"Next: air score {study} {result.path}")


@app.command()
def sweep(
    model: Pretrained,
    study: StudyFolder,
    out: Folder = None,
    resolution: Resolution = None,
    instruction: Instruction = None,
    precision: Precision = None,
    device: Device = None,
    batch_size: BatchSize = None,
    limit: Limit = None,
    images: Images = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Score every head of every layer of a pretrained model, per operation."""
    from air_eval.study.study import open_study
    from air_eval.vlm.sweep import sweep_heads

    result = sweep_heads(
        model,
        open_study(study, images=images),
        out,
        resolution=resolution,
        instruction=instruction,
        precision=precision,
        device=device,
        batch_size=batch_size,
        limit=limit,
        replace=replace,
    )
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


@app.command()
def causal(
    model: Pretrained,
    study: StudyFolder,
    out: Folder = None,
    method: Annotated[
        str | None, typer.Option(help=f"The map whose AiR-E is set against the effect: {UNSUPERVISED}.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Places the area that is hidden elsewhere.")] = 0,
    resolution: Resolution = None,
    instruction: Instruction = None,
    precision: Precision = None,
    device: Device = None,
    batch_size: BatchSize = None,
    limit: Limit = None,
    images: Images = None,
    replace: Replace = False,
    as_json: Json = False,
) -> None:
    """Hide each step's regions, and as much area elsewhere: does a pretrained model use them?"""
    from air_eval.study.study import open_study
    from air_eval.vlm.causal import causal_check
    from air_eval.vlm.outputs import count_steps

    result = causal_check(
        model,
        open_study(study, images=images),
        out,
        method=method,
        seed=seed,
        resolution=resolution,
        instruction=instruction,
        precision=precision,
        device=device,
        batch_size=batch_size,
        limit=limit,
        replace=replace,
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
