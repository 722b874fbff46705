"""Train one structured-attention model on SHAPES, and print its test accuracy (%) as the last line.

    python benchmarks/shapes.py --model mf-g2 --seed 0

Training images are generated for the questions and answers of the official `train.large`. The val and test
images are the official ones. While tuning, give --no-test. The files come from --data, or from
$AIR_TEST_DATA/shapes, or else are fetched into ./data.
"""

import logging
import os
import tempfile
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer

from air_cli.output import print_table
from air_eval.datasets.shapes.download import fetch_shapes
from air_eval.datasets.shapes.files import ShapesSplit, read_shapes, read_shapes_labels
from air_eval.errors import AirError
from air_eval.models.data.shapes import shapes_dataset
from air_eval.models.predict import Predictions, predict
from air_eval.models.train import train
from air_eval.synthetic.shapes import generate

Data = Annotated[Path | None, typer.Option(help="The folder of SHAPES' files.", exists=True, file_okay=False)]


class Size(StrEnum):
    small = "small"
    medium = "medium"
    large = "large"


CI_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"  # the default of .ci/run
COPIES = {Size.small: 1, Size.medium: 2, Size.large: 3}
EPOCHS = {Size.small: 60, Size.medium: 40, Size.large: 36}


@dataclass(frozen=True)
class Experiment:
    model: str
    size: Size = Size.large
    seed: int = 0
    better: bool = False
    changes: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.size}-{self.model}{'-better' * self.better}-{self.seed}"

    @property
    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {} if self.better else {"epochs": EPOCHS[self.size]}
        if torch.ops.mkldnn._is_mkldnn_bf16_supported():
            settings["precision"] = "bfloat16"
        return settings | self.changes

    def examples(self, data: Path) -> ShapesSplit:
        queries, _, answers = read_shapes_labels(data / "train.large")
        if shared := held_out(data).intersection(queries):
            raise AirError(f"{data}: the held-out query {min(shared)} is in train.large.")
        return generate(queries * COPIES[self.size], np.tile(answers, COPIES[self.size]), self.seed)

    def train(self, data: Path, runs: Path) -> Path:
        """The checkpoint. A run that is already in `runs` goes on from where it stopped."""
        torch.set_num_threads(1)  # the matrices are too small to gain from more
        avoided = held_out(data) if self.better else None
        run = train(
            self.model,
            shapes_dataset({"train": self.examples(data)}, augment_avoiding=avoided),
            runs / self.name,
            validation=shapes_dataset({"val": read_shapes(data / "val")}),
            preset="shapes-better" if self.better else "shapes",
            settings=self.settings,
            seed=self.seed,
            device="cpu",
            resume=True,
        )
        return run.checkpoint


def held_out(data: Path) -> set[str]:
    return {query for split in ("val", "test") for query in read_shapes_labels(data / split)[0]}


def evaluate(checkpoint: Path, data: Path, split: str) -> Predictions:
    return predict(checkpoint, data / split, device="cpu")


def find_data(data: Path | None) -> Path:
    if data:
        return data
    if (samples := Path(os.environ.get("AIR_TEST_DATA") or CI_DATA) / "shapes").is_dir():
        return samples
    try:
        fetch_shapes("data")
    except AirError as error:
        raise typer.BadParameter(
            f"{error}\nOr give a folder of SHAPES' files.", param_hint="--data"
        ) from error
    return Path("data/shapes_dataset")


def main(
    model: str = "mf-g2",
    seed: int = 0,
    size: Size = Size.large,
    better: Annotated[bool, typer.Option(help="Use the better recipe.")] = False,
    changes: Annotated[list[str] | None, typer.Option("--set", help="NAME=VALUE, as in air train.")] = None,
    test: bool = True,
    data: Data = None,
    runs: Annotated[Path | None, typer.Option(help="Keep the run in this folder.")] = None,
) -> None:
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    data = find_data(data)
    experiment = Experiment(model, size, seed, better, dict(c.partition("=")[::2] for c in changes or ()))
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = experiment.train(data, runs or Path(scratch))
        for split in ("val", "test") if test else ("val",):
            predictions = evaluate(checkpoint, data, split)
            print_table(predictions.by_type.to_dict("records"), f"{experiment.name} on {split}")
            print(f"{100 * predictions.answers['credit'].mean():.2f}")


if __name__ == "__main__":
    typer.run(main)
