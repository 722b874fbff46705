"""How a model is optimised."""

import math
from typing import Annotated, Literal

import msgspec

from air_eval.models.model import Size, Weight

Positive = Annotated[float, msgspec.Meta(gt=0)]


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Lengths of time are in epochs, but for `log_every`."""

    epochs: Annotated[int, msgspec.Meta(ge=0)]
    batch_size: Size
    """Over all processes together."""
    rate: Positive
    optimizer: Literal["adam", "adamw", "adamax", "muon"] = "adam"
    weight_decay: Weight = 0.0
    clip: Positive | None = None
    """The largest norm of the gradient."""
    schedule: Literal["exponential", "steps", "cosine"] = "exponential"
    decay: Positive = 1.0
    decay_every: Positive = 1.0
    decay_after: Weight | None = None
    """`steps`: when the rate first falls, if not at `decay_every`."""
    decays: Size | None = None
    """`steps`: how often it falls at most."""
    warmup: Weight = 0.0
    max_answers: Size = 1500
    questions_per_image: Size = 1
    """Shuffle an image's questions in groups of this many, which then share its projection."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    log_every: Size = 500
    """Steps between rows of the log. The state for resuming is saved with each row."""
    keep: Literal["best", "last"] = "best"
    """Which epoch's weights become the checkpoint, where there is validation data."""

    def rate_at(self, epoch: float) -> float:
        """The learning rate after `epoch` epochs, which may be a fraction."""
        if epoch < self.warmup:
            elapsed = math.floor(epoch) + 1 if self.schedule == "steps" else epoch
            return self.rate * min(elapsed / self.warmup, 1)
        if self.schedule == "cosine":
            return self.rate * half_cosine((epoch - self.warmup) / (self.epochs - self.warmup))
        if self.schedule == "exponential":
            return self.rate * self.decay ** (math.floor(epoch) / self.decay_every)
        first = self.decay_every if self.decay_after is None else self.decay_after
        falls = max(0, math.floor((epoch - first) / self.decay_every) + 1)
        return self.rate * self.decay ** min(falls, self.decays or falls)


def half_cosine(share: float) -> float:
    """Falls from 1 to 0 as `share` goes from 0 to 1, and stays there."""
    return 0.5 * (1 + math.cos(math.pi * min(share, 1)))


SMALL = Recipe(
    epochs=8, batch_size=128, rate=1e-2, schedule="cosine", warmup=0.25, clip=1.0, questions_per_image=4
)
"""The recipe of the small presets."""
