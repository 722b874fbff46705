"""Time each command that needs no model, as a process and as a Python call, and `score_maps` on one batch.

    python benchmarks/commands.py QUESTIONS SCENE_GRAPHS [--cooccurrence PATH]

Two sources of random 7×7 grids with random probabilities are scored. The calls exclude Python's start.
"""

import argparse
import json
import logging
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import safetensors.numpy
from timing import air, least_seconds, measure

import air_eval

BATCH = 256


def time_commands(questions: Path, graphs: Path, training: Path | None, work: Path) -> air_eval.Study:
    folder, maps, answers, rng = (
        work / "study",
        work / "a.safetensors",
        work / "a.json",
        np.random.default_rng(0),
    )
    decompose = partial(air_eval.decompose, folder, questions, graphs, cooccurrence=training)
    ids = decompose().catalog.ids
    for name in "ba":
        safetensors.numpy.save_file(dict(zip(ids, rng.random((len(ids), 7, 7), np.float32))), maps)
        answers.write_text(json.dumps(dict(zip(ids, rng.random(len(ids)).tolist()))))
        air_eval.score(folder, maps, name=name, answers=answers)
    inputs = (
        "--questions",
        questions,
        "--scene-graphs",
        graphs,
        *(("--cooccurrence", training) if training else ()),
    )
    metrics, out = ("mass", "pointing", "grounding"), work / "out.csv"
    jobs = {
        "decompose": (inputs, decompose),
        "score, with answers": (
            (maps, "--answers", answers),
            partial(air_eval.score, folder, maps, answers=answers),
        ),
        "correlate": ((), partial(air_eval.correlate, folder)),
        "compare": (("a", "b"), partial(air_eval.compare, folder, "a", "b")),
        "report": ((), partial(air_eval.report, folder)),
        "show": ((ids[0],), partial(air_eval.show, folder, ids[0])),
        "export": (("a", "--out", out), partial(air_eval.export, folder, "a", out)),
        "score, with mass, pointing and grounding": (
            (maps, "--replace", *(f"--metric={metric}" for metric in metrics)),
            partial(air_eval.score, folder, maps, metrics=metrics, replace=True),
        ),
        "score --baseline center": (
            ("--baseline=center",),
            partial(air_eval.score_baseline, folder, "center"),
        ),
        "score --baseline oracle": (
            ("--baseline=oracle",),
            partial(air_eval.score_baseline, folder, "oracle"),
        ),
        "score --baseline shuffled": (
            ("--baseline=shuffled", "--source=a"),
            partial(air_eval.score_baseline, folder, "shuffled", source="a"),
        ),
    }
    print(f"| {len(ids):,} questions | Command | Call |\n|---|--:|--:|")
    for job, (options, call) in jobs.items():
        seconds = measure(air(job.split()[0].rstrip(","), folder, *options)).seconds
        print(f"| {job} | {seconds:.2f} s | {least_seconds(call, 2):.2f} s |", flush=True)
    return air_eval.open_study(folder)


def time_batches(study: air_eval.Study) -> None:
    rng = np.random.default_rng(0)
    ids = rng.choice(study.catalog.ids, BATCH).tolist()
    batches = {f"{side}×{side} grids": [rng.random((BATCH, side, side), np.float32)] for side in (7, 14, 24)}
    for count in (36, 100):
        boxes = np.sort(rng.random((BATCH, count, 2, 2), np.float32), axis=2).reshape(BATCH, count, 4)
        batches[f"{count} boxes"] = [rng.random((BATCH, count), np.float32), boxes]
    for name, arrays in batches.items():
        seconds = least_seconds(partial(air_eval.score_maps, study, ids, *arrays), 50)
        print(f"score_maps, {BATCH} × {name}: {1000 * seconds:.1f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("scene_graphs", type=Path)
    parser.add_argument("--cooccurrence", type=Path)
    arguments = parser.parse_args()
    logging.disable()
    with TemporaryDirectory() as temporary:
        time_batches(time_commands(*vars(arguments).values(), Path(temporary)))
    print(f"air --help: {measure(air('--help'), 5).seconds:.2f} s")
