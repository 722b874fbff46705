"""UpDown (Anderson et al. 2018), in the form that the AiR authors used."""

from typing import Literal

from air_eval.models.backbones.composed import BackboneSettings, Parts, recurrent_encoder
from air_eval.models.layers.attention import AttentionLayer, BilinearAttention, SoftAttention, scorer
from air_eval.models.layers.elementwise import Tanh
from air_eval.models.layers.fusions import LowRank
from air_eval.models.model import Shape
from air_eval.models.recipe import SMALL, Recipe
from air_eval.models.registry import Preset

Scorer = Literal["deep", "bilinear"]


class UpDownSettings(BackboneSettings, frozen=True, kw_only=True):
    scorer: Scorer = "deep"


def updown_attention(
    channels: int, query_size: int, width: int, dropout: float, kind: Scorer
) -> SoftAttention | BilinearAttention:
    """w·tanh(P(tanh(Vv) * tanh(Hq))) as the authors released it, or w·(Vv * Hq) as their Eq. 4 prints it."""
    if kind == "bilinear":
        return BilinearAttention(channels, query_size, width, dropout)
    fusion = LowRank(channels, query_size, width, dropout, y_dropout=0)
    return SoftAttention(channels, fusion, scorer(width, width, Tanh()))


def _attention(settings: UpDownSettings, shape: Shape, question_size: int) -> AttentionLayer:
    return updown_attention(shape.channels, question_size, settings.width, settings.dropout, settings.scorer)


def _fusion(settings: UpDownSettings, attention: AttentionLayer, question_size: int) -> LowRank:
    return LowRank(attention.glimpses * attention.size, question_size, settings.width, settings.dropout)


PARTS = Parts(recurrent_encoder, _attention, _fusion)
PRESETS = {
    "paper": Preset(
        UpDownSettings(word_size=300, question_size=512, question_dropout=0.25, width=1024, dropout=0.3),
        Recipe(epochs=60, batch_size=150, rate=4e-4, weight_decay=1e-8, clip=0.1, decay=0.25, decay_every=10),
    ),
    "small": Preset(
        UpDownSettings(word_size=32, question_size=64, question_dropout=0, width=64, dropout=0, gain=3.5),
        SMALL,
    ),
}
