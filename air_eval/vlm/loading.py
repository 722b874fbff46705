"""Finding the adapter for a hub name, a folder, or a model in memory."""

import os
from pkgutil import resolve_name
from typing import Any

import torch

from air_eval.errors import AirError
from air_eval.formats.files import PathLike
from air_eval.runtime.devices import computing, pick_device
from air_eval.runtime.hub import load_weights, loading
from air_eval.vlm.adapter import LESS_MEMORY, Adapter
from air_eval.vlm.families import find_family

PRECISIONS = {"float32": torch.float32, "mixed": torch.float32, "bfloat16": torch.bfloat16}


@computing(f"Try {LESS_MEMORY}.")
def load_pretrained(
    name: PathLike,
    *,
    device: str = "auto",
    precision: str = "float32",
    resolution: int | None = None,
    instruction: str | None = None,
) -> Adapter:
    """Load a model by its Hugging Face name, or from a folder. No code of its own is ever run.

    Args:
        precision: `float32`, `bfloat16`, or `mixed`, in which only the vision tower runs in bfloat16.
        resolution: The longest side that SmolVLM tiles, or the side of the largest square that Qwen-VL
            takes in, in pixels. The default is the model's own.
        instruction: The text after each question. The default asks chat models for a short answer.
    """
    name = os.fspath(name)
    if precision not in PRECISIONS:
        raise AirError(f"There is no precision {precision!r}. Choose from: {', '.join(PRECISIONS)}.")
    target = pick_device(device)
    with loading(name):
        import transformers

        config, _ = transformers.PreTrainedConfig.get_config_dict(name)
        if not config:
            raise FileNotFoundError("it has no config.json")
        architecture = (config.get("architectures") or ["model of no stated architecture"])[0]
        family = find_family(name, [architecture], config.get("vision_config", {}).get("model_type"))
        if not hasattr(transformers, architecture):
            raise AirError(
                f"{name}: transformers has no class {architecture}. Upgrade it, or load the model in Python "
                "and wrap it with air_eval.adapt."
            )
        processor = images_only(family.processor_class).from_pretrained(
            name,
            backend="pil",  # the same pixels with torchvision as without
            trust_remote_code=False,
        )
        model = load_weights(
            getattr(transformers, architecture),
            name,
            PRECISIONS[precision],
            attn_implementation=family.attention_implementation,  # a config could name a hub kernel
        )
    return family(
        model.to(target),
        processor,
        resolution=resolution,
        instruction=instruction,
        bfloat16_vision=precision == "mixed",
    )


def adapt(
    model: Any, processor: Any, *, resolution: int | None = None, instruction: str | None = None
) -> Adapter:
    """Wrap a transformers model that is already in memory. It is put in evaluation mode."""
    tower = getattr(getattr(getattr(model, "config", None), "vision_config", None), "model_type", None)
    family = find_family("The model", [base.__name__ for base in type(model).__mro__], tower)
    return family(model, processor, resolution=resolution, instruction=instruction)


def as_adapter(model: Adapter | PathLike, **options: Any) -> Adapter:
    """Load `model` with these options of `load_pretrained`, unless it is loaded already."""
    options = {name: value for name, value in options.items() if value is not None}
    if not isinstance(model, Adapter):
        return load_pretrained(model, **options)
    if options:
        raise AirError(f"The model is loaded already. Give {', '.join(options)} when loading it.")
    return model


def images_only(processor_class: str) -> Any:
    """A processor class without its video half, which cannot be loaded without torchvision."""
    base = resolve_name(processor_class if ":" in processor_class else f"transformers:{processor_class}")
    parts = [part for part in base.get_attributes() if part != "video_processor"]
    return type(base.__name__, (base,), {"get_attributes": classmethod(lambda _: parts)})
