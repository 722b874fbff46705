"""Time the four commands on workloads of several sizes, to see how time and memory grow.

    python benchmarks/scale.py FOLDER [FOLDER …]

Each FOLDER is a workload, as `main_job.py` takes it.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from attention_formats import FORMATS
from main_job import Workload, our_commands
from timing import Cost, air, measure

import air_eval

GRIDS = {".npz": 7, ".parquet": 7, "`air attend` .npz": 24}


def costs_of(folder: Path, work: Path) -> tuple[int, dict[str, Cost]]:
    study, rng = work / "study", np.random.default_rng(0)
    commands = our_commands(Workload.find(folder, work), study)
    costs = {"decompose": measure(commands["Decompose"])}
    ids = air_eval.open_study(study).catalog.ids
    (work / "answers.json").write_text(json.dumps(dict(zip(ids, rng.random(len(ids)).tolist()))))
    for job in ("7×7 grids", "36 boxes"):
        costs[f"score {job}, pickled, with answers"] = measure(
            [*commands[job], "--answers", work / "answers.json"]
        )
    costs |= {command: measure(air(command, study)) for command in ("correlate", "report")}
    for name, side in GRIDS.items():
        path, grids = work / f"maps{FORMATS[name].ending}", rng.random((1000, side, side), np.float32)
        FORMATS[name].write(path, {key: grids[number % len(grids)] for number, key in enumerate(ids)})
        costs[f"score {side}×{side} grids, {name}"] = measure(air("score", study, path, "--replace"))
        path.unlink()
    return len(ids), costs


if __name__ == "__main__":
    columns = {}
    for folder in sys.argv[1:] or sys.exit(__doc__):
        with TemporaryDirectory() as temporary:
            count, costs = costs_of(Path(folder), Path(temporary))
        columns[count] = costs
    print("| Command |", *(f"{count:,} questions |" for count in columns))
    print("|---|" + "--:|" * len(columns))
    for job in columns[count]:
        print(f"| {job} |", *("{:.1f} s, {:,.0f} MB |".format(*costs[job]) for costs in columns.values()))
