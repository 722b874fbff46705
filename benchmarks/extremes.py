"""Time the commands on simulated inputs that are large along one axis, and on a tenth of each.

    python benchmarks/extremes.py [CASE …] [--keep FOLDER]

Time and memory should grow at most tenfold. `--keep` holds the inputs for a later run.
"""

import json
import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import extreme_inputs as inputs
import numpy as np
import typer
from timing import Cost, measure

CASES = {
    "objects": (inputs.objects, 5_000, "regions a step"),
    "proposals": (inputs.proposals, 4_096, "weighted boxes"),
    "frames": (inputs.frames, 1_024, "frames"),
    "gaze": (inputs.gaze, 14_220, "questions with gaze"),
    "replies": (inputs.replies, 100_000, "replies"),
    "sources": (inputs.sources, 100, "sources"),
    "steps": (inputs.steps, 100, "steps a question"),
    "images": (inputs.images, 200_000, "images"),
    "steps-file": (inputs.steps_file, 132_062, "questions in a steps file"),
    "questions": (inputs.questions, 1_320_620, "questions"),
}


def costs_of(case: str, count: int, root: Path) -> dict[str, Cost]:
    listed = root / f"{case}-{count}" / "commands.json"
    if not listed.exists():
        listed.parent.mkdir(parents=True)
        commands = CASES[case][0](listed.parent, count, np.random.default_rng(0))
        listed.write_text(json.dumps(commands, default=str))
    return {job: measure(command) for job, command in json.loads(listed.read_text()).items()}


def main(cases: Annotated[list[str] | None, typer.Argument()] = None, keep: Path | None = None) -> None:
    logging.disable()
    print("| Input | Command | A tenth of it | All of it |\n|---|---|--:|--:|")
    for case in cases or CASES:
        _, count, what = CASES[case]
        with TemporaryDirectory() as temporary:
            columns = [costs_of(case, own, keep or Path(temporary)) for own in (count // 10, count)]
        for job in columns[0]:
            cells = ("{:.1f} s, {:,.0f} MB |".format(*costs[job]) for costs in columns)
            print(f"| {count:,} {what} | `{job}` |", *cells, flush=True)


if __name__ == "__main__":
    typer.run(main)
