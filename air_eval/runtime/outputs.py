"""Checks of where results will go, made before a model runs so that a refusal costs no work."""

from collections.abc import Iterable
from pathlib import Path

from air_eval.errors import AirError
from air_eval.formats.files import PathLike, require_free


def refuse_existing(paths: Iterable[Path], replace: bool) -> None:
    for path in paths:
        require_free(path, replace)
        if path.parent.is_file():
            raise AirError(f"{path.parent} is a file, where a folder is needed. Give another `out=`.")


def bundle_path(out: PathLike, replace: bool) -> Path:
    """`out`, if a bundle of attention may be written there."""
    path = Path(out)
    if path.suffix != ".npz" or path.is_dir():
        raise AirError(f"{path}: the attention is written as one .npz file. Name one, such as attention.npz.")
    refuse_existing([path], replace)
    return path
