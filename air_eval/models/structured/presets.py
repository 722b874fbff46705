"""The paper's nine models, and their settings for each dataset."""

from functools import partial

from msgspec.structs import replace

from air_eval.models.recipe import SMALL, Recipe
from air_eval.models.registry import Preset, bundle_model
from air_eval.models.structured.crf import BeliefPropagation, MeanField
from air_eval.models.structured.network import Design, StructuredModel, StructuredSettings

DESIGNS = {
    "sm": (Design(softmax=True), "Softmax attention"),
    "sig": (Design(), "Normalised sigmoid attention"),
    "mf": (Design(MeanField), "A grid CRF, by mean field"),
    "lbp": (Design(BeliefPropagation), "A grid CRF, by loopy belief propagation"),
    "sig-g2": (Design(glimpses=2), "Two sigmoid glimpses"),
    "mf-g2": (Design(MeanField, glimpses=2), "Two mean-field glimpses"),
    "lbp-g2": (Design(BeliefPropagation, glimpses=2), "Two belief-propagation glimpses"),
    "mf-sig": (Design(MeanField, with_unary=True), "A mean-field glimpse beside its unary"),
    "lbp-sig": (Design(BeliefPropagation, with_unary=True), "A belief-propagation glimpse beside its unary"),
}

_VQA = StructuredSettings(
    word_size=620, question_size=2400, question_dropout=0.25, width=1200, dropout=0.5, uniform=0.05
)
_ADAM = Recipe(
    epochs=40, batch_size=300, rate=4e-4, schedule="steps", decay=0.25, decay_every=13, max_answers=2000
)
_SMALL = StructuredSettings(
    word_size=32, question_size=64, question_dropout=0, width=64, dropout=0, gain=4, prior=-3.0, memory=1.0
)
_SHAPES = replace(
    _SMALL, question_size=128, question_dropout=0.2, width=128, dropout=0.1, lenet="strided", lenet_filters=16
)
_MUON = Recipe(
    epochs=36,
    batch_size=512,
    rate=0.03,
    optimizer="muon",
    weight_decay=0.3,
    clip=1.0,
    schedule="cosine",
    warmup=1,
    questions_per_image=8,
    keep="last",
)

PRESETS = {
    "paper": Preset(_VQA, _ADAM),
    "small": Preset(_SMALL, replace(SMALL, optimizer="muon", batch_size=256, rate=0.02, weight_decay=0.1)),
    "clevr": Preset(replace(_VQA, question_size=2048, question_dropout=0.2, dropout=0.2), _ADAM),
    "shapes": Preset(_SHAPES, _MUON),
    "shapes-better": Preset(
        replace(
            _SHAPES, lenet_filters=32, lenet_size=96, width=192, question_dropout=0, dropout=0, count=True
        ),
        replace(_MUON, epochs=30, rate=0.02, weight_decay=0.1),
    ),
}

for _name, (_design, _summary) in DESIGNS.items():
    _build, _unused = partial(StructuredModel, _design), () if _design.inference else ("iterations",)
    bundle_model(_name, _build, PRESETS, features="grid", summary=_summary, unused=_unused)
