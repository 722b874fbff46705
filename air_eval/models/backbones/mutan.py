"""MUTAN (Ben-younes et al. 2017): Tucker fusion in the attention and in the classifier."""

from torch import nn

from air_eval.models.backbones.composed import BackboneSettings, Parts, recurrent_encoder
from air_eval.models.layers.attention import AttentionLayer, SoftAttention
from air_eval.models.layers.elementwise import Dropout
from air_eval.models.layers.fusions import Tucker
from air_eval.models.model import Shape, Size
from air_eval.models.recipe import SMALL, Recipe
from air_eval.models.registry import Preset


class MutanSettings(BackboneSettings, frozen=True, kw_only=True):
    inner: Size
    rank: Size
    glimpses: Size = 2


def _tucker(settings: MutanSettings, x_size: int, y_size: int, glimpses: int = 1) -> Tucker:
    return Tucker(x_size, y_size, settings.inner, settings.width, settings.rank, settings.dropout, glimpses)


def _attention(settings: MutanSettings, shape: Shape, question_size: int) -> AttentionLayer:
    score = nn.Sequential(Dropout(settings.dropout), nn.Linear(settings.width, settings.glimpses))
    fusion = _tucker(settings, shape.channels, question_size)
    return SoftAttention(shape.channels, fusion, score, settings.glimpses)


def _fusion(settings: MutanSettings, attention: AttentionLayer, question_size: int) -> Tucker:
    return _tucker(settings, attention.size, question_size, attention.glimpses)


PARTS = Parts(recurrent_encoder, _attention, _fusion)
PRESETS = {
    "paper": Preset(
        MutanSettings(
            word_size=620,
            question_size=2400,
            question_dropout=0.25,
            width=510,
            dropout=0.5,
            inner=310,
            rank=5,
        ),
        Recipe(epochs=60, batch_size=150, rate=1e-4),
    ),
    "small": Preset(
        MutanSettings(
            word_size=32,
            question_size=64,
            question_dropout=0,
            width=32,
            dropout=0,
            inner=48,
            rank=2,
            gain=2.5,
        ),
        SMALL,
    ),
}
