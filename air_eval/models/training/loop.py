"""Optimising a model, from any step, with the same result."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from air_eval.errors import AirError
from air_eval.models.batch import Batch
from air_eval.models.data.batching import Batcher, Order
from air_eval.models.model import Loss, Model, Progress
from air_eval.models.recipe import Recipe
from air_eval.models.training.muon import Muon
from air_eval.progress import track
from air_eval.runtime.devices import Team, autocast, seed_torch

OPTIMIZERS: dict[str, Any] = {
    "adam": torch.optim.Adam,
    "adamw": torch.optim.AdamW,
    "adamax": torch.optim.Adamax,
    "muon": Muon,
}
Row = dict[str, float]


class Objective(nn.Module):
    """The loss as a forward pass, which is all that DistributedDataParallel watches."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, progress: Progress) -> dict[str, Loss]:
        return self.model.losses(batch, progress)


class Optimiser:
    """A model, its optimiser, and one step of both."""

    def __init__(self, model: Model, recipe: Recipe, team: Team) -> None:
        self.model, self.recipe, self.team = model.to(team.device), recipe, team
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        fused = {} if recipe.optimizer == "adamax" else {"fused": True}
        self.optimizer = OPTIMIZERS[recipe.optimizer](
            self.parameters, recipe.rate, weight_decay=recipe.weight_decay, **fused
        )
        self._objective = team.replicate(Objective(model))

    def update(self, batch: Batch, progress: Progress, rate: float, share: float = 1.0) -> dict[str, Loss]:
        """Learn from this process's `share` of a batch. Returns the loss terms."""
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        with autocast(self.team.device, self.recipe.precision):
            terms = self._objective(batch, progress)
        # The processes' gradients are averaged, and their shares may differ.
        scale = share * self.team.size
        torch.stack([value * (weight * scale) for value, weight in terms.values()]).sum().backward()
        if self.recipe.clip:
            nn.utils.clip_grad_norm_(
                self.parameters, self.recipe.clip, foreach=self.team.device.type != "mps"
            )
        self.optimizer.step()
        self.optimizer.zero_grad()
        return terms

    def state(self) -> dict[str, Tensor]:
        """The optimiser's moments, flat, for safetensors."""
        state = self.optimizer.state_dict()["state"]
        return {f"{index}/{key}": value for index, moments in state.items() for key, value in moments.items()}

    def restore(self, flat: dict[str, Tensor]) -> None:
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for name, value in flat.items():
            index, key = name.split("/")
            state[int(index)][key] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": dict(state)})


def fit(
    optimiser: Optimiser, batcher: Batcher, seed: int, start: int = 0, workers: int = 0, quiet: bool = False
) -> Iterator[tuple[Row, bool]]:
    """Train from step `start`. Yields rows of the log, each with whether it ends an epoch.

    At each row, the weights and the optimiser's state are all that is needed to go on.
    """
    recipe, team = optimiser.recipe, optimiser.team
    per_epoch = math.ceil(len(batcher.dataset) / recipe.batch_size)
    total = recipe.epochs * per_epoch
    meter = Meter(team)
    for epoch in range(start // per_epoch, recipe.epochs):
        batches = batcher.shuffled(recipe.batch_size, recipe.questions_per_image, (seed, epoch))
        steps = range(max(start, epoch * per_epoch), (epoch + 1) * per_epoch)
        parts = [_own_part(batches[step % per_epoch], team) for step in steps]
        orders = [Order(rows, (seed, step, team.rank, 1)) for step, (rows, _) in zip(steps, parts)]
        loaded = batcher.load(orders, team.device, workers)
        if team.leads and not quiet:
            loaded = track(loaded, f"Epoch {epoch + 1} of {recipe.epochs}", len(orders))
        optimiser.model.train()
        for batch, step, (_, share) in zip(loaded, steps, parts):
            seed_torch(team.device, seed, step, team.rank, 2)
            rate = recipe.rate_at((step + 0.5) / per_epoch)
            meter.add(optimiser.update(batch, Progress(step, total), rate, share), share)
            if step + 1 == steps.stop or (step + 1) % recipe.log_every == 0:
                row = {"step": step + 1, "epoch": (step + 1) / per_epoch, "rate": rate} | meter.read()
                if not math.isfinite(row["loss"]):
                    raise AirError(
                        f"The loss is {row['loss']} by step {step + 1:,}. Check the features for NaN,"
                        ' or start again with a lower rate, as in `settings={"rate": 1e-4}`.'
                    )
                yield row, step + 1 == steps.stop


class Meter:
    """Means of the loss terms since the last reading. Adding never waits for the device."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._values: list[Tensor] = []
        self._weights: list[list[float]] = []
        self._names: list[str] = []

    def add(self, terms: dict[str, Loss], share: float) -> None:
        self._names = list(terms)
        self._values.append(torch.stack([term.value.detach() for term in terms.values()]) * share)
        self._weights.append([term.weight for term in terms.values()])

    def read(self) -> Row:
        values = np.sum(self._team.gather(torch.stack(self._values).cpu().numpy()), axis=0, dtype=float)
        weights = np.array(self._weights)
        self._values, self._weights = [], []
        row = {"loss": float((values * weights).sum(1).mean())}
        for name, value, weight in zip(self._names, values.mean(0).tolist(), weights.mean(0).tolist()):
            row |= {f"{name}_loss": value, f"{name}_weight": weight}
        return row


def _own_part(rows: np.ndarray, team: Team) -> tuple[np.ndarray, float]:
    """This process's rows and their share. One with none runs a row at no weight, to keep in step."""
    own = np.array_split(rows, team.size)[team.rank]
    return (own if len(own) else rows[:1]), len(own) / len(rows)
