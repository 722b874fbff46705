"""`air features`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from air_cli.output import Json, print_json, print_table

app = typer.Typer()


class Precision(StrEnum):
    float16 = "float16"
    float32 = "float32"


def _for_photos(text: str, default: str) -> Any:
    return typer.Option(help=f"For photos. {text}", show_default=default)


@app.command()
def features(
    inputs: Annotated[
        list[Path],
        typer.Argument(help="Bottom-up TSV files, GQA's HDF5 shards, photos, or a study."),
    ],
    out: Annotated[Path, typer.Option(help="The store to write, such as objects.safetensors.")],
    questions: Annotated[
        list[Path] | None, typer.Option(help="Keep only the images of these GQA questions. Repeatable.")
    ] = None,
    resnet: Annotated[str | None, _for_photos("A hub name or a folder.", "microsoft/resnet-50")] = None,
    layer: Annotated[str | None, _for_photos("Such as layer3, layer3.5 or res5c.", "layer4")] = None,
    size: Annotated[int | None, _for_photos("The side that photos are stretched to.", "224")] = None,
    proposals: Annotated[int | None, _for_photos("Keep this many detected boxes.", "a grid")] = None,
    detector: Annotated[str | None, _for_photos("A hub name or a folder.", "facebook/detr-resnet-50")] = None,
    device: Annotated[str, _for_photos("cpu, cuda, cuda:1 or mps.", "auto")] = "auto",
    dtype: Annotated[Precision, typer.Option(help="How features are stored.")] = Precision.float16,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the store if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Make the store of image features that the bundled models read.

    A bottom-up TSV file has LXMERT's ten columns or the original's six. It may be gzipped, in a zip, or in
    parts (`.tsv.0`). Of GQA's HDF5 features, give the unpacked folder `objects/` or `spatial/`.

    In a folder of photos, each file's stem is its image id. Where stems repeat, the id starts with the
    subfolders, as in `val/17`. An unreadable photo or a repeated id is left out and counted.

    Photos are stretched to --size, which is a multiple of 32. `layer4` gives size / 32 cells a side, and
    `layer3` size / 16. With --proposals, the detector's most confident boxes are kept, and those that overlap
    a better one at an IoU over 0.7 come last. A box's features are the mean of the ResNet's grid over it.
    """
    from air_eval.models.features.make import make_features
    from air_eval.models.features.settings import Extractor
    from air_eval.runtime.spreading import this_crew

    options = {"resnet": resnet, "layer": layer, "size": size, "proposals": proposals, "detector": detector}
    chosen: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    made = make_features(
        inputs,
        out,
        Extractor(**chosen) if chosen else None,
        questions=questions or (),
        dtype=dtype.value,
        device=device,
        replace=replace,
    )
    if not this_crew().leads:
        return
    store = made.store
    row = {"images": len(store), "kind": store.kind, "regions": store.regions, "channels": store.channels}
    if as_json:
        print_json(
            {"path": out, **row, "grid": store.grid, "settings": store.settings, "left_out": made.left_out}
        )
        return
    regions = "×".join(map(str, store.grid)) if store.grid else store.regions
    caption = "\n".join(f"Left out {count:,}: {reason}." for reason, count in made.left_out.items())
    print_table([row | {"regions": regions, "MB": round(out.stat().st_size / 1e6)}], str(out), caption)
