"""Families of pretrained models, by the transformers class that a model's configuration names."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from air_eval.errors import AirError
from air_eval.registry import Registry
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.blip import Blip
from air_eval.vlm.gemma import Gemma3, PaliGemma
from air_eval.vlm.idefics import Idefics
from air_eval.vlm.internvl import InternVL
from air_eval.vlm.llava import Llava, LlavaNext, LlavaOnevision
from air_eval.vlm.mllama import Mllama
from air_eval.vlm.pixtral import Pixtral
from air_eval.vlm.qwen import Qwen2, Qwen3, Qwen25
from air_eval.vlm.tower import TowerAdapter

Family = TypeVar("Family", bound=type[Adapter])

FAMILIES: Registry[type[Adapter]] = Registry("family of pretrained models", "air_eval.families")
FAMILIES.add_built_in("BlipForQuestionAnswering", Blip)
FAMILIES.add_built_in("Gemma3ForConditionalGeneration", Gemma3)
FAMILIES.add_built_in("Idefics3ForConditionalGeneration", Idefics)
FAMILIES.add_built_in("SmolVLMForConditionalGeneration", Idefics)
FAMILIES.add_built_in("InternVLForConditionalGeneration", InternVL)
FAMILIES.add_built_in("LlavaForConditionalGeneration", Llava)
FAMILIES.add_built_in("LlavaNextForConditionalGeneration", LlavaNext)
FAMILIES.add_built_in("LlavaOnevisionForConditionalGeneration", LlavaOnevision)
FAMILIES.add_built_in("Mistral3ForConditionalGeneration", Pixtral)
FAMILIES.add_built_in("MllamaForConditionalGeneration", Mllama)
FAMILIES.add_built_in("PaliGemmaForConditionalGeneration", PaliGemma)
FAMILIES.add_built_in("Qwen2VLForConditionalGeneration", Qwen2)
FAMILIES.add_built_in("Qwen2_5_VLForConditionalGeneration", Qwen25)
FAMILIES.add_built_in("Qwen3VLForConditionalGeneration", Qwen3)
FAMILIES.add_built_in("Qwen3VLMoeForConditionalGeneration", Qwen3)
FAMILIES.add_built_in("Qwen3_5ForConditionalGeneration", Qwen3)
FAMILIES.add_built_in("Qwen3_5MoeForConditionalGeneration", Qwen3)

_CONVERTED = {
    "InternVLChatModel": "OpenGVLab/InternVL3-8B-hf",
    "LlavaLlamaForCausalLM": "llava-hf/llava-1.5-7b-hf",
    "LlavaMistralForCausalLM": "llava-hf/llava-v1.6-mistral-7b-hf",
    "LlavaQwenForCausalLM": "llava-hf/llava-onevision-qwen2-7b-ov-hf",
}
"""Classes that exist only in their authors' code, each with one of its models in transformers' form."""
_INSTEAD = {"encode": "encode_all", "read": "read_all", "_batches": "_rows_at_once"}
_INSTEAD_WITH_A_TOWER = {
    **dict.fromkeys(("process", "_encode", "_features"), "prepare or _tower"),
    "_ask": "_ask_together",
    "_next_position": "_position_offsets",
}


def register_family(architecture: str) -> Callable[[Family], Family]:
    """Let the decorated subclass of `Decoder` or `Adapter` run the models of one transformers class.

    `architecture` is that class's name, as a model's `config.json` has it under `architectures`.
    """
    if not isinstance(architecture, str):
        raise AirError('Name the model\'s class, as in @register_family("MyForConditionalGeneration").')

    def register(family: Family) -> Family:
        if not (isinstance(family, type) and issubclass(family, Adapter)):
            raise AirError(f"The family of {architecture} must be a subclass of Decoder or Adapter.")
        if lacking := sorted(family.__abstractmethods__):
            raise AirError(f"{family.__name__} lacks {', '.join(lacking)}, which every family must define.")
        _refuse_uncalled(family)
        FAMILIES[architecture] = family
        return family

    return register


def _refuse_uncalled(family: type[Adapter]) -> None:
    """Runs over a study pass these methods by, so a family's own would silently have no effect."""
    instead = _INSTEAD | (_INSTEAD_WITH_A_TOWER if issubclass(family, TowerAdapter) else {})
    for name in instead:
        if not getattr(getattr(family, name, None), "__module__", "air_eval.").startswith("air_eval."):
            raise AirError(f"{family.__name__}.{name} would not be called. Define {instead[name]} instead.")


def find_family(model: str, architectures: Sequence[str], tower: str | None = None) -> type[Adapter]:
    """The family of the first of `architectures` that has one. `model` names the model in the error.

    `tower` is the `model_type` of the vision tower, by which alone Pixtral differs from LLaVA.
    """
    for architecture in architectures:
        if architecture in FAMILIES:
            family = FAMILIES[architecture]
            return Pixtral if family is Llava and tower == "pixtral" else family
    if converted := _CONVERTED.get(architectures[0]):
        if re.fullmatch(r"OpenGVLab/InternVL3-\d+B", model):
            converted = f"{model}-hf"
        raise AirError(
            f"{model} is a {architectures[0]}, which needs its authors' code, and that is never run.\n"
            f"Use its -hf form, such as {converted}."
        )
    raise AirError(
        f"{model} is a {architectures[0]}, which is not supported; a model's own code is never run.\n"
        f"Supported are: {', '.join(FAMILIES)}."
    )
