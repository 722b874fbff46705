"""An .npz: the bundle that `attend` writes, or an array for each question."""

from pathlib import Path

from air_eval.formats import files
from air_eval.formats.arrays.npz import from_members
from air_eval.formats.arrays.zips import list_members
from air_eval.formats.bundle import INDEX
from air_eval.sources import bundle, plain
from air_eval.sources.keyed import Request
from air_eval.sources.source import Source


def read(path: Path, request: Request) -> list[Source] | None:
    if path.suffix.lower() != ".npz":
        return None
    with files.reading(path, "an .npz file"):
        names, members = list_members(path)
        if names[-1:] == [INDEX]:
            return [bundle.read_bundle(path, dict(zip(names, members.tolist())), request)]
    arrays = from_members(path, names, members)
    return [plain.from_arrays(arrays, request.name or files.stem(path), str(path), request)]
