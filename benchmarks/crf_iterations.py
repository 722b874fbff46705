"""Does inference move attention from the thing that a question names to the thing that it asks about?

    python benchmarks/crf_iterations.py --work DIR

Trains on the synthetic world's grids. Runs are kept in --work, so the command may be stopped and resumed.
"""

from itertools import product
from pathlib import Path
from typing import Annotated

import pandas as pd
import torch
import typer

import air_eval
from air_eval.analysis.statistics import paired_differences
from air_eval.progress import track
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.reporting.text import to_markdown
from air_eval.synthetic.world import World, write_world

MODELS = ("sig-g2", "mf-g2", "lbp-g2")
SEEDS = (0, 1, 2)
ITERATIONS = 3
PROGRAM = ("select", "relate", "query")
ROLES = {"select": "Landmark", "query": "Target"}


def measure(study: air_eval.Study, name: str) -> tuple[pd.DataFrame, dict[str, float]]:
    """On the questions of `PROGRAM`: a row for each step and frame, and the accuracy beside that on all."""
    steps, questions = study.steps, study.questions
    programs = steps.astype({"operation": str}).groupby("question")["operation"].agg(tuple)
    related = programs.index[programs == PROGRAM]
    scores = study.frame_scores(name)
    if study.source(name).info.frame_kind != "iteration":
        scores = study.scores(name).assign(frame=0)
    scores = scores[["row", "frame", "air_e"]].join(steps[["question", "operation", "image_id"]], on="row")
    answers = study.answers(name).set_index("question")
    right = 100 * (answers["prediction"] == questions["answer"])
    return scores[scores["question"].isin(related)], {"All": right.mean(), "These": right[related].mean()}


def role_row(role: str, scores: pd.DataFrame) -> Row:
    by_frame = scores.pivot_table("air_e", ["seed", "image_id", "row"], "frame")
    cells = [Cell(mean) for mean in by_frame.mean().reindex(range(ITERATIONS + 1))]
    if ITERATIONS not in by_frame:
        return Row(role, [*cells, Cell(None), Cell(None)])
    images = by_frame.index.get_level_values("image_id")
    change = paired_differences(by_frame[ITERATIONS], by_frame[0], images).iloc[0]
    by_seed = (by_frame[ITERATIONS] - by_frame[0]).groupby("seed").mean()
    cells.append(Cell(change["difference"], change["low"], change["high"]))
    return Row(role, [*cells, Cell(", ".join(f"{value:+.2f}" for value in by_seed))])


def tables(scores: pd.DataFrame, accuracy: pd.DataFrame) -> str:
    blocks = [
        Block(model, [role_row(role, own[own["operation"] == step]) for step, role in ROLES.items()])
        for model, own in scores.groupby("model", sort=False)
    ]
    attention = Table(
        f"AiR-E by iteration on the synthetic world's {scores['question'].nunique()} val questions like"
        ' "What color is the TARGET above the LANDMARK?": the mean of three seeds. The 95% intervals'
        " resample images.",
        "Region",
        [*(f"t = {t}" for t in range(ITERATIONS + 1)), "Change", "Change, by seed"],
        blocks,
        digits=2,
    )
    rows = [
        Row(
            model,
            [*map(Cell, own[["All", "These"]].mean()), Cell(", ".join(map("{:.1f}".format, own["These"])))],
        )
        for model, own in accuracy.groupby("model", sort=False)
    ]
    columns = ["All val questions", "These questions", "These, by seed"]
    answers = Table("Accuracy (%) of the same runs.", "Model", columns, [Block("", rows)], digits=1)
    return "\n".join(to_markdown(table, intervals=True) for table in (attention, answers))


def main(
    work: Annotated[Path, typer.Option(help="The folder that keeps the world and the runs.")],
    out: Path = Path("reports/structured-attention"),
) -> None:
    torch.set_num_threads(1)  # the matrices are too small to gain from more
    world = World(work / "world") if (work / "world").exists() else write_world(work / "world")
    data = air_eval.load_dataset(world.questions("train"), world.features("grid"))
    scores, accuracy = [], []
    for seed, model in track(list(product(SEEDS, MODELS)), "Training"):
        folder, name = work / f"{model}-{seed}", model.upper()
        air_eval.train(model, data, folder, preset="small", seed=seed, device="cpu", resume=True, quiet=True)
        study = air_eval.decompose(
            work / f"study-{seed}", world.questions("val"), world.scene_graphs("val"), synthetic=True
        )
        attention = air_eval.attend(folder, study, folder / "val.npz", device="cpu", replace=True)
        by_step, right = measure(air_eval.score(study, attention.path, name=name, replace=True).study, name)
        scores.append(by_step.assign(model=name, seed=seed))
        accuracy.append({"model": name} | right)
    text = tables(pd.concat(scores), pd.DataFrame(accuracy))
    out.mkdir(parents=True, exist_ok=True)
    (out / "iterations.md").write_text(text, "utf-8")
    figure = air_eval.report(work / f"study-{SEEDS[0]}", questions=1).files["spatiotemporal.png"]
    (out / "spatiotemporal.png").write_bytes(figure)
    print(text)


if __name__ == "__main__":
    typer.run(main)
