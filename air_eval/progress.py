"""Progress bars on standard error, drawn only on a terminal."""

import sys
from collections.abc import Iterable, Iterator
from operator import length_hint
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

_SECONDS_BETWEEN_DRAWS = 0.1


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield `items` under a progress bar."""
    if sys.stderr is None or not sys.stderr.isatty():
        return items
    return _tracked(items, description, total or length_hint(items) or None)


def _tracked(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    from rich import console, markup, progress

    # Rich would draw from a thread, and a process that has one cannot fork workers.
    with progress.Progress(console=console.Console(stderr=True), auto_refresh=False, transient=True) as bar:
        task, drawn = bar.add_task(markup.escape(description), total=total), 0.0
        for item in items:
            yield item
            bar.advance(task)
            if monotonic() - drawn > _SECONDS_BETWEEN_DRAWS:
                bar.refresh()
                drawn = monotonic()
