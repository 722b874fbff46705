"""An .npz: the bundle that `air attend` writes, or an array for each question."""

from pathlib import Path

from air_eval.formats import bundle, files
from air_eval.formats.arrays.npz import from_members
from air_eval.formats.arrays.zips import list_members
from air_eval.formats.attention import plain
from air_eval.formats.attention.keyed import Request
from air_eval.formats.source import Source


def read(path: Path, request: Request) -> list[Source] | None:
    if path.suffix.lower() != ".npz":
        return None
    with files.reading(path, "an .npz file"):
        members = list_members(path)
        if members and members[-1][0] == bundle.INDEX:
            return [bundle.read_bundle(path, dict(members), request)]
    return [
        plain.from_arrays(from_members(path, members), request.name or files.stem(path), str(path), request)
    ]
