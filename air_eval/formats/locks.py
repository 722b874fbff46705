"""Keeping processes out of each other's way. A lock ends with its process, also one that is killed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from air_eval.errors import AirError


@contextmanager
def locked(path: Path, *, busy: str | None = None) -> Iterator[None]:
    """Hold the lock file `path`. If another holds it, wait; or, given the message `busy`, refuse."""
    with claiming(path, wait=busy is None) as is_ours:
        if not is_ours:
            raise AirError(busy)
        yield


@contextmanager
def claiming(path: Path, *, wait: bool = False) -> Iterator[bool]:
    """Hold the lock file `path` unless another does, and yield whether it is held. Its folder is made."""
    lock = FileLock(path, timeout=-1 if wait else 0)
    with suppress(Timeout):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        lock.release()
