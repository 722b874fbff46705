"""What the trainer asks of a model."""

from typing import Annotated, NamedTuple

import msgspec
from torch import Tensor, nn
from torch.nn import functional

from air_eval.models.batch import Batch, Output

Size = Annotated[int, msgspec.Meta(ge=1)]
Weight = Annotated[float, msgspec.Meta(ge=0)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A model's own choices. Each family subclasses it; checkpoints store the fields."""


class Shape(msgspec.Struct, frozen=True):
    """The sizes that the training data decides."""

    words: int
    answers: int
    channels: int
    steps: int = 4
    """The longest program, which is as far as AiR-M will reason."""


class Progress(NamedTuple):
    """Optimiser steps taken, and in the whole run."""

    step: int
    total: int


class Loss(NamedTuple):
    """One part of the loss, a mean over the batch's questions. It is logged raw, beside its weight."""

    value: Tensor
    weight: float = 1.0


class Model(nn.Module):
    frame_kind = "glimpse"
    frame_labels: tuple[str, ...] = ()
    needs_programs = False
    """Whether training batches must hold `steps`, `operations` and `targets`."""

    def forward(self, batch: Batch) -> Output:
        raise NotImplementedError

    def losses(self, batch: Batch, progress: Progress) -> dict[str, Loss]:
        return {"answer": answer_loss(self(batch), batch)}

    def teacher(self) -> "tuple[Model, int] | None":
        """A frozen part that is fitted to human attention before the rest is trained, and its epochs."""
        return None


def answer_loss(output: Output, batch: Batch) -> Loss:
    """Cross-entropy. A question whose answer is outside the vocabulary adds nothing."""
    assert batch.answers is not None
    logits = output.logits.float()
    if batch.answers.is_floating_point():
        return Loss(functional.cross_entropy(logits, batch.answers))
    return Loss(functional.cross_entropy(logits, batch.answers, ignore_index=-1, reduction="none").mean())
