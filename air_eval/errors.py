"""The error that means "mend your input", and the log that carries warnings."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("air_eval")
_doubts: ContextVar[list[str]] = ContextVar("doubts")


class AirError(ValueError):
    """A user's mistake. The message, one or two lines, names the file, the record and the mend."""


def doubt(origin: object, text: str) -> None:
    """Warn that a source's numbers may not be what they seem. `text` is stored, and shown beside them."""
    log.warning("%s: %s", origin, text)
    keep_doubts([text])


def keep_doubts(texts: list[str]) -> None:
    """Store doubts that were already said, with one more source that they concern."""
    _doubts.get([]).extend(texts)


@contextmanager
def gathering_doubts() -> Iterator[list[str]]:
    """Collect the text of every `doubt` that this thread raises within the block."""
    token = _doubts.set([])
    try:
        yield _doubts.get()
    finally:
        _doubts.reset(token)
