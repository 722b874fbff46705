"""Families of pretrained models, by the transformers class that a model's configuration names."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from air_eval.errors import AirError
from air_eval.registry import Registry
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.blip import Blip
from air_eval.vlm.idefics import Idefics
from air_eval.vlm.llava import Llava, LlavaNext
from air_eval.vlm.qwen import Qwen2, Qwen3, Qwen25

Family = TypeVar("Family", bound=type[Adapter])

FAMILIES: Registry[type[Adapter]] = Registry("family of pretrained models", "air_eval.families")
FAMILIES.add_built_in("BlipForQuestionAnswering", Blip)
FAMILIES.add_built_in("Idefics3ForConditionalGeneration", Idefics)
FAMILIES.add_built_in("SmolVLMForConditionalGeneration", Idefics)
FAMILIES.add_built_in("LlavaForConditionalGeneration", Llava)
FAMILIES.add_built_in("LlavaNextForConditionalGeneration", LlavaNext)
FAMILIES.add_built_in("Qwen2VLForConditionalGeneration", Qwen2)
FAMILIES.add_built_in("Qwen2_5_VLForConditionalGeneration", Qwen25)
FAMILIES.add_built_in("Qwen3VLForConditionalGeneration", Qwen3)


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
        FAMILIES[architecture] = family
        return family

    return register


def find_family(model: str, architectures: Sequence[str]) -> type[Adapter]:
    """The family of the first of `architectures` that has one. `model` names the model in the error."""
    for architecture in architectures:
        if architecture in FAMILIES:
            return FAMILIES[architecture]
    raise AirError(
        f"{model} is a {architectures[0]}, which is not supported; a model's own code is never run.\n"
        f"Supported are: {', '.join(FAMILIES)}."
    )
