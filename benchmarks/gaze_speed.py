"""Time `air gaze` and `air similarity` on simulated fixations of AiR-D's size and layout.

python benchmarks/gaze_speed.py
"""

import csv
import gc
import json
import os
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.io import loadmat, savemat
from timing import air, least_seconds, measure

import air_eval
from air_eval.workflow.gaze_files import read_gaze

QUESTIONS, MIXED, PEOPLE, FIXATIONS = 1422, 934, 10, 10
WIDTH, HEIGHT = 500, 375
GAZE_FIELDS = ["X", "Y", "T_start", "T_end"]


def write_study(study: Path, ids: list[str], rng: np.random.Generator) -> None:
    program = [
        {"operation": "select", "argument": "cup (1)", "dependencies": []},
        {"operation": "relate", "argument": "table,under,s (2)", "dependencies": [0]},
        {"operation": "query", "argument": "color", "dependencies": [1]},
    ]
    questions = {i: {"imageId": i, "question": "", "answer": "red", "semantic": program} for i in ids}
    objects = {
        "1": {"name": "cup", "x": 50, "y": 60, "w": 90, "h": 80, "attributes": []},
        "2": {"name": "table", "x": 0, "y": 120, "w": 400, "h": 200, "attributes": []},
    }
    scenes = {i: {"width": WIDTH, "height": HEIGHT, "objects": objects} for i in ids}
    air_eval.decompose(study, questions, scenes, cooccurrence=scenes)
    air_eval.score(study, {i: rng.random((7, 7)) for i in ids}, name="model")


def write_fixations(folder: Path, ids: list[str], rng: np.random.Generator) -> None:
    answers: dict[str, dict[str, object]] = {"accuracy": {}, "answer": dict.fromkeys(ids, "red")}
    scanpaths = []
    start = np.arange(FIXATIONS) * 3000 // FIXATIONS
    times = np.column_stack([start, start + 250]).astype(np.uint16)
    for number, question_id in enumerate(ids):
        wrong = 3 if number % QUESTIONS < MIXED else 0
        answers["accuracy"][question_id] = 1 - wrong / PEOPLE
        (folder / "fix" / question_id).mkdir(parents=True)
        for person in range(PEOPLE):
            fields = {"xy": rng.random((FIXATIONS, 2)) * (WIDTH, HEIGHT), "t": times}
            savemat(folder / "fix" / question_id / f"P{person}.mat", fields, do_compression=True)
            said = answers.setdefault(f"P{person}", {})[question_id] = "faild" if person < wrong else "red"
            gaze = dict(zip(GAZE_FIELDS, np.hstack([fields["xy"], times]).T.round(1).tolist()))
            scanpaths.append(
                {"question_id": question_id, "subject": f"P{person}", "subject_answer": said} | gaze
            )
    (folder / "consolidated_answers.json").write_text(json.dumps(answers))
    folder.with_suffix(".json").write_text(json.dumps(scanpaths))
    pd.DataFrame(scanpaths).explode(GAZE_FIELDS).to_csv(folder.with_suffix(".csv"), index=False)


def read_rows(path: Path) -> list[tuple[object, ...]]:
    with path.open(newline="") as file:
        return [(*row[:3], *map(float, row[3:])) for row in islice(csv.reader(file), 1, None)]


def time_readers(study: Path, fixations: Path) -> None:
    """Each reader, with its checks and answers, beside a bare decoder. Both are on one core."""
    catalog, cores = air_eval.open_study(study).catalog, os.sched_getaffinity(0)
    decoders = {
        fixations: lambda path: [loadmat(trial) for trial in path.rglob("*.mat")],
        fixations.with_suffix(".json"): lambda path: json.loads(path.read_bytes()),
        fixations.with_suffix(".csv"): read_rows,
    }
    os.sched_setaffinity(0, {min(cores)})
    gc.disable()
    for path, decode in decoders.items():
        layout = air_eval.TableLayout("pixels") if path.suffix == ".csv" else None
        floor = least_seconds(partial(decode, path))
        ours = least_seconds(partial(read_gaze, path, catalog, layout=layout))
        print(f"{path.name}: decoding alone {floor:.2f} s, the reader {ours:.2f} s, {ours / floor:.1f}×")
    gc.enable()
    os.sched_setaffinity(0, cores)


def main() -> None:
    ids, rng = [f"{number:08d}" for number in range(QUESTIONS)], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary:
        study, fixations = Path(temporary, "study"), Path(temporary, "air-fixations")
        write_study(study, ids, rng)
        write_fixations(fixations, ids, rng)
        time_readers(study, fixations)
        commands = {
            "air gaze --keep-maps 0": air("gaze", study, fixations, "--keep-maps", 0),
            "air gaze": air("gaze", study, fixations),
            "air similarity": air("similarity", study, "model"),
        }
        for name, command in commands.items():
            print(f"{name}: {measure(command, repeats=2).seconds:.1f} s")


if __name__ == "__main__":
    main()
