"""Time `air gaze` and `air similarity` on simulated fixations of AiR-D's size and layout.

python benchmarks/gaze_speed.py
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.io import loadmat, savemat

import air_eval

QUESTIONS, MIXED, PEOPLE, FIXATIONS = 1422, 934, 10, 10
WIDTH, HEIGHT = 500, 375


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
    start = np.arange(FIXATIONS) * 3000 // FIXATIONS
    times = np.column_stack([start, start + 250]).astype(np.uint16)
    for number, question_id in enumerate(ids):
        wrong = 3 if number < MIXED else 0
        answers["accuracy"][question_id] = 1 - wrong / PEOPLE
        (folder / "fix" / question_id).mkdir(parents=True)
        for person in range(PEOPLE):
            fields = {"xy": rng.random((FIXATIONS, 2)) * (WIDTH, HEIGHT), "t": times}
            savemat(folder / "fix" / question_id / f"P{person}.mat", fields, do_compression=True)
            answers.setdefault(f"P{person}", {})[question_id] = "faild" if person < wrong else "red"
    (folder / "consolidated_answers.json").write_text(json.dumps(answers))


def time_air(*arguments: object) -> None:
    started = time.perf_counter()
    command = [sys.executable, "-c", "from air_cli.main import run; run()", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    print(f"air {arguments[0]}: {time.perf_counter() - started:.1f} s")


def main() -> None:
    ids, rng = [f"{number:08d}" for number in range(QUESTIONS)], np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary:
        study, fixations = Path(temporary, "study"), Path(temporary, "air-fixations")
        write_study(study, ids, rng)
        write_fixations(fixations, ids, rng)
        started = time.perf_counter()
        count = sum(len(loadmat(path)["xy"]) for path in fixations.rglob("*.mat"))
        print(f"scipy.io.loadmat alone, {count:,} fixations: {time.perf_counter() - started:.1f} s")
        time_air("gaze", study, fixations)
        time_air("similarity", study, "model")


if __name__ == "__main__":
    main()
