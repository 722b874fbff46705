"""`air erf`."""

from pathlib import Path
from typing import Annotated

import typer

from air_cli.output import Json, print_json, print_table

app = typer.Typer()


@app.command()
def erf(
    images: Annotated[Path, typer.Argument(help="A folder of photos.")],
    out: Annotated[Path | None, typer.Option(help="The figure to write: .png, .pdf or .svg.")] = None,
    layer: Annotated[
        list[str] | None,
        typer.Option(help="Such as layer3.5 or res5c. Repeatable.", show_default="layer3, layer4"),
    ] = None,
    resnet: Annotated[str, typer.Option(help="A hub name or a folder.")] = "microsoft/resnet-50",
    size: Annotated[int, typer.Option(help="The side that photos are stretched to.")] = 224,
    channels: Annotated[int, typer.Option(help="How many evenly spaced channels to sum over.")] = 32,
    position: Annotated[
        tuple[int, int] | None,
        typer.Option(help="The feature's place, from 0.", metavar="ROW COLUMN", show_default="the centre"),
    ] = None,
    sigma: Annotated[float, typer.Option(help="The width of the Gaussian smoothing, in pixels.")] = 4.0,
    limit: Annotated[int, typer.Option(help="Use at most this many photos, evenly spaced.")] = 100,
    device: Annotated[str, typer.Option(help="cpu, cuda, cuda:1 or mps.")] = "auto",
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the figure if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Measure how much of a photo one feature of a ResNet layer really sees.

    This is Eq. 19 of Zhu et al. (2017). The squared gradient of one feature position with respect to each
    pixel is summed over channels. Its L2 norm over red, green and blue is averaged over the photos, and
    smoothed. On an even grid, the centre is the cell below and right of the middle.
    """
    from air_eval.models.structured.erf import LAYERS, effective_receptive_field

    fields = effective_receptive_field(
        images,
        layer or LAYERS,
        resnet=resnet,
        size=size,
        channels=channels,
        position=position,
        sigma=sigma,
        limit=limit,
        out=out,
        replace=replace,
        device=device,
    )
    rows = fields.summary.to_dict("records")
    if as_json:
        print_json({"layers": rows, "photos": fields.photos, "available": fields.available, "figure": out})
        return
    print_table(
        rows,
        f"Effective receptive fields of {resnet}, on {fields.photos:,} of {fields.available:,} photos",
        "area_50, area_95: the smallest share of the image that holds 50% and 95% of the field.",
    )
