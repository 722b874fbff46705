"""Where results will go. It is checked before a model runs, so that a refusal costs no work."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from air_eval.errors import AirError
from air_eval.formats.files import PathLike, require_free
from air_eval.formats.journal import MADE_BY, Journal, open_journal
from air_eval.runtime.spreading import this_crew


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


def leaders_journal(
    out: Path | None, settings: dict[str, str], replace: bool
) -> AbstractContextManager[Journal]:
    """`open_journal` for a crew, all of whom must have these `settings`. The others' journals stay empty."""
    crew = this_crew()
    crew.agree(lambda: settings | MADE_BY)
    return open_journal(out if crew.leads else None, settings, replace)
