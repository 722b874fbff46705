"""The bundled models of the AiR supplement: every backbone with its attentions and supervisions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from air_eval.models.backbones import ban, mfb, mutan, updown
from air_eval.models.backbones.composed import BackboneSettings, Parts
from air_eval.models.backbones.question_only import QuestionOnly
from air_eval.models.layers.attention import AttentionLayer, MultiHeadAttention
from air_eval.models.model import Model, Settings, Shape
from air_eval.models.registry import FeatureKind, Preset, bundle_model
from air_eval.models.supervision.air_m import AirM, AirMSettings, step_attention
from air_eval.models.supervision.asm import Asm
from air_eval.models.supervision.base import ThetaSettings
from air_eval.models.supervision.han import Han, HanSettings, HumanAttention
from air_eval.models.supervision.paan import Paan, PaanSettings

FAMILIES = {"UpDown": updown, "MUTAN": mutan, "MFB": mfb}
INPUTS: dict[str, tuple[FeatureKind, str]] = {"o": ("object", "proposals"), "s": ("grid", "a grid")}
SMALL_SUPERVISION = {"theta_steps": None, "step_size": 64, "step_width": 64}


def _with(presets: Mapping[str, Preset], supervision: Settings) -> dict[str, Preset]:
    """The presets with a supervision's settings beside the backbone's, in one flat struct."""
    combined = {}
    for name, (backbone, recipe) in presets.items():
        values = msgspec.structs.asdict(backbone) | msgspec.structs.asdict(supervision)
        if name == "small":
            values |= {key: value for key, value in SMALL_SUPERVISION.items() if key in values}
        types = {f.name: f.type for part in (backbone, supervision) for f in msgspec.structs.fields(part)}
        struct = msgspec.defstruct("Supervised", list(types.items()), bases=(Settings,), frozen=True)
        combined[name] = Preset(struct(**values), recipe)  # type: ignore[arg-type]
    return combined


def _multi_head(settings: BackboneSettings, shape: Shape, question_size: int) -> AttentionLayer:
    size = max(settings.width, 8 * settings.heads)
    return MultiHeadAttention(shape.channels, question_size, size, settings.heads, settings.dropout)


def _air_m(parts: Parts, settings: Any, shape: Shape, single: bool = False) -> Model:
    attention = partial(step_attention, dropout=settings.dropout, single=single)
    return AirM(replace(parts, attention=attention).build(settings, shape), settings)


def _ban_air_m(settings: Any, shape: Shape) -> Model:
    steps = step_attention(settings, shape, settings.width, settings.dropout)
    return AirM(ban.ReasoningBan(settings, shape, steps), settings)


def _paan(settings: Any, shape: Shape) -> Model:
    return Paan(updown.PARTS.build(settings, shape), settings)


def _han(settings: Any, shape: Shape) -> Model:
    return Han(
        updown.PARTS.build(settings, shape), HumanAttention(settings, shape, settings.human_maps), settings
    )


def _asm(settings: Any, shape: Shape) -> Model:
    return Asm(updown.PARTS.build(settings, shape), settings)


def _on_updown(name: str, build: Callable[[Any, Shape], Model], supervision: Settings, summary: str) -> None:
    presets = _with(updown.PRESETS, supervision)
    bundle_model(f"updown-{name}", build, presets, "any", f"UpDown with {summary}", unused=("heads",))


def _register() -> None:
    for label, family in FAMILIES.items():
        variants = {
            "soft": ("its own", family.PARTS, ("heads",)),
            "trans": ("multi-head", replace(family.PARTS, attention=_multi_head), ("scorer", "glimpses")),
        }
        for letter, (features, regions) in INPUTS.items():
            for variant, (attention, parts, unused) in variants.items():
                name = f"{label.lower()}-{letter}-{variant}"
                summary = f"{label}, {attention} attention over {regions}"
                bundle_model(name, parts.build, family.PRESETS, features, summary, unused)
    bundle_model("ban", ban.Ban, ban.PRESETS, "object", "BAN with its counter")
    bundle_model(
        "question-only", QuestionOnly, updown.PRESETS, "any", "Sees no image", ("heads", "scorer", "gain")
    )

    air_m = partial(_air_m, updown.PARTS)
    _on_updown("air-m", air_m, AirMSettings(), "AiR-M")
    _on_updown("air-m-single", partial(air_m, single=True), AirMSettings(), "operations and a single map")
    _on_updown("air-m-no-attention-loss", air_m, AirMSettings(theta=0), "AiR-M, θ = 0")
    _on_updown("air-m-no-operation-loss", air_m, AirMSettings(phi=0), "AiR-M, φ = 0")
    _on_updown("paan", _paan, PaanSettings(), "adversarial Grad-CAM supervision")
    _on_updown("han", _han, HanSettings(), "supervision learned from human maps")
    _on_updown("asm", _asm, ThetaSettings(), "supervision by all steps' regions at once")
    presets = _with(mutan.PRESETS, AirMSettings())
    build = partial(_air_m, mutan.PARTS)
    bundle_model("mutan-air-m", build, presets, "any", "MUTAN with AiR-M", unused=("heads", "glimpses"))
    bundle_model("ban-air-m", _ban_air_m, _with(ban.PRESETS, AirMSettings()), "object", "BAN with AiR-M")


_register()
