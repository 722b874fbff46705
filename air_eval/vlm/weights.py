"""What a model's weights are and where they lie, also if they are quantised, offloaded or adapted."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from copy import copy
from itertools import chain
from typing import Any

import torch
import xxhash
from torch import Tensor

from air_eval.reporting.escape import without_folders

ADAPTER_NAME = "air_adapter_name"
"""The attribute in which a model keeps where its PEFT adapter came from."""
_CHUNK = 2**20
"""How many of a tensor's values are copied at a time for a digest."""


def input_device(model: Any) -> torch.device:
    """The first accelerator that holds a part of the model, or else the CPU."""
    devices = (weight.device for weight in model.parameters())
    return next((one for one in devices if one.type not in ("cpu", "meta")), torch.device("cpu"))


def keep_differentiable(model: Any) -> None:
    """On some CPUs, bitsandbytes would repack 4-bit layers into a form that has no backward pass."""
    for layer in model.modules():
        if hasattr(layer, "support_avx512bf16_for_cpu"):
            layer.support_avx512bf16_for_cpu = False


def describe_weights(model: Any) -> dict[str, str]:
    """`weights` is a digest of all that a checkpoint of the model would hold."""
    quantisation = describe_quantisation(getattr(model.config, "quantization_config", None))
    described = {
        "model": without_folders(model.name_or_path) or type(model).__name__,
        "adapter": _describe_adapter(model),
        "weights": weights_digest(model, set(model.modules())),
        "quantisation": quantisation,
    }
    return {name: value for name, value in described.items() if value}


def weights_digest(model: Any, modules: Collection[Any], unsaved: bool = False) -> str:
    """Of what these of its modules hold. `unsaved` adds the buffers that a checkpoint leaves out."""
    return tensor_digest(chain(_other_state(model, modules, unsaved), _parameters(model, modules)))


def describe_quantisation(config: Any) -> str:
    """Of a model's `quantization_config`, as an object or as its config.json has it."""
    if config is None:
        return ""
    fields = config if isinstance(config, dict) else config.to_dict()
    if fields.get("load_in_4bit"):
        return f"bitsandbytes 4bit {fields.get('bnb_4bit_quant_type', 'fp4')}"
    if fields.get("load_in_8bit"):
        return "bitsandbytes 8bit"
    method = fields.get("quant_method")
    return str(getattr(method, "value", method))


def is_8bit(model: Any) -> bool:
    return describe_quantisation(getattr(model.config, "quantization_config", None)) == "bitsandbytes 8bit"


def tensor_digest(tensors: Iterable[Tensor]) -> str:
    """Of every value, in order. Half precision counts as the float32 that it would be loaded as."""
    digest = xxhash.xxh3_128()  # SHA-256 would take longer than loading them.
    for tensor in tensors:
        values = tensor.data if type(tensor.data) is Tensor else tensor.dequantize()
        digest.update(str(tuple(values.shape)).encode())
        for chunk in values.flatten().split(_CHUNK) if values.numel() else ():
            chunk = chunk.cpu().float() if chunk.dtype in (torch.bfloat16, torch.float16) else chunk.cpu()
            digest.update(chunk.contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:12]


def _parameters(model: Any, modules: Collection[Any]) -> Iterator[Tensor]:
    is_offloaded = any(weight.is_meta for weight in model.parameters())
    for name, weight in model.named_parameters():
        if (module := _owner(model, name)) not in modules:
            continue
        if is_offloaded and name in model.all_tied_weights_keys:
            continue  # Offloading unties them, and they would count twice.
        if not weight.is_meta:
            yield weight
            continue
        from accelerate.utils import align_module_device

        with align_module_device(module):
            yield getattr(module, name.rpartition(".")[2])


def _owner(model: Any, name: str) -> Any:
    return model.get_submodule(name.rpartition(".")[0])


def _other_state(model: Any, modules: Collection[Any], with_unsaved: bool) -> Iterator[Tensor]:
    """Saved buffers, in which GPTQ and AWQ keep their weights, and the scales of bitsandbytes."""
    # Not by `state_dict`, in which bitsandbytes repacks a CPU's 4-bit layers and alters their scales.
    unsaved = {} if with_unsaved else dict(model.named_non_persistent_buffers(remove_duplicate=False))
    state = [
        values
        for name, values in model.named_buffers()
        if name not in unsaved and _owner(model, name) in modules
    ]
    for module in filter(modules.__contains__, model.modules()):
        weight = dict(module.named_parameters(recurse=False)).get("weight")
        if (scales := getattr(weight, "quant_state", None)) is not None:
            state += [scales.absmax, scales.offset, scales.state2 and scales.state2.absmax]
        elif weight is not None and hasattr(weight, "SCB"):  # 8-bit scales move on the first pass.
            state.append(module.state.SCB if weight.SCB is None else weight.SCB)
    return (values for values in state if isinstance(values, Tensor) and not values.is_meta)


def _describe_adapter(model: Any) -> str:
    """Its name, and a digest of what no weight shows: which adapters are on, and how strongly."""
    if not (getattr(model, "peft_config", None) and (states := adapter_states(model.modules()))):
        return ""  # Also if it was merged and unloaded.
    name = without_folders(getattr(model, ADAPTER_NAME, "")) or "+".join(states[0][0])
    return f"{name} {hashlib.sha256(repr(states).encode()).hexdigest()[:6]}"


def adapter_states(modules: Iterable[Any]) -> list[tuple[list[str], bool, Any]]:
    """For each PEFT layer among them."""
    layers = [
        one for one in modules if hasattr(type(one), "adapter_layer_names") and "base_layer" in one._modules
    ]
    return [
        (list(one.active_adapters), one.disable_adapters, copy(getattr(one, "scaling", None)))
        for one in layers
    ]
