"""What the data sets that are lists of JSON records share: their files, and finding their photos."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from air_eval.errors import AirError
from air_eval.formats.files import list_folder, reading, stem, suffix
from air_eval.formats.photos import Photos
from air_eval.formats.tables import load_json

T = TypeVar("T")


def record_files(path: Path, *, but: str | None = None) -> dict[Path, str]:
    """A file, or a folder's files but those whose stem ends in `but`, each with the start of its ids.

    Every file counts its questions from 0, so in a folder its name comes first.
    """
    if not path.is_dir():
        return {path: ""}
    with reading(path, "a folder"):
        files = [path / name for name in list_folder(path) if suffix(path / name) in (".json", ".jsonl")]
    starts = {file: f"{stem(file)}-" for file in files if not (but and stem(file).endswith(but))}
    if not starts:
        raise AirError(
            f"{path}: holds no .json or .jsonl file of questions. Name the folder that they lie in."
        )
    return starts


def read_records(path: Path, record: type[T], kind: str) -> list[T]:
    """The records of a JSON list or of JSON Lines."""
    content, _ = load_json(path, kind)
    if not isinstance(content, list | dict):
        with reading(path, kind):
            path.stat()  # A mistyped folder is not a file of another kind.
        raise AirError(f"{path}: expected {kind}, in a .json or .jsonl file. Is it the right file?")
    records = []
    for number, entry in enumerate(content if isinstance(content, list) else [content], 1):
        try:
            records.append(msgspec.convert(entry, record, strict=False))
        except msgspec.ValidationError as error:
            raise AirError(
                f"{path}, record {number}: is not one of {kind} ({error}). Is it the right file?"
            ) from error
    return records


def filed_under(name: str, photos: Photos) -> Iterator[tuple[str, Path]]:
    """The ends of a record's path that lead to a photo, longest first: few keep its authors' folders."""
    parts = name.split("/")
    for start in range(len(parts)):
        if path := photos.find(tail := "/".join(parts[start:])):
            yield tail, path
