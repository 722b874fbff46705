"""Where SHAPES is published."""

from pathlib import Path

from air_eval.downloads.fetched import Fetched, address
from air_eval.downloads.transfer import download, staging
from air_eval.formats.files import PathLike
from air_eval.progress import track

SHAPES = (
    "https://raw.githubusercontent.com/ronghanghu/n2nmn/ccbca1c623f3e208e7cde8d57b00e32dfb7c3c14/exp_shapes"
)
SHAPES_FILES = tuple(
    f"shapes_dataset/{split}.{ending}"
    for split in ("train.tiny", "train.small", "train.med", "train.large", "val", "test")
    for ending in ("input.npy", "output", "query", "query_str.txt")
)


def fetch_shapes(folder: PathLike, *, mirror: str | None = None) -> Fetched:
    """Fetch the six splits of SHAPES into `folder`.

    `mirror` is the address of another server that has the files.
    """
    folder = Path(folder)
    with staging(folder, "shapes") as stage:
        for name in track(SHAPES_FILES, "SHAPES"):
            download(f"{address(mirror, SHAPES)}/{name}", folder / name, stage, bar=False)
    return Fetched({"SHAPES": folder / "shapes_dataset"}, [])
