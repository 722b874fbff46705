"""A network with a supervision around it, and what the supervisions share."""

from typing import Annotated

import msgspec
from torch import Tensor

from air_eval.models.batch import Batch, Output
from air_eval.models.layers.pooling import normalised
from air_eval.models.model import Model, Progress, Settings, Weight
from air_eval.models.recipe import half_cosine


class Supervised(Model):
    """Answers as `network` does. Subclasses add terms to its loss."""

    def __init__(self, network: Model) -> None:
        super().__init__()
        self.network = network
        self.frame_kind = network.frame_kind

    def forward(self, batch: Batch) -> Output:
        return self.network(batch)


class ThetaSettings(Settings, frozen=True, kw_only=True):
    theta: Weight = 1.0
    """The attention loss's weight at the start."""
    theta_steps: Annotated[int, msgspec.Meta(ge=1)] | None = 300_000
    """When it reaches 0. None: at the end of the run."""


def theta_at(settings: ThetaSettings, progress: Progress) -> float:
    return settings.theta * half_cosine(progress.step / (settings.theta_steps or progress.total))


def divergence(target: Tensor, attention: Tensor) -> Tensor:
    """KL(target ‖ attention) over the last axis; 0 for a target of zeros."""
    return (target * (target.clamp_min(1e-20).log() - attention.clamp_min(1e-20).log())).sum(-1)


def whole_divergence(output: Output, batch: Batch) -> Tensor:
    """The whole map's divergence from the mean of the steps' targets."""
    assert batch.targets is not None and output.attention is not None
    return divergence(normalised(batch.targets.sum(1)), output.attention).mean()
