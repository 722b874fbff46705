"""The error that means "mend your input", and the log that carries warnings."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("air_eval")
_doubts: ContextVar[list[str]] = ContextVar("doubts")
_quiet = ContextVar("quiet", default=False)


class AirError(ValueError):
    """A user's mistake. The message, one or two lines, names the file, the record and the mend.

    Messages and warnings speak in Python's terms: `out=`, `replace=True`, `air_eval.score()`. The command
    line rewrites those forms into its own.
    """


class MapDoubt(str):
    """A doubt about a source's maps or boxes. It also holds for the baselines that are made from them."""


def doubt(origin: object, text: str) -> None:
    """Warn that a source's numbers may not be what they seem. `text` is stored, and shown beside them."""
    if not _quiet.get():
        log.warning("%s: %s", origin, text)
    keep_doubts([text])


def keep_doubts(texts: list[str]) -> None:
    """Store doubts that were already said, with one more source that they concern."""
    _doubts.get([]).extend(texts)


@contextmanager
def gathering_doubts(*, quiet: bool = False) -> Iterator[list[str]]:
    """Collect the text of every `doubt` that this thread raises within the block. `quiet` logs none."""
    tokens = _doubts.set([]), _quiet.set(quiet)
    try:
        yield _doubts.get()
    finally:
        _doubts.reset(tokens[0])
        _quiet.reset(tokens[1])
