"""Does inference move attention to the regions of SHAPES' reasoning steps?

    python benchmarks/shapes_steps.py --runs DIR

Trains, attends and scores with the `air` commands, and shares its runs with shapes_table.py. The analysis was
fixed before any score was seen: the official test split, and AiR-E's paired change from the first iteration
to the last, by operation, with `mass` as a check.
"""

import subprocess
import sys
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from shapes import Data, Experiment, find_data

import air_eval
from air_eval.analysis.statistics import paired_differences
from air_eval.datasets.shapes.files import ShapesSplit
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.reporting.text import frame_to_csv, to_markdown

PLAIN, CRFS = "SIG-G2", ("MF-G2", "LBP-G2")
SEEDS = (0, 1, 2)
FRAMES = [f"t = {t}" for t in range(4)]
WHOLE, SHUFFLED = "whole", "shuffled"
BASELINES = ("center", "oracle")
METRICS = {"air_e": "AiR-E", "mass": "Mass, the share of attention on the step's cells,"}
ALL = "all"


def air(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "air_cli", *map(str, arguments)], check=True)


def write_split(start: Path, split: ShapesSplit) -> Path:
    """In the official form, which is BGR."""
    start.parent.mkdir(parents=True, exist_ok=True)
    np.save(f"{start}.input.npy", split.images[..., ::-1])
    answers = [str(answer).lower() for answer in split.answers]
    for ending, lines in (("query", split.queries), ("query_str.txt", split.questions), ("output", answers)):
        Path(f"{start}.{ending}").write_text("\n".join(lines) + "\n", "utf-8")
    return start


def train_and_score(data: Path, runs: Path, study: Path) -> None:
    air("decompose", study, "--dataset=shapes", "--questions", data / "test")
    scoring = ["--metric=mass", "--replace"]
    for seed, model in product(SEEDS, (PLAIN, *CRFS)):
        experiment, name = Experiment(model.lower(), seed=seed), f"{model}-{seed}"
        run, split = runs / experiment.name, write_split(runs / "generated/train", experiment.examples(data))
        options = [f"--set={key}={value}" for key, value in experiment.settings.items()]
        options += ["--dataset=shapes", "--preset=shapes", f"--seed={seed}", "--device=cpu", "--resume"]
        air("train", model, "--questions", split, "--val-questions", data / "val", "--out", run, *options)
        air("attend", run, study, "--out", run / "test.npz", "--device=cpu", "--replace")
        air("score", study, run / "test.npz", "--name", name, *scoring)
        air("score", study, "--baseline=shuffled", "--source", name, f"--name={name}-{SHUFFLED}", *scoring)
    for baseline in BASELINES:
        air("score", study, "--baseline", baseline, *scoring)
    air("report", study)


def collect(study: air_eval.Study) -> pd.DataFrame:
    """A row for each model, seed, map and step. Steps that found nothing are a group of their own."""
    parts = [study.scores(name).assign(model=name, seed=0, map=WHOLE) for name in BASELINES]
    for seed, model in product(SEEDS, (PLAIN, *CRFS)):
        name = f"{model}-{seed}"
        own = [study.scores(name).assign(map=WHOLE), study.scores(f"{name}-{SHUFFLED}").assign(map=SHUFFLED)]
        if model in CRFS:
            frames = study.frame_scores(name)
            own.append(frames.assign(map=np.array(FRAMES)[frames["frame"]]))
        parts.append(pd.concat(own).assign(model=model, seed=seed))
    steps = study.steps[study.steps["n_regions"] > 0]
    about = pd.DataFrame(
        {
            "steps": steps["operation"].astype(str).mask(steps["stand_in"], "stand-ins"),
            "query": steps["question"].map(study.questions["question"].astype(str)),
        }
    )
    scores = pd.concat(parts)[["model", "seed", "map", "row", *METRICS]].join(about, on="row", how="inner")
    return pd.concat([scores, scores.assign(steps=ALL)])


def change(after: pd.Series, before: pd.Series) -> list[Cell]:
    """The paired difference, with an interval that resamples the queries, and the same for each seed."""
    paired = paired_differences(after, before, after.index.get_level_values("query")).iloc[0]
    by_seed = ", ".join(f"{value:+.2f}" for value in (after - before).groupby("seed").mean())
    return [Cell(paired["difference"], paired["low"], paired["high"]), Cell(by_seed)]


def tables(scores: pd.DataFrame, metric: str) -> list[Table]:
    by_iteration, beside = [], []
    for group in ("find", "relate", "is", "stand-ins", ALL):
        own = scores[scores["steps"] == group]
        maps = own.pivot_table(metric, ["query", "row", "seed"], ["model", "map"])
        title, means = f"{group} ({own['row'].nunique():,})", maps.mean()
        rows = [
            Row(crf, [*map(Cell, means[crf][FRAMES]), *change(maps[crf, FRAMES[-1]], maps[crf, FRAMES[0]])])
            for crf in CRFS
        ]
        by_iteration.append(Block(title, rows))
        rows = []
        for model in (PLAIN, *CRFS, *BASELINES):
            gain = change(maps[model, WHOLE], maps[PLAIN, WHOLE]) if model in CRFS else [Cell(None)] * 2
            rows.append(Row(model, [Cell(means[model, WHOLE]), Cell(means[model].get(SHUFFLED)), *gain]))
        beside.append(Block(title, rows))
    method = (
        f"the mean of {len(SEEDS)} seeds. Beside each operation is its number of steps. The 95% intervals"
        f" resample the {scores['query'].nunique()} distinct questions."
    )
    return [
        Table(
            f"{METRICS[metric]} by iteration on the official SHAPES test split: {method}",
            "Model",
            [*FRAMES, "Change", "Change, by seed"],
            by_iteration,
            digits=2,
        ),
        Table(
            f"{METRICS[metric]} of the final maps, beside a model without inference and the baselines.",
            "Source",
            ["Own map", "Shuffled", f"Minus {PLAIN}", f"Minus {PLAIN}, by seed"],
            beside,
            digits=2,
        ),
    ]


def accuracy_table(study: air_eval.Study) -> Table:
    rows = [
        Row(model, [Cell(100 * study.source(f"{model}-{seed}").accuracy) for seed in SEEDS])
        for model in (PLAIN, *CRFS)
    ]
    columns = [f"Seed {seed}" for seed in SEEDS]
    return Table("Test accuracy (%) of these runs.", "Model", columns, [Block("", rows)], digits=1)


def main(
    runs: Annotated[Path, typer.Option(help="The folder that keeps the runs and the study.")],
    out: Path = Path("reports/structured-attention"),
    data: Data = None,
) -> None:
    train_and_score(find_data(data), runs, runs / "study")
    study = air_eval.open_study(runs / "study")
    scores = collect(study)
    made = [*(table for metric in METRICS for table in tables(scores, metric)), accuracy_table(study)]
    text = "\n".join(to_markdown(table, intervals=True) for table in made)
    means = scores.groupby(["model", "seed", "map", "steps"])[list(METRICS)].mean().round(4)
    out.mkdir(parents=True, exist_ok=True)
    (out / "shapes-steps.md").write_text(text, "utf-8")
    (out / "shapes-steps.csv").write_text(frame_to_csv(means.reset_index()), "utf-8")
    print(text)


if __name__ == "__main__":
    typer.run(main)
