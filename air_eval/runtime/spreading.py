"""One run of a model, shared out among the processes that torchrun started.

Every process makes the same call. The leader alone writes and speaks, and the others send it their results.
Without torchrun, the same code runs as a crew of one.
"""

import hashlib
import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from air_eval.errors import AirError, log

if TYPE_CHECKING:
    from air_eval.runtime.links import Links

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")

_AHEAD = 4
"""How many of its results a process may have made that the leader has not taken."""


@dataclass(frozen=True)
class _Failure:
    text: str
    is_mistake: bool

    @classmethod
    def of(cls, error: BaseException) -> "_Failure":
        if isinstance(error, AirError | OSError):
            return cls(str(error), True)
        if isinstance(error, MemoryError):
            return cls("Memory ran out. Allow more, or start fewer processes.", True)
        if isinstance(error, KeyboardInterrupt | SystemExit):
            return cls("The run was stopped.", True)
        return cls("".join(traceback.format_exception(error)), False)


class Crew:
    """All its processes must call the same methods in the same order."""

    def __init__(self, links: "Links | None" = None) -> None:
        self._links: Any = links
        self.rank: int = links.rank if links else 0
        self.size: int = links.size if links else 1
        self.leads = self.rank == 0
        self._others = range(1, self.size)
        self.leader_knows = False
        """Whether the leader has heard of a failure, and so will report it."""

    def lead(self, action: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Only the leader does it. The others wait for however long that takes, and all get the result."""
        return self.tell(action(*args, **kwargs)) if self.leads else self.told()

    def tell(self, value: T) -> T:
        """In the leader, where the others call `told`."""
        for rank in self._others:
            self._links.send(rank, value)
        return value

    def told(self) -> Any:
        return self._receive(0)

    def agree(self, describe: Callable[[], Mapping[str, object]]) -> None:
        """Refuse to mix the work of processes whose model or inputs differ. One process describes nothing."""
        if self.size == 1:
            return
        own = describe()
        if not self.leads:
            self._links.send(0, own)
        for rank in self._others if self.leads else ():
            theirs = self._receive(rank)
            for name in {**own, **theirs}:
                if theirs.get(name) != own.get(name):
                    raise AirError(
                        f"Process {rank} has {name} {theirs.get(name)!r}, and process 0 has "
                        f"{own.get(name)!r}. Give every process the same model, inputs and options."
                    )
        self.lead(lambda: None)

    def share(self, units: Sequence[T], work: Callable[[Sequence[T]], Iterable[R]]) -> Iterator[R]:
        """The leader gets each unit's result, in order. The others do their part at once, and get nothing.

        `work` is given a process's own units, and yields a result for each. The leader must take them all.
        """
        own = units[self.rank :: self.size]
        if self.leads:
            return self._collect(len(units), iter(work(own)))
        results = iter(work(own))
        for number in range(len(own)):
            if number >= _AHEAD:
                self.told()
            self._links.send(0, next(results))
        return iter(())

    def _collect(self, count: int, own: Iterator[R]) -> Iterator[R]:
        for number in range(count):
            if not (rank := number % self.size):
                yield next(own)
                continue
            result = self._receive(rank)
            if number + _AHEAD * self.size < count:
                self._links.send(rank, None)
            yield result
        next(own, None)  # so that it tidies up

    def _receive(self, rank: int) -> Any:
        if not isinstance(message := self._links.receive(rank), _Failure):
            return message
        self.leader_knows = True
        text = f"In process {rank}: {message.text}" if self.leads else message.text
        raise AirError(text) if message.is_mistake else RuntimeError(text)

    def _fail(self, error: BaseException) -> None:
        """A failure goes to the leader, and from there to all."""
        if self.leads:
            for rank in self._others:
                self._links.send_last(rank, _Failure.of(error))
        elif not self.leader_knows:
            self._links.send_last(0, _Failure.of(error))
            with suppress(AirError, RuntimeError):
                while True:
                    self.told()


def summary(items: Sequence[object]) -> str:
    """Many things in a few words, for `Crew.agree`."""
    return f"{len(items):,} (#{hashlib.sha256(ascii(items).encode()).hexdigest()[:8]})"


def listing(files: Mapping[str, Path]) -> str:
    """The same for files, by their ids and lengths. Every process would take long to read them all."""
    return summary([(name, path.is_file() and path.stat().st_size) for name, path in files.items()])


_crew: ContextVar[Crew | None] = ContextVar("crew", default=None)


def under_torchrun() -> bool:
    """Whether this is one of several processes. Slurm scripts often export WORLD_SIZE without RANK."""
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def shares_work() -> bool:
    """Only for torchrun's own processes. A job that exports RANK may give each of its tasks other work."""
    return under_torchrun() and "TORCHELASTIC_RUN_ID" in os.environ


def this_crew() -> Crew:
    """Of the `spread` function that is running."""
    return _crew.get() or Crew()


@contextmanager
def alone() -> Iterator[None]:
    """Within this block, models run in this process only, even under torchrun.

    It is for a call that the other processes do not make, such as an evaluation in the middle of training.
    """
    token = _crew.set(Crew())
    try:
        yield
    finally:
        _crew.reset(token)


@contextmanager
def together() -> Iterator[Crew]:
    """Join torchrun's processes, if there are any. The block succeeds in all of them, or fails in all."""
    if _crew.get() or not shares_work():
        yield this_crew()
        return
    crew, was_disabled = Crew(links := _links()), log.disabled
    token, log.disabled = _crew.set(crew), was_disabled or not crew.leads
    try:
        yield crew
        crew.agree(dict)
    except BaseException as error:
        crew._fail(error)
        links.end_call(failed=True)
        raise
    else:
        links.end_call(failed=False)
    finally:
        _crew.reset(token)
        log.disabled = was_disabled


def spread(function: Callable[P, R]) -> Callable[P, R]:
    """For a function that shares its work through `this_crew`."""

    @wraps(function)
    def joined(*args: P.args, **kwargs: P.kwargs) -> R:
        with together() as crew:
            crew.agree(lambda: {"called": function.__name__})
            return function(*args, **kwargs)

    return joined


@cache
def _links() -> "Links":
    from air_eval.runtime.links import Links

    return Links()
