"""Runs `air` once for each line of `commands.json`, in a folder that stands for this process's machine."""

import json
import os
import sys
from pathlib import Path

from air_cli import main
from air_eval.errors import log


def run_all(commands):
    for command in commands:
        sys.argv = ["air", *command]
        log.handlers.clear()
        main.run()


if __name__ == "__main__":
    listed = json.loads(Path("commands.json").read_text())
    os.chdir(f"machine{os.environ['RANK']}")
    run_all(listed)
