"""`air tune`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from air_cli.grouped import Grouped
from air_cli.model_options import LIMIT, LOADING, Replace, taking
from air_cli.output import Json, print_json, print_table
from air_cli.pages import Images
from air_cli.study import StudyFolder

app = typer.Typer()


@app.command(cls=Grouped)
@taking(LOADING | LIMIT)
def tune(
    model: Annotated[str, typer.Argument(help="A pretrained model's Hugging Face name or folder.")],
    study: StudyFolder,
    out: Annotated[Path, typer.Option(help="The folder for the adapter, for `air evaluate`.")],
    weight: Annotated[
        float, typer.Option(min=0, help="The attention loss's first weight. 0 trains the answers alone.")
    ] = 10.0,
    method: Annotated[str, typer.Option(help="The maps to train: mean, contrast or relative.")] = "mean",
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the questions.")] = 3,
    batch_size: Annotated[int, typer.Option(min=1, help="Questions for each update.")] = 4,
    learning_rate: Annotated[
        float, typer.Option(help="Adam's highest rate. Large models usually need a lower one.")
    ] = 1e-3,
    rank: Annotated[int, typer.Option(min=1, help="The rank of the LoRA.")] = 8,
    seed: Annotated[int, typer.Option(min=0, help="For the adapter's start and the photos' order.")] = 0,
    cache: Annotated[
        int, typer.Option(min=0, metavar="MB", help="Room on disk for the photos' features. See `air cache`.")
    ] = 2048,
    images: Images = None,
    replace: Replace = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Fine-tune a pretrained model on answers, and to look at each step's regions. Repeat it to resume.

    The adapter keeps the resolution and the instruction that it was trained with. Its `history.csv` has each
    update's losses. The state is saved every minute, and on a CPU a resumed run ends with the weights of an
    unbroken one. In float16, an update that overflows is skipped with a warning.
    """
    import air_eval
    from air_eval.sources.source import list_reasons

    tuned = air_eval.tune(
        model,
        air_eval.open_study(study, images=images),
        out,
        weight=weight,
        method=method,
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        rank=rank,
        seed=seed,
        cache=cache,
        replace=replace,
        **options,
    )
    if as_json:
        return print_json(vars(tuned) | {"history": tuned.history.to_dict("records")})
    row = {"adapter": tuned.path, "photos": tuned.photos, "questions": tuned.questions}
    print_table(
        [row | {"answers": tuned.answers, "step maps": tuned.steps, "updates": len(tuned.history)}],
        "Trained on",
        f"Questions left out: {list_reasons(tuned.left_out)}.\n"
        + f"Steps left out: {list_reasons(tuned.steps_left_out)}.\n" * bool(weight)
        + f"Next, on a study of other photos: air evaluate STUDY {tuned.path}",
    )
