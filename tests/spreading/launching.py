"""Real torchrun, on this machine's loopback."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import torch

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"
"""All processes share it."""
ROOT = Path(__file__).parents[2]


def torchrun(processes, *arguments, cwd=None):
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    with subprocess.Popen(
        [sys.executable, *launcher, f"--nproc-per-node={processes}", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "GLOO_SOCKET_IFNAME": loopback},
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as started:
        try:
            printed, said = started.communicate(timeout=600)
        finally:
            started.terminate()  # Killed, torchrun would leave its processes behind.
    # Some versions of Gloo print a banner.
    printed = "".join(
        line for line in printed.splitlines(True) if "Gloo" not in line and "peer ranks" not in line
    )
    return subprocess.CompletedProcess(arguments, started.returncode, printed, said)
