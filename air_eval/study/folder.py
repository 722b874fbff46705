"""Changing a study's folder all at once or not at all.

A change is written to a hidden folder. Renaming that folder to `.commit` is the moment at which it
happens: its files are then moved into place, by this process or, after a kill, by the next to come.
"""

import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.study.manifest import FORMAT_VERSION, MANIFEST, Manifest

_COMMIT = ".commit"
_REMOVALS = ".removals.json"


class _Version(msgspec.Struct):
    format_version: int


def read_manifest(root: Path) -> Manifest | None:
    """The folder's manifest, or None if it is not a study."""
    if (root / _COMMIT).exists():
        with _locked(root):
            pass
    return _read_manifest(root)


def _read_manifest(root: Path) -> Manifest | None:
    path = root / MANIFEST
    if not path.exists():
        return None
    version = files.read_json(path, _Version, "a study's manifest").format_version
    if version > FORMAT_VERSION:
        raise AirError(
            f"{root}: is a study of format {version}, made by a later air-eval. Upgrade to open it."
        )
    return files.read_json(path, Manifest, "a study's manifest")


class Change:
    """Files on their way into a study."""

    def __init__(self, root: Path, staging: Path) -> None:
        self.root, self._staging = root, staging

    def file(self, name: str) -> Path:
        """Where to write what will be `name` within the study."""
        path = self._staging / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def last_look(self) -> Iterator[Manifest | None]:
        """Hold off other writers, and give the manifest as it is now. Call `commit` inside."""
        with _locked(self.root):
            yield _read_manifest(self.root)

    def commit(self, manifest: Manifest, remove: Iterable[str] = ()) -> None:
        """Put the files in place, and remove those named unless they were written again."""
        self.file(MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
        removals = [name for name in remove if not (self._staging / name).exists()]
        for name in _files_in(self._staging):
            target = self.root / name
            if target.is_dir() or any(parent.is_file() for parent in target.parents):
                raise AirError(
                    f"{target}: cannot be written, since something else is in its place. Move that."
                )
        self.file(_REMOVALS).write_bytes(msgspec.json.encode(removals))
        self._staging.rename(self.root / _COMMIT)
        _finish_commit(self.root)


@contextmanager
def changing(root: Path) -> Iterator[Change]:
    is_new = not root.exists()
    staging = root / f".change-{uuid.uuid4().hex}"
    root.mkdir(parents=True, exist_ok=True)
    try:
        with _locked(root):
            _clear_abandoned(root)
            in_use = FileLock(f"{staging}.lock")
            in_use.acquire()
        try:
            staging.mkdir()
            yield Change(root, staging)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            in_use.release()
            Path(in_use.lock_file).unlink(missing_ok=True)
    finally:
        if is_new and {path.name for path in root.iterdir()} <= {".lock"}:
            shutil.rmtree(root)


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    with FileLock(root / ".lock"):
        _finish_commit(root)
        yield


def _finish_commit(root: Path) -> None:
    commit = root / _COMMIT
    if (commit / _REMOVALS).exists():
        for name in msgspec.json.decode((commit / _REMOVALS).read_bytes(), type=list[str]):
            path = (root / name).parent.resolve() / Path(name).name
            # The names come from a manifest, which may have come from anywhere.
            if path.is_relative_to(root.resolve()) and path.is_file():
                path.unlink()
                with suppress(OSError):
                    path.parent.rmdir()
        for name in sorted(_files_in(commit), key=lambda name: name == MANIFEST):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(commit / name, root / name)
    if commit.exists():
        shutil.rmtree(commit)


def _files_in(folder: Path) -> list[str]:
    return [
        p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file() and p.name != _REMOVALS
    ]


def _clear_abandoned(root: Path) -> None:
    """Remove what killed commands left. A living one holds the lock beside its folder."""
    for lock in root.glob(".change-*.lock"):
        with suppress(Timeout):
            with FileLock(lock, timeout=0):
                shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
            lock.unlink(missing_ok=True)
