"""A trained model as one safetensors file that carries its settings and vocabularies."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from air_eval.errors import AirError, doubt
from air_eval.formats.files import PathLike, reading, write_whole
from air_eval.models.data.dataset import Images
from air_eval.models.model import Model, Shape
from air_eval.models.recipe import Recipe
from air_eval.models.registry import MODELS
from air_eval.runtime.devices import pick_device

FORMAT_VERSION = 1
CHECKPOINT = "model.safetensors"
"""Its name in a run's folder."""

T = TypeVar("T")


class Card(msgspec.Struct, frozen=True, kw_only=True):
    """All that a checkpoint knows besides its weights."""

    model: str
    preset: str
    settings: dict[str, Any]
    recipe: Recipe
    seed: int
    shape: Shape
    words: list[str]
    answers: list[str]
    dataset: str
    feature_kind: str
    feature_settings: dict[str, str] = {}
    features: str | None = None
    """Where the training features were."""
    features_nearby: str | None = None
    """The same, from the checkpoint's folder, for when both have moved."""
    epochs_trained: int = 0
    accuracy: float | None = None
    """On the validation data."""
    finished: bool = True
    """Whether its run reached the last epoch."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    card: Card
    model: Model
    device: torch.device

    def find_features(self, dataset: str = "gqa") -> Path | None:
        """The training store, for questions of the format `dataset`. None if they bring their images."""
        card = self.card
        if card.features is None or card.feature_kind == "pixels":
            return None
        if dataset.lower() != card.dataset:  # two datasets may give one id to different photos
            raise AirError(
                f"{self.path}: was trained on {card.dataset}, and these images are not known to be the same."
                " Give `features=`, a store of them."
            )
        for path in (
            self.path.resolve().parent / (card.features_nearby or card.features),
            Path(card.features),
        ):
            if path.is_file():
                return path.resolve()
        raise AirError(f"{self.path}: its feature store {card.features} is not there. Give `features=`.")


def locate(images: Images, folder: Path) -> dict[str, Any]:
    """The card's fields that describe the features of a checkpoint in `folder`."""
    fields = {"feature_kind": images.kind, "feature_settings": getattr(images, "settings", {})}
    if images.path is not None:
        path, folder = images.path.resolve(), folder.resolve()
        nearby = os.path.relpath(path, folder) if path.anchor == folder.anchor else None
        fields |= {"features": str(path), "features_nearby": nearby}
    return fields


def save_checkpoint(path: PathLike, model: Model, card: Card) -> None:
    write_tensors(Path(path), model.state_dict(), "checkpoint", card)


def mark_finished(path: Path) -> None:
    weights, card = read_tensors(path, "checkpoint", Card)
    write_tensors(path, weights, "checkpoint", msgspec.structs.replace(card, finished=True))


def load_checkpoint(path: PathLike, device: str | torch.device = "cpu") -> Checkpoint:
    """The checkpoint or run's folder at `path`, with its model on `device` and ready for evaluation.

    No code in the file is run.
    """
    path = _file(path)
    weights, card = read_tensors(path, "checkpoint", Card)
    if (entry := MODELS.get(card.model)) is None:
        raise AirError(f"{path}: holds a {card.model!r}, which is not bundled. Register that model first.")
    if not card.finished:
        doubt(path, f"The model is unfinished: it holds epoch {card.epochs_trained} of {card.recipe.epochs}.")
    with torch.random.fork_rng(devices=[]):
        model = entry.build(
            entry.configure(next(iter(entry.presets)), entry.used(card.settings)).settings, card.shape
        )
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise AirError(
            f"{path}: its weights do not fit {card.model} with its settings. Train it again."
        ) from error
    chosen = pick_device(device)
    return Checkpoint(path, card, model.to(chosen).eval(), chosen)


def is_checkpoint(path: PathLike) -> bool:
    """Whether this is a checkpoint of `train`, or a folder with one, as against a pretrained model."""
    try:
        with safe_open(_file(path), "pt") as file:
            return "air_checkpoint" in (file.metadata() or {})
    except (OSError, SafetensorError):
        return False


def write_tensors(path: Path, tensors: Mapping[str, Tensor], kind: str, header: msgspec.Struct) -> None:
    # One key, because safetensors writes several in a random order.
    text = msgspec.json.encode({"format_version": FORMAT_VERSION} | msgspec.structs.asdict(header)).decode()
    copies = {
        name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, t in tensors.items()
    }
    write_whole(path, save(copies, {f"air_{kind}": text}))


def read_tensors(path: Path, kind: str, header: type[T]) -> tuple[dict[str, Tensor], T]:
    with reading(path, f"a {kind} of `air_eval.train()`"):
        try:
            with safe_open(path, "pt") as file:
                text = (file.metadata() or {}).get(f"air_{kind}")
                if text is None:
                    raise ValueError("it carries no settings")
                fields = msgspec.json.decode(text, type=dict[str, Any])
                if fields.get("format_version") != FORMAT_VERSION:
                    raise AirError(
                        f"{path}: has format version {fields.get('format_version')}, and this air-eval reads"
                        f" version {FORMAT_VERSION}. Use the air-eval that wrote it."
                    )
                # Copies, as the library's tensors keep the file mapped, and Windows then cannot replace it.
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                return tensors, msgspec.convert(fields, header)
        except SafetensorError as error:
            raise ValueError(str(error)) from error


def _file(path: PathLike) -> Path:
    return Path(path, CHECKPOINT) if Path(path).is_dir() else Path(path)
