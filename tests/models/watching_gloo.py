"""`air`, failing if one of Gloo's threads outlives the command. Such a thread aborts the exit only rarely."""

import time

import psutil
from torch import distributed

from air_cli.main import run


def threads():
    return {thread.id for thread in psutil.Process().threads()}


def join(*arguments, really=distributed.init_process_group):
    before = threads()
    really(*arguments)
    started.update(threads() - before)


if __name__ == "__main__":
    started = set()
    distributed.init_process_group = join
    try:
        run()
    finally:
        # The system may list a thread for a moment after it was joined.
        deadline = time.monotonic() + 5
        while started & threads() and time.monotonic() < deadline:
            time.sleep(0.01)
        assert started and not started & threads(), f"of {started}, {started & threads()} are still running"
