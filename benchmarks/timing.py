"""The time and the memory of a whole command, with the processes that it starts."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def air(*arguments: object) -> list[object]:
    return [Path(sys.executable).with_name("air"), *arguments]


def measure(command: Sequence[object], repeats: int = 1) -> Cost:
    """The least time of some runs. Memory is watched on the first alone, since watching costs time."""
    # A child inherits its parent's peak memory, so the parent is a fresh, small process.
    arguments = [sys.executable, __file__, *map(str, (repeats, *command))]
    return Cost(*map(float, subprocess.check_output(arguments).split()))


def least_seconds(function: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def _run(command: list[str], watch: bool) -> Cost:
    start, ended, totals = time.perf_counter(), threading.Event(), [0]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)

    def sample() -> None:
        """Workers share pages with their parent, so add up proportional set sizes."""
        while watch and not ended.wait(0.1):
            with suppress(psutil.Error):
                if workers := process.children(recursive=True):
                    totals.append(sum(p.memory_full_info().pss for p in (process, *workers)))

    watcher = threading.Thread(target=sample)
    watcher.start()
    errors = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    ended.set()
    watcher.join()
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{errors}")
    return Cost(seconds, max(*totals, usage.ru_maxrss * 1024) / 1e6)


if __name__ == "__main__":
    costs = [_run(sys.argv[2:], watch=not repeat) for repeat in range(int(sys.argv[1]))]
    print(min(cost.seconds for cost in costs), costs[0].megabytes)
