"""`air look`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from air_cli.model_options import PLACING, taking
from air_cli.output import Json, print_json, print_table
from air_eval.errors import AirError

if TYPE_CHECKING:
    from air_eval.looking import Looked

app = typer.Typer()


def _corners(box: str) -> list[float]:
    try:
        x0, y0, x1, y1 = map(float, box.strip("[]() ").split(","))
    except ValueError:
        raise AirError(f"--box {box}: give four numbers with commas between them, X0,Y0,X1,Y1.") from None
    return [x0, y0, x1, y1]


@app.command()
@taking(PLACING)
def look(
    photo: Annotated[Path, typer.Argument(help="A photo of your own.")],
    question: Annotated[
        str | None, typer.Argument(help="In quotes. Without one, the model describes the photo.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="A Hugging Face name, or a folder with such a model.",
            show_default="HuggingFaceTB/SmolVLM-500M-Instruct",
        ),
    ] = None,
    box: Annotated[
        list[str] | None,
        typer.Option(metavar="X0,Y0,X1,Y1", help="Score a region, in the photo's pixels. Repeatable."),
    ] = None,
    out: Annotated[
        Path,
        typer.Option(
            help="The figure (.png, .jpg, .pdf, .svg) or the page (.html), or a folder. Both are written.",
            show_default="a new name in this folder",
        ),
    ] = Path(),
    instruction: Annotated[
        str | None,
        typer.Option(
            help="The text after the question, or around it if it holds {question}. "
            'The default asks for a short answer; "" asks nothing.'
        ),
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, help="The longest reply.", show_default="512; 64 for a description")
    ] = None,
    method: Annotated[str | None, typer.Option(help="How layers and heads become one map.")] = None,
    resolution: Annotated[
        int | None,
        typer.Option(
            min=1, help="Pixels. More give finer maps, and take longer.", show_default="512 for SmolVLM"
        ),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the figure and the page.")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """See where a model looks on your photo, word by word."""
    boxes = [_corners(text) for text in box or ()]
    from air_eval import looking

    looked = looking.look(
        photo,
        question,
        model=model or looking.DEFAULT_MODEL,
        boxes=boxes,
        out=out,
        replace=replace,
        method=method,
        max_tokens=max_tokens,
        instruction=instruction,
        resolution=resolution,
        **options,
    )
    if as_json:
        return _print_json(looked)
    print(looked.answer or "(The model said nothing.)")
    if looked.reply.is_cut_off:
        print("(Cut off. --max-tokens allows a longer reply.)")
    if boxes:
        _print_scores(looked)
    figure, page = looked.paths
    print(f"\nWrote {figure}\nOpen {page} and point at a word.")


def _print_scores(looked: "Looked") -> None:
    view = looked.view
    rows = [("center", "baseline", view.centre_scores)]
    rows += [(one.label, view.headings.get(one.part, "").lower(), one.scores) for one in view.maps]
    print_table(
        [
            {"map": label, "of": part} | {f"box {box}": score for box, score in enumerate(scores.tolist(), 1)}
            for label, part, scores in rows
        ],
        caption="AiR-E: a map's mean in the box, in standard deviations above its mean over the photo.\n"
        "0 is not chance: center is a blob in the middle of the photo.",
    )


def _print_json(looked: "Looked") -> None:
    view = looked.view
    whole, *words = view.maps
    print_json(
        {
            "question": view.question.text if view.question else None,
            "answer": looked.answer,
            "is_cut_off": view.reply.is_cut_off,
            "size": view.size,
            "cells": view.whole.shape[::-1],
            "boxes": view.boxes,
            "air_e": whole.scores,
            "center": view.centre_scores,
            "words": [
                {"part": one.part, "word": one.label, "on_image": one.on_image, "air_e": one.scores}
                for one in words
            ],
            "settings": looked.settings,
            "files": looked.paths,
        }
    )
