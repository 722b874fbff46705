"""Time `air correlate` and `air report` on ten sources: five of grids and five of box weights, with answers.

Run as `python benchmarks/results_speed.py WORKLOAD STUDY`. WORKLOAD holds `questions/`, `scene_graphs/`,
`spatial.npy`, `object.npy` and `boxes/`. STUDY is made from it on the first run, and used again later.
"""

import argparse
from pathlib import Path

import numpy as np
from timing import air, measure

import air_eval


def make_study(workload: Path, folder: Path) -> None:
    questions = workload / "questions" / "val_balanced_questions.json"
    scenes, images = workload / "scene_graphs" / "val_sceneGraphs.json", workload / "images"
    study = air_eval.decompose(folder, questions, scenes, images=images if any(images.glob("*")) else None)
    rng, ids = np.random.default_rng(0), study.catalog.ids
    for number in range(10):
        kind, options = (
            ("spatial", {"grid": (7, 7)}) if number % 2 else ("object", {"boxes": workload / "boxes"})
        )
        answers = dict(zip(ids, rng.random(len(ids)).tolist()))
        name = f"{'AB'[number // 5]}-{kind}-{number}"
        air_eval.score(study, workload / f"{kind}.npy", name=name, answers=answers, **options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path)
    parser.add_argument("study", type=Path)
    arguments = parser.parse_args()
    if not arguments.study.exists():
        make_study(arguments.workload, arguments.study)
    for command in ("correlate", "report"):
        cost = measure(air(command, arguments.study), repeats=2)
        print(f"air {command}: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB")
    print(f"index.html: {(arguments.study / 'report' / 'index.html').stat().st_size / 1e6:.1f} MB")
