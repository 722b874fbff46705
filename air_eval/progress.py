"""Progress on standard error: bars on a terminal, and for long work a line now and then elsewhere."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import length_hint
from time import monotonic
from typing import TypeVar

from air_eval.errors import log

T = TypeVar("T")

_SECONDS_BETWEEN_DRAWS = 0.1
_SECONDS_BETWEEN_LINES = 60


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield `items` under a progress bar."""
    if not _on_a_terminal():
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


def track_questions(items: Sequence[T], sizes: Sequence[int], description: str, total: int) -> Iterator[T]:
    """Yield slow `items` of so many questions each, and say how long is left.

    The rest of `total` was done earlier, and plays no part in the estimate.
    """
    started, left, done = monotonic(), sum(sizes), 0
    with (_bar if _on_a_terminal() else _lines)(description, total) as show:
        for item, size in zip(items, sizes, strict=True):
            state = f"{total - left:,} of {total:,} questions"
            if done:
                state += f", {in_words((monotonic() - started) * left / done)} left"
            show(total - left, state)
            yield item
            left, done = left - size, done + size


def in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def _on_a_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def _bar(description: str, total: int) -> Iterator[Callable[[int, str], None]]:
    from rich import console, progress

    name, state = (
        progress.TextColumn(f"{{task.{one}}}", markup=False) for one in ("description", "fields[state]")
    )
    screen = console.Console(stderr=True)
    with progress.Progress(
        name, progress.BarColumn(), state, console=screen, auto_refresh=False, transient=True
    ) as bar:
        task = bar.add_task(description, total=total, state="")
        yield lambda done, text: bar.update(task, completed=done, state=text, refresh=True)


@contextmanager
def _lines(description: str, _: int) -> Iterator[Callable[[int, str], None]]:
    said = monotonic()

    def say(_: int, text: str) -> None:
        nonlocal said
        if monotonic() - said >= _SECONDS_BETWEEN_LINES:
            log.info("%s: %s.", description, text)
            said = monotonic()

    yield say
