"""Running a function over items on all cores, in order, with few items in memory at a time."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from air_eval.memory import keep_freed_memory

T = TypeVar("T")
R = TypeVar("R")

MOST_WORKERS = 8
"""Each holds an item, and beyond this the process that feeds them is the limit."""

_inherited: Any = None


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
    if (
        sys.platform == "linux"
        and threading.active_count() == 1
        and not multiprocessing.current_process().daemon
    ):
        pool = ProcessPoolExecutor(len(first), multiprocessing.get_context("fork"), _adopt, (function,))
        function = _call_inherited
    else:
        pool = ThreadPoolExecutor(len(first))
    with threadpool_limits(1, "blas"), pool:
        yield from in_order(lambda item: pool.submit(function, item), chain(first, items), 2 * len(first))


def in_order(submit: Callable[[T], Any], items: Iterable[T], ahead: int) -> Iterator[Any]:
    """The results of futures in their items' order, with at most `ahead` submitted and not yet taken."""
    running: deque[Any] = deque()
    try:
        for item in items:
            running.append(submit(item))
            if len(running) >= ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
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
