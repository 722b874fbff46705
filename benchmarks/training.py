"""Questions a second for the bundled models at their papers' sizes, from a feature store on disk.

    python benchmarks/training.py [--device cuda] [--model NAME]...

The features are random. "On the device" repeats one batch that is already there; "from disk" is the
loop of `air train` or `air attend`, which reads each batch from the store.
"""

import time
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import msgspec
import numpy as np
import torch
import typer

from air_cli.output import print_table
from air_eval.formats.features.store import ImageFeatures, open_features
from air_eval.formats.features.writer import write_features
from air_eval.models.data.batching import Batcher, Order
from air_eval.models.data.dataset import Dataset
from air_eval.models.data.vocabulary import Vocabulary
from air_eval.models.inference import BATCH_SIZE, run
from air_eval.models.model import Progress, Shape
from air_eval.models.registry import create_model, find_model
from air_eval.models.training.loop import Optimiser, fit
from air_eval.runtime.devices import Team, computing, pick_device

MODELS = ["updown-o-soft", "mutan-o-soft", "mfb-o-soft", "ban", "mf-sig"]
IMAGES, QUESTIONS_PER_IMAGE, CHANNELS, WARM_UP = 1000, 13, 2048, 3
WORDS, ANSWERS = (Vocabulary([f"w{number}" for number in range(size)]) for size in (3000, 1500))


def simulated(path: Path, is_grid: bool) -> Dataset:
    """Questions of 9 ± 3 words, on 14×14 grids or on 36 proposals."""
    rng = np.random.default_rng(0)
    features = rng.random((14, 14, CHANNELS) if is_grid else (36, CHANNELS), np.float32).astype(np.float16)
    boxes = None if is_grid else np.sort(rng.random((36, 2, 2)), axis=1).reshape(36, 4)
    write_features(path, (ImageFeatures(str(image), features, boxes) for image in range(IMAGES)))
    count = IMAGES * QUESTIONS_PER_IMAGE
    lengths = rng.normal(9, 3, count).round().clip(3, 18).astype(int)
    return Dataset(
        question_ids=list(map(str, range(count))),
        questions=[" ".join(f"w{word}" for word in rng.integers(10, 3000, length)) for length in lengths],
        image_ids=[str(row % IMAGES) for row in range(count)],
        answers=[f"w{answer}" for answer in rng.integers(1500, size=count)],
        types=[None] * count,
        images=open_features(path),
    )


def per_second(batches: Iterable[object], size: int, count: int, wait: Callable[[], object]) -> int:
    times = []
    for number, _ in enumerate(islice(batches, WARM_UP + count), start=1):
        if number in (WARM_UP, WARM_UP + count):
            wait()
            times.append(time.perf_counter())
    return round(size * count / (times[1] - times[0]))


def measure(name: str, data: Dataset, device: torch.device, count: int, workers: int) -> dict[str, object]:
    recipe, wait = find_model(name).presets["paper"].recipe, torch.get_device_module(device).synchronize
    model = create_model(name, Shape(len(WORDS) + 2, len(ANSWERS), CHANNELS)).to(device)
    batcher, size = Batcher(data, WORDS, ANSWERS), recipe.batch_size
    batch = batcher[Order(np.arange(size), (0,))].to(device)
    row: dict[str, object] = {"model": name, "batch": size}

    def optimiser(**changes: object) -> Optimiser:
        return Optimiser(model.train(), msgspec.structs.replace(recipe, **changes), Team(device))

    for precision in ("float32", "bfloat16"):
        update = optimiser(precision=precision).update
        steps = (update(batch, Progress(0, 1), rate=1e-9) for _ in range(WARM_UP + count))
        row[f"on the device, {precision}"] = per_second(steps, size, count, wait)
    for ahead in (0, workers):
        steps = fit(optimiser(rate=1e-9, log_every=1), batcher, 0, workers=ahead, quiet=True)
        row[f"from disk, {ahead} workers"] = per_second(steps, size, count, wait)
    outputs = run(model, batcher, batcher.by_image(BATCH_SIZE), device, "auto")
    return row | {"inference from disk": per_second(outputs, BATCH_SIZE, count, wait)}


@computing("Choose another --model.")
def main(
    model: Annotated[list[str], typer.Option()] = MODELS,
    device: str = "auto",
    batches: Annotated[int, typer.Option(min=1, max=40)] = 24,
    workers: int = 8,
) -> None:
    target, is_grid = pick_device(device), {name: find_model(name).features == "grid" for name in model}
    with TemporaryDirectory() as folder:
        data = {grid: simulated(Path(folder, f"{grid}.safetensors"), grid) for grid in set(is_grid.values())}
        rows = [measure(name, data[is_grid[name]], target, batches, workers) for name in model]
    print_table(rows, f"Training, and then inference, on {target}, in questions a second")


if __name__ == "__main__":
    typer.run(main)
