"""`air`, failing if one of Gloo's threads outlives the command. Such a thread aborts the exit only rarely."""

import sys
from contextlib import suppress
from pathlib import Path

from torch import distributed

from air_cli.main import run

EXITING = 0x4  # Linux may list a thread for a moment after it was joined, but then with this flag.


def gloo_threads():
    names = []
    for task in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            name, _, fields = (task / "stat").read_text().rpartition(")")
            if "gloo" in name and not int(fields.split()[6]) & EXITING:
                names.append(name.partition("(")[2])
    return names


def destroy(really=distributed.destroy_process_group):
    seen.extend(gloo_threads())
    really()


if __name__ == "__main__":
    seen = []
    distributed.destroy_process_group = destroy
    try:
        run()
    finally:
        assert seen or sys.platform != "linux", "Gloo's threads have other names now"
        assert not gloo_threads(), f"{gloo_threads()} are still running"
