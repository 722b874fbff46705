"""Bilinear attention networks (Kim, Jun and Zhang 2018), alone and with AiR-M."""

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from air_eval.models.batch import Batch, Output
from air_eval.models.layers.counter import Counter
from air_eval.models.layers.elementwise import Dropout
from air_eval.models.layers.encoders import Encoding, RecurrentEncoder
from air_eval.models.layers.linear import RegionLinear
from air_eval.models.layers.pooling import masked_softmax
from air_eval.models.layers.reasoning import StepAttention, mean_of_first
from air_eval.models.model import Model, Settings, Shape, Share, Size
from air_eval.models.recipe import SMALL, Recipe
from air_eval.models.registry import Preset


class BanSettings(Settings, frozen=True, kw_only=True):
    word_size: Size
    width: Size
    glimpses: Size
    counted: Size
    """How many boxes the counter looks at."""
    dropout: Share
    strong_dropout: Share
    """On the attention's visual projection and in the classifier."""


def _linear(inputs: int, outputs: int) -> nn.Module:
    return weight_norm(RegionLinear(inputs, outputs), dim=None)  # type: ignore[arg-type]


def _layer(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(Dropout(dropout), _linear(inputs, outputs), nn.ReLU())


class BilinearScores(nn.Module):
    """p_g·(ReLU(U v_i) * ReLU(V w_j)) + b_g for every glimpse g, region i and word j."""

    def __init__(self, channels: int, settings: BanSettings, glimpses: int) -> None:
        super().__init__()
        width = 3 * settings.width
        self.regions = nn.Sequential(Dropout(settings.dropout), _linear(channels, width))
        self.dropout = Dropout(settings.strong_dropout)
        self.words = _layer(settings.width, width, settings.dropout)
        self.glimpses = _linear(width, glimpses)

    def forward(self, question: Encoding, batch: Batch, scales: Tensor | None = None) -> Tensor:
        """(B, G, N, L), -inf at padding. With (B, S, N) `scales`, one glimpse at each scale_si × v_i."""
        words = self.words(question.states)[:, None] * self.glimpses.weight[:, None]  # type: ignore[index]
        projected = self.regions(batch.images)
        if scales is None:
            regions = batch.per_question(self.dropout(projected.relu()))
            scores = (regions @ words.flatten(1, 2).mT).unflatten(2, words.shape[1:3]).transpose(1, 2)
        else:
            # U(αv) + b = α(Uv) + b, so the steps share one projection.
            bias = self.regions.get_parameter("1.bias")
            scaled = torch.addcmul(bias, scales[..., None], batch.per_question(projected - bias)[:, None])
            regions = self.dropout(scaled.relu()).flatten(1, 2)
            scores = (regions @ words[:, 0].mT).unflatten(1, scales.shape[1:])
        present = batch.per_question(batch.present)[:, None, :, None] & question.present[:, None, None]
        return (scores + self.glimpses.bias[:, None, None]).masked_fill(~present, -torch.inf)  # type: ignore[index]


class Glimpse(nn.Module):
    """What one bilinear map and its count add to every word's state."""

    def __init__(self, channels: int, settings: BanSettings) -> None:
        super().__init__()
        width = settings.width
        self.regions = _layer(channels, width, settings.dropout)
        self.words = _layer(width, width, settings.dropout)
        self.update = nn.Sequential(Dropout(settings.dropout), _linear(width, width))
        self.count = _layer(settings.counted + 1, width, 0)

    def forward(self, attention: Tensor, count: Tensor, states: Tensor, batch: Batch) -> Tensor:
        regions = batch.per_question(self.regions(batch.images))
        joint = ((attention.mT @ regions) * self.words(states)).sum(1)
        return self.update(joint) + self.count(count)


class Ban(Model):
    """The maps are the bilinear attention summed over the words."""

    def __init__(self, settings: BanSettings, shape: Shape, maps: int | None = None) -> None:
        super().__init__()
        width = settings.width
        self.encoder = RecurrentEncoder(shape.words, settings.word_size, width)
        self.scores = BilinearScores(shape.channels, settings, maps or settings.glimpses)
        self.glimpses = nn.ModuleList(Glimpse(shape.channels, settings) for _ in range(settings.glimpses))
        self.counter = Counter(settings.counted)
        self.classify = nn.Sequential(
            _layer(width, 2 * width, 0),
            Dropout(settings.strong_dropout),
            _linear(2 * width, shape.answers),
        )

    def forward(self, batch: Batch) -> Output:
        question = self.encoder(batch)
        logits, maps = self._answer(question, self.scores(question, batch), batch)
        return Output(logits, maps.mean(1), maps)

    def _answer(
        self, question: Encoding, scores: Tensor, batch: Batch, counts: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Take the glimpses in turn, each question its first `counts`. Later steps share the last glimpse."""
        flat = scores.flatten(2)
        attention = masked_softmax(flat, flat[:, 0] > -torch.inf).view_as(scores)
        boxes, states = batch.per_question(batch.boxes), question.states
        for step in range(scores.shape[1]):
            count = self.counter(scores[:, step].amax(2), boxes)
            update = self.glimpses[min(step, len(self.glimpses) - 1)](
                attention[:, step], count, states, batch
            )
            if counts is not None:
                update = update * (step < counts).to(update)[:, None]
            states = states + update[:, None]
        return self.classify((states * question.present[..., None]).sum(1)), attention.sum(3)


class ReasoningBan(Ban):
    """One glimpse for each reasoning step, over regions scaled by that step's attention."""

    frame_kind = "step"

    def __init__(self, settings: BanSettings, shape: Shape, steps: StepAttention) -> None:
        super().__init__(settings, shape, maps=1)
        self.steps = steps

    def forward(self, batch: Batch) -> Output:
        question = self.encoder(batch)
        plan = self.steps.planner(question.states.sum(1) / question.present.sum(1, keepdim=True), batch)
        frames = self.steps.step_maps(plan, batch)
        logits, _ = self._answer(question, self.scores(question, batch, frames), batch, plan.counts)
        return Output(logits, mean_of_first(frames, plan.counts)[:, 0], frames, plan.counts, plan.operations)


PRESETS = {
    "paper": Preset(
        BanSettings(word_size=300, width=1024, glimpses=4, counted=36, dropout=0.2, strong_dropout=0.5),
        Recipe(
            epochs=60,
            batch_size=256,
            rate=2e-3,
            weight_decay=1e-6,
            clip=0.25,
            schedule="steps",
            warmup=4,
            decay=0.25,
            decay_after=12,
            decay_every=2,
            decays=4,
        ),
    ),
    "small": Preset(
        BanSettings(word_size=32, width=48, glimpses=2, counted=6, dropout=0, strong_dropout=0), SMALL
    ),
}
