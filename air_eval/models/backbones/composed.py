"""A backbone as encoder × attention × fusion."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import nn

from air_eval.models.batch import Batch, Output
from air_eval.models.layers.attention import AttentionLayer
from air_eval.models.layers.elementwise import Dropout
from air_eval.models.layers.encoders import AttentiveEncoder, RecurrentEncoder
from air_eval.models.layers.fusions import Fusion
from air_eval.models.model import Model, Settings, Shape, Share, Size
from air_eval.models.recipe import Positive

Encoder = RecurrentEncoder | AttentiveEncoder


class BackboneSettings(Settings, frozen=True, kw_only=True):
    word_size: Size
    question_size: Size
    question_dropout: Share
    width: Size
    dropout: Share
    heads: Size = 8
    """Of the Trans variants."""
    gain: Positive = 1.0
    """Scales the linear layers' first weights. Products of small factors are slow to start learning."""


S = TypeVar("S", bound=BackboneSettings)


@dataclass(frozen=True)
class Parts(Generic[S]):
    """How a family builds each of its parts. A variant swaps one of them."""

    encoder: Callable[[S, Shape], Encoder]
    attention: Callable[[S, Shape, int], AttentionLayer]
    """Also given the size of the question."""
    fusion: Callable[[S, AttentionLayer, int], Fusion]
    output_dropout: bool = True

    def build(self, settings: S, shape: Shape) -> "Composed":
        encoder = self.encoder(settings, shape)
        attention = self.attention(settings, shape, encoder.size)
        fusion = self.fusion(settings, attention, encoder.size)
        model = Composed(encoder, attention, fusion, shape.answers, settings.dropout * self.output_dropout)
        for module in model.modules():
            if isinstance(module, nn.Linear):
                module.weight.data *= settings.gain
        return model


class Composed(Model):
    """logits = W fusion(attention(image, q), q)"""

    def __init__(
        self, encoder: Encoder, attention: AttentionLayer, fusion: Fusion, answers: int, dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.encoder, self.attention, self.fusion = encoder, attention, fusion
        self.classify = nn.Sequential(Dropout(dropout), nn.Linear(fusion.size, answers))
        self.frame_kind = attention.frame_kind

    def forward(self, batch: Batch) -> Output:
        question = self.encoder(batch).vector
        context, *seen = self.attention(question, batch)
        return Output(self.classify(self.fusion(context, question)), *seen)


def recurrent_encoder(settings: BackboneSettings, shape: Shape) -> RecurrentEncoder:
    return RecurrentEncoder(
        shape.words, settings.word_size, settings.question_size, settings.question_dropout
    )
