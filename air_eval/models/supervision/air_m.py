"""AiR-M (Chen et al. 2020): L = L_answer + θ Σ_t L_attention + φ Σ_t L_operation."""

from typing import Literal

from torch import Tensor
from torch.nn import functional

from air_eval.models.backbones.updown import Scorer, updown_attention
from air_eval.models.batch import Batch
from air_eval.models.layers.pooling import first
from air_eval.models.layers.reasoning import Planner, StepAttention
from air_eval.models.model import Loss, Model, Progress, Shape, Size, Weight, answer_loss
from air_eval.models.supervision.base import Supervised, ThetaSettings, divergence, theta_at, whole_divergence


class AirMSettings(ThetaSettings, frozen=True, kw_only=True):
    phi: Weight = 0.5
    step_size: Size = 256
    step_width: Size = 1024
    """The width of the steps' attention."""
    scorer: Scorer = "bilinear"
    equations: Literal["paper", "released"] = "paper"


def step_attention(
    settings: AirMSettings, shape: Shape, question_size: int, dropout: float, single: bool = False
) -> StepAttention:
    size, released = settings.step_size, settings.equations == "released"
    planner = Planner(question_size, size, shape.steps, stops=settings.phi > 0, released=released)
    attention = updown_attention(shape.channels, size, settings.step_width, dropout, settings.scorer)
    return StepAttention(planner, attention, single)


class AirM(Supervised):
    """Supervises a network that predicts operations: each step's map, or the whole if it has but one."""

    needs_programs = True

    def __init__(self, network: Model, settings: AirMSettings) -> None:
        super().__init__(network)
        self.settings = settings

    def losses(self, batch: Batch, progress: Progress) -> dict[str, Loss]:
        output = self(batch)
        assert batch.targets is not None
        # The released code takes means over four slots where Eq. 1 sums.
        scale = 0.25 if self.settings.equations == "released" else 1.0
        if output.frames is None:
            attention = whole_divergence(output, batch)
        else:
            slots = min(batch.targets.shape[1], output.frames.shape[1])
            attention = scale * divergence(batch.targets[:, :slots], output.frames[:, :slots]).sum(1).mean()
        return {
            "answer": answer_loss(output, batch),
            "attention": Loss(attention, theta_at(self.settings, progress)),
            "operation": Loss(scale * operation_loss(output.operations, batch), self.settings.phi),
        }


def operation_loss(logits: Tensor, batch: Batch) -> Tensor:
    """Cross-entropy summed over a program's steps and the stop after them."""
    assert batch.operations is not None and batch.steps is not None
    slots = logits.shape[1]
    wanted = functional.pad(batch.operations, (0, slots))[:, :slots]
    counted = first(batch.steps + (batch.steps > 0), slots).to(logits.device)
    return (functional.cross_entropy(logits.float().mT, wanted, reduction="none") * counted).sum(1).mean()
