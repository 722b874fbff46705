"""MFB (Yu et al. 2017): factorized bilinear pooling, with attention over the words and over the image."""

from torch import nn

from air_eval.models.backbones.composed import BackboneSettings, Parts
from air_eval.models.layers.attention import AttentionLayer, SoftAttention, scorer
from air_eval.models.layers.encoders import AttentiveEncoder
from air_eval.models.layers.fusions import Factorized
from air_eval.models.model import Shape, Size, Weight
from air_eval.models.recipe import SMALL, Positive, Recipe
from air_eval.models.registry import Preset


class MfbSettings(BackboneSettings, frozen=True, kw_only=True):
    hidden: Size
    rank: Size
    glimpses: Size = 2
    norm: Weight = 1.0
    """The length of a fused vector. At 1 its entries are so small that a short run learns little."""
    softness: Positive = 1e-6
    """ε in the signed root x / √(|x| + ε). Near 0, the root's slope makes the gradients noisy."""


def _encoder(settings: MfbSettings, shape: Shape) -> AttentiveEncoder:
    return AttentiveEncoder(
        shape.words, settings.word_size, settings.question_size, settings.hidden, settings.question_dropout
    )


def _factorized(settings: MfbSettings, x_size: int, y_size: int) -> Factorized:
    return Factorized(
        x_size, y_size, settings.width, settings.rank, settings.dropout, settings.norm, settings.softness
    )


def _attention(settings: MfbSettings, shape: Shape, question_size: int) -> AttentionLayer:
    score = scorer(settings.width, settings.hidden, nn.ReLU(), settings.glimpses)
    fusion = _factorized(settings, shape.channels, question_size)
    return SoftAttention(shape.channels, fusion, score, settings.glimpses)


def _fusion(settings: MfbSettings, attention: AttentionLayer, question_size: int) -> Factorized:
    return _factorized(settings, attention.glimpses * attention.size, question_size)


PARTS = Parts(_encoder, _attention, _fusion, output_dropout=False)
PRESETS = {
    "paper": Preset(
        MfbSettings(
            word_size=300,
            question_size=1024,
            question_dropout=0.3,
            width=1000,
            dropout=0.1,
            hidden=512,
            rank=5,
        ),
        # 100,000 steps, halved every 40,000, in epochs of GQA's balanced training set.
        Recipe(epochs=7, batch_size=64, rate=7e-4, clip=10, schedule="steps", decay=0.5, decay_every=2.7),
    ),
    "small": Preset(
        MfbSettings(
            word_size=16,
            question_size=48,
            question_dropout=0,
            width=32,
            dropout=0,
            hidden=32,
            rank=2,
            gain=2.5,
            softness=0.1,
            norm=4.0,
        ),
        SMALL,
    ),
}
