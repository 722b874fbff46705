"""Rerun Table 1 of Zhu et al. (2017), and draw beliefs before and after inference.

    python benchmarks/shapes_table.py --runs DIR

Runs are kept in --runs, so the command may be stopped and started again. All training ends before the
first test image is read.
"""

from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import typer
from matplotlib.figure import Figure
from shapes import Data, Experiment, Size, evaluate, find_data

from air_eval.datasets.shapes import world
from air_eval.datasets.shapes.files import ShapesSplit, read_shapes, symbols
from air_eval.models.checkpoint import load_checkpoint
from air_eval.models.data.shapes import shapes_dataset
from air_eval.models.inference import infer
from air_eval.progress import track
from air_eval.reporting.overlay import HEAT_COLOURS
from air_eval.reporting.style import PAGE_WIDTH, figure_bytes, paper_style
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.reporting.text import frame_to_csv, to_markdown
from air_eval.synthetic.shapes import generate

SEEDS = (0, 1, 2)
MODELS = ("sig-g2", "mf-g2", "lbp-g2")
LENGTHS = ("length 3", "length 4", "length 5")
PAPER = {Size.small: (67.9, 67.8, 68.7), Size.medium: (76.8, 92.4, 91.0), Size.large: (89.5, 94.7, 94.1)}
EXPERIMENTS = [
    *(Experiment(model, size, seed) for size, model, seed in product(reversed(Size), MODELS, SEEDS)),
    *(Experiment("mf-g2", seed=seed, better=True) for seed in SEEDS),
]
SHOWN = (Experiment("mf-g2"), Experiment("lbp-g2"))


def accuracies(experiment: Experiment, checkpoint: Path, data: Path) -> dict[str, object]:
    val, test = (evaluate(checkpoint, data, split).answers for split in ("val", "test"))
    shares = test.groupby("type")["credit"].mean().to_dict()
    shares |= {"test": test["credit"].mean(), "val": val["credit"].mean()}
    run = {"size": experiment.size, "model": experiment.model, "better": experiment.better}
    return run | {"seed": experiment.seed} | {name: 100 * share for name, share in shares.items()}


def accuracy_table(results: pd.DataFrame) -> Table:
    blocks = []
    for size in Size:
        rows = []
        of_size = results[results["size"] == size]
        for (model, better), runs in of_size.groupby(["model", "better"], sort=False):
            cells = [Cell(runs[column].mean()) for column in (*LENGTHS, "test")]
            cells.append(Cell(", ".join(f"{accuracy:.1f}" for accuracy in runs["test"])))
            cells += [Cell(None if better else PAPER[size][MODELS.index(model)]), Cell(runs["val"].mean())]
            rows.append(Row(model.upper() + ", better recipe" * bool(better), cells))
        blocks.append(Block(size, rows))
    return Table(
        "Accuracy (%) on the official SHAPES test images, by query length: the mean of three seeds.",
        "Model",
        [*map(str.capitalize, LENGTHS), "All", "All, by seed", "All, paper", "Val"],
        blocks,
        digits=1,
    )


def attention_frames(checkpoints: dict[str, Path], split: ShapesSplit) -> dict[str, np.ndarray]:
    """For each model, (questions, T+1, 3, 3)."""
    dataset, frames = shapes_dataset({"test": split}), {}
    for model, checkpoint in checkpoints.items():
        rows, _, outputs = zip(*infer(load_checkpoint(checkpoint), dataset))
        maps = np.concatenate([output.frames.unflatten(2, (3, 3)).numpy() for output in outputs])
        frames[model] = maps[np.argsort(np.concatenate(rows))]
    return frames


def roles(query: str, scene: np.ndarray) -> dict[str, np.ndarray]:
    """Masks for "is A above B": the As and Bs that make it true."""
    _, relations, _ = world.parse(query)
    targets = world.targets(query, scene[None])[0]
    landmarks = np.roll(targets, -np.sum([world.RELATIONS[r] for r in relations], axis=0), (0, 1)) & ~targets
    return {"Target": targets, "Its landmark": landmarks}


@paper_style()
def belief_figure(queries: list[str], checkpoints: dict[str, Path]) -> Figure:
    """One generated image for each query: none is picked for its looks."""
    examples = generate(queries, [True] * len(queries))
    frames = attention_frames(checkpoints, examples)
    cells = list(map(roles, queries, world.recognise(examples.images)))
    panels = [(model, when, t) for model in frames for when, t in (("before", 0), ("after", -1))]
    figure = Figure(figsize=(PAGE_WIDTH, 5.4))
    grid = figure.subplots(1 + len(panels), len(queries))
    for row, column in enumerate(grid.T):
        _, subject, relation, landmark = symbols(queries[row])
        column[0].imshow(examples.images[row], extent=(-0.5, 2.5, 2.5, -0.5), interpolation="nearest")
        column[0].set_title(f"{subject}\n{relation.replace('_', ' ')} {landmark}")
        for axes, (model, _, t) in zip(column[1:], panels):
            picture = axes.imshow(frames[model][row, t], cmap=HEAT_COLOURS, vmin=0, vmax=0.8)
        for axes, (role, style) in product(column, (("Target", "-"), ("Its landmark", ":"))):
            for y, x in np.argwhere(cells[row][role]):
                xs, ys = x + 0.47 * np.array([-1, 1, 1, -1, -1]), y + 0.47 * np.array([-1, -1, 1, 1, -1])
                axes.plot(xs, ys, style, color="#3DF5FF")
            axes.set(xticks=[], yticks=[], frame_on=False)
    for axes, (model, when, _) in zip(grid[1:, 0], panels):
        axes.set_ylabel(f"{model}\n{when}")
    figure.colorbar(
        picture, ax=grid[1:], label="share of attention, mean of the two glimpses", aspect=40, extend="max"
    )
    figure.supxlabel("Solid: the target. Dotted: its landmark. Generated images for six test questions.")
    return figure


def main(
    runs: Annotated[Path, typer.Option(help="The folder that keeps the runs.")],
    out: Path = Path("reports/structured-attention"),
    data: Data = None,
) -> None:
    data = find_data(data)
    checkpoints = {each.name: each.train(data, runs) for each in track(EXPERIMENTS, "Training")}
    results = pd.DataFrame([accuracies(each, checkpoints[each.name], data) for each in EXPERIMENTS])
    test = read_shapes(data / "test")
    shown = {each.model.upper(): checkpoints[each.name] for each in SHOWN}
    related = [
        query for query, holds in zip(test.queries, test.answers) if holds and len(symbols(query)) == 4
    ]
    figure = belief_figure(list(dict.fromkeys(related))[:6], shown)
    text = to_markdown(accuracy_table(results))
    out.mkdir(parents=True, exist_ok=True)
    (out / "shapes.md").write_text(text, "utf-8")
    (out / "shapes.csv").write_text(frame_to_csv(results), "utf-8")
    (out / "beliefs.png").write_bytes(figure_bytes(figure, "png", dpi=150))
    print(text)


if __name__ == "__main__":
    typer.run(main)
