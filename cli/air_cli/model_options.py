"""The options that several commands hand on to a model. Each is None unless it is given."""

from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

Command = TypeVar("Command", bound=Callable[..., None])

PRETRAINED = "Options for pretrained models"
CHECKPOINTS = "Options for checkpoints of `air train`"
UNSUPERVISED = "contrast (default), relative, gradient, rollout, mean"

Replace = Annotated[
    bool, typer.Option("--replace", help="Overwrite results, and an unfinished run with other options.")
]


def _option(kind: Any, text: str, *names: str, panel: str | None = PRETRAINED, **more: Any) -> Any:
    option = typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **more)
    return Annotated[kind | None, option]


PLACING = {
    "precision": _option(
        str,
        "float32, bfloat16, float16, or mixed: only the vision tower in bfloat16. The default, auto, is the "
        "checkpoint's own on a GPU and float32 on a CPU.",
    ),
    "quantise": _option(str, "8bit or 4bit: quantise a chat model's language layers."),
    "device_map": _option(str, "auto, balanced or sequential: spread the model over every GPU."),
    "device": _option(str, "auto (default), cpu, mps, cuda or cuda:N.", panel=None),
}
LOADING = {
    "resolution": _option(
        int,
        "Pixels: the longest side of the photo that the model is shown; for Qwen-VL and InternVL, the side "
        "of a square with as many pixels. The default is the model's own.",
        min=1,
    ),
    "instruction": _option(
        str,
        "The text after each question, or around it if it holds {question}. The default asks chat models "
        "for a short answer.",
    ),
    **PLACING,
}
LIMIT = {"limit": _option(int, "Take only the first so many questions.", panel=None, min=1)}
RUNNING = {
    **LOADING,
    "batch_size": _option(
        int,
        "Questions at a time (16, or 256 for a checkpoint). Lower it to save memory.",
        panel=None,
        min=1,
    ),
    "cache": _option(
        float, "Megabytes on disk for the photos' features (2048), or 0 for none. See `air cache`.", min=0
    ),
    **LIMIT,
}
ATTENDING = {
    "method": _option(
        list[str],
        f"{UNSUPERVISED}, lens (with --generate), or heads, which sees the regions. Repeat it for several, "
        "which share one pass.",
    ),
    "heads": _option(int, "How many heads --method heads takes (1).", min=1),
    "layers": _option(bool, "Keep each layer's map as a frame.", "--layers"),
    "step_maps": _option(bool, "Keep a map for each step (default)."),
    "generate": _option(
        bool,
        "Let the model reason, describe or think, and keep a map for each word that it writes.",
        "--generate",
    ),
    "max_tokens": _option(int, "The most that --generate writes (512).", min=1),
    **RUNNING,
    "features": _option(Path, "The feature store, if not the one it was trained on.", panel=CHECKPOINTS),
}


def taking(options: Mapping[str, Any]) -> Callable[[Command], Command]:
    """Give a command these options, before its `replace`. They reach it as its `**options`."""

    def add(command: Command) -> Command:
        own = signature(command)
        *named, _ = (one.replace(kind=Parameter.KEYWORD_ONLY) for one in own.parameters.values())
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in options.items()
        ]
        place = list(own.parameters).index("replace")
        vars(command)["__signature__"] = own.replace(parameters=[*named[:place], *added, *named[place:]])
        return command

    return add
