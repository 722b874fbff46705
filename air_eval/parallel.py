"""Running a function over items on all cores, in order, with few items in memory at a time."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from multiprocessing import connection
from operator import methodcaller
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from air_eval.errors import AirError
from air_eval.memory import keep_freed_memory

T = TypeVar("T")
R = TypeVar("R")

MOST_WORKERS = 8
"""Each holds an item, and beyond this the process that feeds them is the limit."""

WORKER_KILLED = (
    "A worker process was killed, most likely because memory ran out. Free some, and run this again."
)

_inherited: Any = None
_result = methodcaller("result")


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`. Items and results must pickle; the function and all that it refers to need not.

    Workers are forked, so they share this process's memory and escape Python's lock. Where forking is
    not safe (other systems than Linux; a process that has threads, such as a notebook) they are threads.
    """
    items = iter(items)
    first = list(islice(items, min(core_count(), MOST_WORKERS)))
    if len(first) < 2:
        yield from map(function, chain(first, items))
        return
    pool: Executor
    result: Callable[[Any], R] = _result
    if (
        sys.platform == "linux"
        and threading.active_count() == 1
        and not multiprocessing.current_process().daemon
    ):
        pool = ProcessPoolExecutor(len(first), multiprocessing.get_context("fork"), _adopt, (function,))
        _widen_pipe(pool)
        function, result = _call_inherited, partial(_result_or_break, pool)
    else:
        pool = ThreadPoolExecutor(len(first))
    with watching_workers(), threadpool_limits(1, "blas"), pool:
        items, ahead = chain(first, items), 2 * len(first)
        yield from in_order(lambda item: pool.submit(function, item), items, ahead, result)


def _widen_pipe(pool: Any) -> None:
    """Results of megabytes would come 64 KB at a time, while their worker waits."""
    import fcntl

    with suppress(PermissionError):  # The system has a lower limit.
        fcntl.fcntl(pool._result_queue._writer, fcntl.F_SETPIPE_SZ, 1 << 20)


def _result_or_break(pool: Any, future: Any) -> Any:
    """A pool would wait for ever for the rest of a result that a killed worker was sending."""
    while not wait([future], timeout=1).done:
        workers = list(pool._processes.values())
        if connection.wait([worker.sentinel for worker in workers], timeout=0):
            for worker in workers:
                worker.kill()
            pool._result_queue._writer.close()
    return future.result()


@contextmanager
def watching_workers() -> Iterator[None]:
    """Turn the loss of a pool's process into an `AirError`."""
    try:
        yield
    except BrokenExecutor as error:
        raise AirError(WORKER_KILLED) from error


def in_order(
    submit: Callable[[T], Any], items: Iterable[T], ahead: int, result: Callable[[Any], Any] = _result
) -> Iterator[Any]:
    """The results of futures in their items' order, with at most `ahead` submitted and not yet taken."""
    running: deque[Any] = deque()
    try:
        for item in items:
            running.append(submit(item))
            if len(running) >= ahead:
                yield result(running.popleft())
        while running:
            yield result(running.popleft())
    except BrokenExecutor:
        running.clear()  # The pool is failing them itself, and crashes on one that is cancelled meanwhile.
        raise
    finally:
        for future in running:
            future.cancel()


def _adopt(function: Callable[[Any], Any]) -> None:
    """Set up a worker. It leaves Ctrl-C to its parent, and does not outlive a parent that is killed."""
    global _inherited
    _inherited = function
    keep_freed_memory()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_inherited(item: Any) -> Any:
    return _inherited(item)
