"""`air fetch gqa|air-d|shapes`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from air_cli.output import Json, print_json, print_table

if TYPE_CHECKING:
    from air_eval.downloads.fetched import Fetched

app = typer.Typer()
datasets = typer.Typer(help="Download public data. Run it again to resume.", no_args_is_help=True)
app.add_typer(datasets, name="fetch")

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="Where to put it.", file_okay=False)]
Mirror = Annotated[str | None, typer.Option(metavar="URL", help="A server that has copies of the files.")]


@datasets.command()
def gqa(
    folder: Folder,
    split: Annotated[list[str] | None, typer.Option(help="val (the default) or train. Repeat it.")] = None,
    images: Annotated[
        str | None, typer.Option(help="Photos too: air-d, all, image ids with commas, or a file of ids.")
    ] = None,
    mirror: Mirror = None,
    as_json: Json = False,
) -> None:
    """GQA's scene graphs and balanced questions.

    They come from downloads.cs.stanford.edu, and the photos from cs.stanford.edu. A mirror serves
    sceneGraphs.zip, questions1.2.zip (with HEAD and byte ranges) and VG_100K/ID.jpg.
    """
    from air_eval.datasets.gqa.download import fetch_gqa

    _print(fetch_gqa(folder, splits=split or ["val"], images=images or (), mirror=mirror), as_json)


@datasets.command("air-d")
def air_d(folder: Folder, mirror: Mirror = None, as_json: Json = False) -> None:
    """AiR-D's human attention maps, fixations and answers.

    They come from Google Drive. If Drive refuses, the message says how to save a file with a browser. A
    mirror serves AiR-D.zip and air-fixations.zip.
    """
    from air_eval.datasets.air_d.download import fetch_air_d

    _print(fetch_air_d(folder, mirror=mirror), as_json)


@datasets.command()
def shapes(folder: Folder, mirror: Mirror = None, as_json: Json = False) -> None:
    """The SHAPES questions and images.

    They come from ronghanghu/n2nmn on GitHub. A mirror serves the files of shapes_dataset/.
    """
    from air_eval.datasets.shapes.download import fetch_shapes

    _print(fetch_shapes(folder, mirror=mirror), as_json)


def _print(fetched: "Fetched", as_json: bool) -> None:
    if as_json:
        print_json({"paths": fetched.paths, "next": fetched.commands})
        return
    print_table([{"data": name, "path": str(path)} for name, path in fetched.paths.items()])
    if fetched.commands:
        print("Next:", *fetched.commands, sep="\n  ")
