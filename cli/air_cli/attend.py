"""`air evaluate`, `air attend`, `air sweep` and `air causal`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from air_cli.grouped import Grouped
from air_cli.output import Json, format_cell, print_json, print_table
from air_cli.pages import Images
from air_cli.study import StudyFolder
from air_cli.terms import in_our_terms

app = typer.Typer()

PRETRAINED = "Options for pretrained models"
CHECKPOINTS = "Options for checkpoints of `air train`"
UNSUPERVISED = "contrast (default), relative, gradient, rollout, mean"
ANY_MODEL = "A model's or a PEFT adapter's Hugging Face name or folder, or a checkpoint of `air train`."

Pretrained = Annotated[str, typer.Argument(help="A model's or a PEFT adapter's Hugging Face name or folder.")]
Folder = Annotated[Path | None, typer.Option(help="A folder for the tables. With it, a stopped run resumes.")]
Resolution = Annotated[
    int | None,
    typer.Option(
        min=1,
        help="Pixels: the longest side of the photo that the model is shown; for Qwen-VL and InternVL, the "
        "side of a square with as many pixels. The default is the model's own.",
        rich_help_panel=PRETRAINED,
    ),
]
Instruction = Annotated[
    str | None,
    typer.Option(
        help="The text after each question, or around it if it holds {question}. The default asks chat "
        "models for a short answer.",
        rich_help_panel=PRETRAINED,
    ),
]
Precision = Annotated[
    str | None,
    typer.Option(
        help="float32, bfloat16, float16, or mixed: only the vision tower in bfloat16. The default, auto, is "
        "the checkpoint's own on a GPU and float32 on a CPU.",
        rich_help_panel=PRETRAINED,
    ),
]
Quantise = Annotated[
    str | None,
    typer.Option(help="8bit or 4bit: quantise a chat model's language layers.", rich_help_panel=PRETRAINED),
]
DeviceMap = Annotated[
    str | None,
    typer.Option(
        help="auto, balanced or sequential: spread the model over every GPU.", rich_help_panel=PRETRAINED
    ),
]
Device = Annotated[str | None, typer.Option(help="auto (default), cpu, mps, cuda or cuda:N.")]
BatchSize = Annotated[int | None, typer.Option(min=1, help="Questions at a time. Lower it to save memory.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Take only the first so many questions.")]
Replace = Annotated[
    bool, typer.Option("--replace", help="Overwrite results, and an unfinished run with other options.")
]
Methods = Annotated[
    list[str] | None,
    typer.Option(
        help=f"{UNSUPERVISED}, lens (with --generate), or heads, which sees the regions. Repeat it for "
        "several, which share one pass.",
        rich_help_panel=PRETRAINED,
    ),
]
Heads = Annotated[
    int | None,
    typer.Option(min=1, help="How many heads --method heads takes (1).", rich_help_panel=PRETRAINED),
]
Layers = Annotated[
    bool, typer.Option("--layers", help="Keep each layer's map as a frame.", rich_help_panel=PRETRAINED)
]
StepMaps = Annotated[
    bool | None,
    typer.Option(help="Keep a map for each step (default).", show_default=False, rich_help_panel=PRETRAINED),
]
Generate = Annotated[
    bool,
    typer.Option(
        "--generate",
        help="Let the model reason, describe or think, and keep a map for each word that it writes.",
        rich_help_panel=PRETRAINED,
    ),
]
MaxTokens = Annotated[
    int | None,
    typer.Option(min=1, help="The most that --generate writes (512).", rich_help_panel=PRETRAINED),
]
Features = Annotated[
    Path | None,
    typer.Option(help="The feature store, if not the one it was trained on.", rich_help_panel=CHECKPOINTS),
]


def _with_interval(mean: float, low: float, high: float) -> str:
    return format_cell(mean) + f" [{low:.2f}, {high:.2f}]" * (not math.isnan(low))


@app.command(cls=Grouped)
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
    method: Methods = None,
    heads: Heads = None,
    layers: Layers = False,
    step_maps: StepMaps = None,
    generate: Generate = False,
    max_tokens: MaxTokens = None,
    resolution: Resolution = None,
    instruction: Instruction = None,
    precision: Precision = None,
    quantise: Quantise = None,
    device_map: DeviceMap = None,
    features: Features = None,
    device: Device = None,
    batch_size: BatchSize = None,
    limit: Limit = None,
    images: Images = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Run a model again whose earlier results have other settings.")
    ] = False,
    as_json: Json = False,
) -> None:
    """From models' names to a report: attend, score, correlate and report. Repeat it to resume."""
    import air_eval

    result = air_eval.evaluate(
        air_eval.open_study(study, images=images),
        models,
        names=name or None,
        group=group,
        method=method or None,
        heads=heads,
        layers=layers or None,
        step_maps=step_maps,
        generate=generate or None,
        max_tokens=max_tokens,
        resolution=resolution,
        instruction=instruction,
        precision=precision,
        quantise=quantise,
        device_map=device_map,
        features=features,
        device=device,
        batch_size=batch_size,
        limit=limit,
        replace=replace,
    )
    rows = result.sources.to_dict("records")
    if as_json:
        return print_json({"report": result.report, "sources": rows, "notes": result.notes})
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
        "Mean over scored steps, with 95% intervals from five photos on",
        "minus center: how much more a model looks at the right regions than a blob in the middle does.",
    )
    print(*map(in_our_terms, result.notes), f"Open {result.report}", sep="\n")


@app.command(cls=Grouped)
def attend(
    model: Annotated[str, typer.Argument(help=ANY_MODEL)],
    study: StudyFolder,
    out: Annotated[Path, typer.Option(help="The .npz file to write, for `air score`.")],
    method: Methods = None,
    heads: Heads = None,
    layers: Layers = False,
    step_maps: StepMaps = None,
    generate: Generate = False,
    max_tokens: MaxTokens = None,
    resolution: Resolution = None,
    instruction: Instruction = None,
    precision: Precision = None,
    quantise: Quantise = None,
    device_map: DeviceMap = None,
    features: Features = None,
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
        method=method or None,
        heads=heads,
        layers=layers or None,
        step_maps=step_maps,
        generate=generate or None,
        max_tokens=max_tokens,
        resolution=resolution,
        instruction=instruction,
        precision=precision,
        quantise=quantise,
        device_map=device_map,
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
        files = list(result.paths.values()) if isinstance(result, PretrainedAttention) else [result.path]
        next_step = f"Next: air score {study} {' '.join(map(str, files))}"
        print_table([row | {"file": file} for file in files], caption=next_step)


@app.command()
def sweep(
    model: Pretrained,
    study: StudyFolder,
    out: Folder = None,
    resolution: Resolution = None,
    instruction: Instruction = None,
    precision: Precision = None,
    quantise: Quantise = None,
    device_map: DeviceMap = None,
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
        quantise=quantise,
        device_map=device_map,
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
    quantise: Quantise = None,
    device_map: DeviceMap = None,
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
        quantise=quantise,
        device_map=device_map,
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
