"""The training of a LoRA on answers and on each step's attention."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from air_eval.errors import AirError, log
from air_eval.formats.files import reading, replacing
from air_eval.models.recipe import half_cosine
from air_eval.tuning.maps import AttentionMaps, differentiable_method
from air_eval.vlm.photos import Photo, checked_batch_size

_WARM_UP = 0.1
_LONGEST_GRADIENT = 1.0


@dataclass(frozen=True)
class Recipe:
    """The options of `tune` that decide its result."""

    weight: float
    method: str
    epochs: int
    batch_size: int
    learning_rate: float
    rank: int
    seed: int

    def __post_init__(self) -> None:
        differentiable_method(self.method)
        checked_batch_size(self.batch_size)
        for name, least in (("epochs", 1), ("rank", 1), ("seed", 0)):
            if not (isinstance(value := getattr(self, name), int) and value >= least):
                raise AirError(f"`{name}=` is a whole number, {least} or more, not {value!r}.")
        if not 0 <= self.weight < math.inf:
            raise AirError(f"`weight=` is a number, 0 or more, not {self.weight!r}.")
        if not 0 < self.learning_rate < math.inf:
            raise AirError(f"`learning_rate=` is a number above 0, not {self.learning_rate!r}.")

    @property
    def settings(self) -> dict[str, str]:
        return {
            name.replace("_", " "): str(float(value) if name in ("weight", "learning_rate") else value)
            for name, value in vars(self).items()
        }

    def batches(self, photos: list[Photo]) -> Iterator[list[str]]:
        """The ids of every step. A photo's questions stay together, so that they share its pass."""
        for epoch in range(self.epochs):
            order = np.random.default_rng([self.seed, epoch]).permutation(len(photos))
            ids = [one for place in order for one in photos[place].question_ids]
            yield from (ids[first : first + self.batch_size] for first in range(0, len(ids), self.batch_size))


class Loop:
    """The model stays in evaluation mode, so that a step draws no random number and resumes exactly."""

    def __init__(self, model: Any, maps: AttentionMaps, air_loss: Any, recipe: Recipe, steps: int) -> None:
        self._maps, self._air_loss, self._recipe, self._steps = maps, air_loss, recipe, steps
        self._weights = {name: one for name, one in model.named_parameters() if one.requires_grad}
        self._optimiser = torch.optim.AdamW(self._weights.values(), recipe.learning_rate, weight_decay=0)
        device = next(iter(self._weights.values())).device
        # In float16, small gradients would vanish.
        self._scaler = torch.amp.GradScaler(device.type, 2.0**10, enabled=model.dtype == torch.float16)
        self.history: list[dict[str, float]] = []

    @torch.enable_grad()
    def step(self, photos: list[Photo]) -> None:
        done = len(self.history)
        decay = half_cosine(done / self._steps)
        rate = self._recipe.learning_rate * decay * min(1, (done + 1) / (_WARM_UP * self._steps))
        weight, size = self._recipe.weight * decay, sum(len(photo.questions) for photo in photos)
        answers, scores = map(torch.cat, zip(*(self._go_back(photo, weight, size) for photo in photos)))
        if any(one.grad is not None for one in self._weights.values()):
            self._descend(rate)
        self.history.append(
            {"step": done + 1, "learning_rate": rate, "weight": weight}
            | {"answer_loss": answers.nanmean().item(), "own_step": scores.nanmean().item()}
        )

    def _go_back(self, photo: Photo, weight: float, size: int) -> tuple[torch.Tensor, torch.Tensor]:
        """One photo at a time, so that memory does not grow with the batch."""
        batch = self._maps(photo.question_ids)
        with torch.set_grad_enabled(weight > 0):
            scores = self._air_loss.scores(photo.question_ids, batch.steps, frames="steps").flatten()
        mean = scores.nansum() / scores.isfinite().sum().clamp(min=1)
        loss = (batch.answer_losses.nansum() - weight * mean * len(photo.questions)) / size
        if loss.requires_grad:
            self._scaler.scale(loss).backward()
        return batch.answer_losses.detach(), scores.detach()

    def _descend(self, rate: float) -> None:
        self._optimiser.param_groups[0]["lr"] = rate
        self._scaler.unscale_(self._optimiser)
        length = torch.nn.utils.clip_grad_norm_(self._weights.values(), _LONGEST_GRADIENT)
        # The scaler skips a step that overflows, and then scales less.
        if not length.isfinite():
            fault = f"The gradient of update {len(self.history) + 1} is not finite"
            if self._scaler.get_scale() <= 1:
                raise AirError(f'{fault}. Try a lower `learning_rate=`, or `precision="float32"`.')
            log.warning(f"{fault} in float16, so that update is skipped.")
        self._scaler.step(self._optimiser)
        self._scaler.update()
        self._optimiser.zero_grad()

    def save(self, file: Path) -> None:
        state = {
            "weights": {name: one.detach() for name, one in self._weights.items()},
            "optimiser": self._optimiser.state_dict(),
            "scaler": self._scaler.state_dict(),
            "history": self.history,
        }
        with replacing(file) as staged:
            torch.save(state, staged)

    def restore(self, file: Path) -> None:
        with reading(file, "the state of an unfinished run"):
            state = torch.load(file, map_location="cpu", weights_only=True)
        for name, one in self._weights.items():
            one.data.copy_(state["weights"][name])
        self._optimiser.load_state_dict(state["optimiser"])
        self._scaler.load_state_dict(state["scaler"])
        self.history = state["history"]
