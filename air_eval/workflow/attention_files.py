"""Picking the reader for a path. A layout with a geometry of its own is one file and one entry here."""

from collections.abc import Callable
from pathlib import Path

from air_eval.datasets.air_d import maps as air_d
from air_eval.formats import files
from air_eval.formats.arrays import READERS as CONTAINERS
from air_eval.formats.arrays.folder import is_one_source
from air_eval.sources import gqa_json, npz, plain
from air_eval.sources.keyed import Request
from air_eval.sources.source import Source

READERS: list[Callable[[Path, Request], list[Source] | None]] = [air_d.read, npz.read, gqa_json.read]


def read_attention(path: Path, request: Request) -> list[Source]:
    for read in READERS:
        if sources := read(path, request):
            return sources
    return plain.read(path, request)


def attention_files(path: Path) -> list[Path]:
    """The path itself or, for a folder of whole attention files such as a sweep leaves, those files."""
    if not path.is_dir() or air_d.find_root(path):
        return [path]
    names = files.list_folder(path)
    if is_one_source(path, names):
        return [path]
    return [path / name for name in names if files.suffix(Path(name)) in CONTAINERS] or [path]
