"""Changing a folder all at once or not at all.

A change is written to a hidden folder, which is then renamed to `.commit`. Its files are moved into place,
and last the record that lists them. If a move fails, those before it are taken back. If the process is
killed, the next to come finishes them.
"""

import os
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec

from air_eval.errors import AirError
from air_eval.formats.locks import claiming, locked
from air_eval.study.manifest import MANIFEST

LISTING = ".air-files.json"
"""The record of a folder that holds a report, and is no study."""
_COMMIT = ".commit"
_REMOVALS = ".removals.json"
_REPLACED = ".replaced"
_PATIENCE = 5.0
"""Seconds for which a reader that cannot lock waits for another's commit, which takes milliseconds."""


def is_writable(root: Path) -> bool:
    return os.access(root, os.W_OK)


def settle(root: Path) -> None:
    """Return once no change is half made. Unless one is, this writes nothing and takes no lock."""
    deadline = time.monotonic() + _PATIENCE
    while (root / _COMMIT).exists():
        if is_writable(root):
            with _locked(root):
                return
        if time.monotonic() > deadline:
            raise AirError(
                f"{root}: a command was killed while it changed this folder, which is read-only.\n"
                "Open it once with permission to write, or use a copy."
            )
        time.sleep(0.02)


class Change:
    """Files on their way into a folder."""

    def __init__(self, root: Path, staging: Path) -> None:
        self.root, self._staging = root, staging

    def file(self, name: str) -> Path:
        """Where to write what will be `name` within the folder."""
        path = self._staging / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold off other writers. Call `commit` inside."""
        with _locked(self.root):
            yield

    def commit(self, record: str, content: object, remove: Iterable[str] = ()) -> None:
        """Put the files in place with their record, and remove those named unless they were written again."""
        self.file(record).write_bytes(msgspec.json.format(msgspec.json.encode(content)) + b"\n")
        removals = [name for name in remove if not (self._staging / name).exists()]
        for name in _files_in(self._staging):
            target = self.root / name
            if target.is_dir() or any(parent.is_file() for parent in target.parents):
                raise AirError(
                    f"{target}: cannot be written, since something else is in its place. Move that."
                )
        if linked := [
            name for name in removals if (self.root / name).exists() and not _is_within(self.root, name)
        ]:
            raise AirError(
                f"{self.root / linked[0]}: is outdated, but outside this folder. Delete it or the link."
            )
        self.file(_REMOVALS).write_bytes(msgspec.json.encode(removals))
        commit = self._staging.rename(self.root / _COMMIT)
        try:
            _finish_commit(self.root)
        except BaseException:
            if (commit / record).exists():
                commit.rename(self._staging)
            raise


@contextmanager
def changing(root: Path) -> Iterator[Change]:
    is_new = not root.exists()
    staging = root / f".change-{uuid.uuid4().hex}"
    root.mkdir(parents=True, exist_ok=True)
    if not is_writable(root):
        raise AirError(f"{root}: is read-only. Work on a copy of it.")
    try:
        with ExitStack() as undo:
            with _locked(root):
                _clear_abandoned(root)
                in_use = Path(f"{staging}.lock")
                undo.callback(in_use.unlink, missing_ok=True)
                undo.enter_context(locked(in_use))
            undo.callback(shutil.rmtree, staging, ignore_errors=True)
            staging.mkdir()
            yield Change(root, staging)
    finally:
        if is_new and {path.name for path in root.iterdir()} <= {".lock"}:
            shutil.rmtree(root)


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    with locked(root / ".lock"):
        _finish_commit(root)
        yield


def _finish_commit(root: Path) -> None:
    commit = root / _COMMIT
    if (commit / _REMOVALS).exists():
        listed = msgspec.json.decode((commit / _REMOVALS).read_bytes(), type=list[str])
        _move_into_place(root, [name for name in listed if _is_within(root, name)], _files_in(commit))
    if commit.exists():
        shutil.rmtree(commit)


def _move_into_place(root: Path, removals: list[str], arrivals: list[str]) -> None:
    """What is removed or replaced waits inside the commit, so that every move can be taken back."""
    commit = root / _COMMIT
    records = [name for name in arrivals if name in (MANIFEST, LISTING)]
    arrivals = [name for name in arrivals if name not in records]
    moves = [
        (name, root / name, commit / _REPLACED / uuid.uuid4().hex)
        for name in (*removals, *arrivals)
        if (root / name).is_file()
    ]
    moves += [(name, commit / name, root / name) for name in arrivals]
    begun: list[tuple[Path, Path]] = []
    try:
        for name, source, target in moves:  # noqa: B007 (the message names it)
            target.parent.mkdir(parents=True, exist_ok=True)
            begun.append((source, target))
            shutil.move(source, target)
        for name in records:
            (commit / name).replace(root / name)
    except BaseException as error:
        for source, target in reversed(begun) if any((commit / own).exists() for own in records) else ():
            if source.exists():
                target.unlink(missing_ok=True)
            else:
                shutil.move(target, source)
        if isinstance(error, OSError):
            raise AirError(
                f"{root / name}: cannot be replaced or removed ({error.strerror}), so nothing was changed.\n"
                "Make its folder writable, or close the program that has it open."
            ) from error
        raise
    finally:
        folders = {folder for name in (*removals, *arrivals) for folder in Path(name).parents[:-1]}
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):
                (root / folder).rmdir()


def _is_within(root: Path, name: str) -> bool:
    """The names of files to remove come from a record, which may have come from anywhere."""
    return (root / name).parent.resolve().is_relative_to(root.resolve())


def _files_in(folder: Path) -> list[str]:
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return [name for name in names if name.partition("/")[0] not in (_REMOVALS, _REPLACED)]


def _clear_abandoned(root: Path) -> None:
    """Remove what killed commands left. A living one holds the lock beside its folder."""
    for lock in root.glob(".change-*.lock"):
        with claiming(lock) as is_abandoned:
            if is_abandoned:
                shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
        if is_abandoned:
            lock.unlink(missing_ok=True)
