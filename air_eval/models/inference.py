"""Running trained models over a dataset."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from air_eval.errors import AirError, doubt, log
from air_eval.formats.files import read_bytes
from air_eval.models.batch import Batch, Output
from air_eval.models.checkpoint import Checkpoint
from air_eval.models.data.batching import Batcher, Order
from air_eval.models.data.dataset import Dataset, Images
from air_eval.models.data.vocabulary import Vocabulary
from air_eval.models.model import Model
from air_eval.runtime.devices import autocast, computing
from air_eval.runtime.spreading import this_crew

BATCH_SIZE = 256
_MANY_UNKNOWN = 0.05
_NETWORK = ("resnet", "layer", "detector")
"""The settings of a store that decide what its channels mean."""
Inferred = tuple[np.ndarray, Batch, Output]
"""Rows of the dataset, their batch, and the model's output."""
Answerer = Callable[[Sequence[np.ndarray]], Iterator[Inferred]]


def infer(checkpoint: Checkpoint, dataset: Dataset, batch_size: int = BATCH_SIZE) -> Iterator[Inferred]:
    """A checkpoint's output for every question, an image's questions together."""
    batches, answer = prepare(checkpoint, dataset, batch_size)
    return answer(batches)


def prepare(checkpoint: Checkpoint, dataset: Dataset, batch_size: int) -> tuple[list[np.ndarray], Answerer]:
    """The rows of each of `infer`'s batches, and what runs any of them."""
    card = checkpoint.card
    check_features(
        dataset.images, card.feature_kind, card.shape.channels, card.feature_settings, checkpoint.path
    )
    batcher = Batcher(dataset, Vocabulary(card.words), Vocabulary(card.answers))
    if batcher.unknown_share > _MANY_UNKNOWN:
        doubt(
            checkpoint.path, f"The model does not know {batcher.unknown_share:.0%} of the questions' words."
        )
    if beyond := dataset.right_codes(card.answers).count([]):
        log.warning(
            f"{checkpoint.path}: cannot give the right answer to {beyond:,} of {len(dataset):,} questions,"
            " as it is not in its vocabulary. They count as wrong, with a probability of 0."
        )
    this_crew().agree(
        lambda: {
            "the checkpoint": hashlib.sha256(read_bytes(checkpoint.path)).hexdigest()[:12],
            "the data": dataset.fingerprint(),
            "the batch size": batch_size,
        }
    )
    answer = partial(
        run, checkpoint.model, batcher, device=checkpoint.device, precision=card.recipe.precision
    )
    return batcher.by_image(batch_size), answer


def run(
    model: Model, batcher: Batcher, batches: Sequence[np.ndarray], device: torch.device, precision: str
) -> Iterator[Inferred]:
    """`auto` is float32 here on every device, so that a checkpoint's scores do not depend on the machine."""
    model.eval()
    precision = "float32" if precision == "auto" else precision
    for rows, batch in zip(batches, batcher.load([Order(rows) for rows in batches], device)):
        with torch.no_grad(), computing("Give a smaller batch size."), autocast(device, precision):
            output = model(batch)
        if not output.logits.isfinite().all():
            image_id = batcher.dataset.image_ids[rows[int((~output.logits.isfinite()).any(1).nonzero()[0])]]
            raise AirError(
                f"The model's output for image {image_id!r} is not finite. Check its features for NaN."
            )
        yield rows, batch, output


def probabilities(output: Output) -> np.ndarray:
    return output.logits.float().softmax(1).cpu().numpy()


def decide(
    dataset: Dataset, answers: Vocabulary, batches: Iterable[tuple[np.ndarray, np.ndarray]]
) -> dict[int, tuple[str, float]]:
    """From (rows, probabilities), each row's answer and its probability. Multiple choices are honoured."""
    decided = {}
    for rows, chances in batches:
        for row, chance, best in zip(rows.tolist(), chances, chances.argmax(1).tolist()):
            if choices := dataset.choices(row):
                codes = answers.look_up(choices)
                offered = np.where(codes >= 0, chance[codes], -1)
                decided[row] = choices[int(offered.argmax())], max(0.0, float(offered.max()))
            else:
                decided[row] = answers.entries[best], float(chance[best])
    return decided


def check_features(images: Images, kind: str, channels: int, settings: dict[str, str], owner: object) -> None:
    """Refuse features that the model cannot take, and warn of those that were made another way."""
    if (images.kind, images.channels) != (kind, channels):
        raise AirError(
            f"{images.path}: holds {images.kind} features of {images.channels} channels, and {owner} takes"
            f" {kind} features of {channels}. Give `features=` like those it was trained on."
        )
    made = getattr(images, "settings", {})
    for key in (*_NETWORK, "size", "format"):
        here, there = made.get(key, "none"), settings.get(key, "none")
        if Path(here).name != Path(there).name:  # a network's folder stands for its name on the hub
            detail = f"({key}: {here}, not {there})"
            if key in _NETWORK:
                raise AirError(
                    f"{images.path}: was not made like the features of {owner} {detail}. "
                    "Make it with the same options."
                )
            doubt(images.path, f"The store was not made like the features that the model knows {detail}.")
