"""Models that are quantised already, and quantising on loading."""

from importlib.util import find_spec
from typing import Any

import torch

from air_eval.errors import AirError, log
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.weights import describe_quantisation

QUANTISATIONS: dict[str, dict[str, Any]] = {
    "8bit": {"load_in_8bit": True},
    "4bit": {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"},
}


def quantising(name: str, shell: Adapter, kind: str, dtype: torch.dtype) -> Any:
    """The options for bitsandbytes. Of a chat model only the language layers are quantised."""
    from transformers import BitsAndBytesConfig

    if kind not in QUANTISATIONS:
        raise AirError(f"There is no quantisation {kind!r}. Choose from: {', '.join(QUANTISATIONS)}.")
    if getattr(shell.model.config, "quantization_config", None):
        raise AirError(f"{name} is quantised already. Leave out `quantise=`.")
    if not isinstance(shell, Decoder):
        raise AirError(f"{name} is no chat model, and only those are quantised. Leave out `quantise=`.")
    if not find_spec("bitsandbytes"):
        raise AirError("`quantise=` needs bitsandbytes. Run: pip install 'air-eval[quantise]'")
    # bitsandbytes replaces linear layers, and a mixture keeps its experts in stacks of matrices.
    stacks = [one for path, one in shell.model.named_parameters() if "experts" in path and one.ndim == 3]
    if stacks:
        share = sum(one.numel() for one in stacks) / shell.model.num_parameters()
        log.warning(
            f"{name}: `quantise=` leaves its experts as they are, and they are {share:.0%} of its weights. "
            "To save their memory, use a checkpoint that is quantised already."
        )
    language = set(shell.model.get_decoder().modules())
    linear = {path: one for path, one in shell.model.named_modules() if isinstance(one, torch.nn.Linear)}
    others = [path for path, one in linear.items() if one not in language]
    return BitsAndBytesConfig(
        **QUANTISATIONS[kind], bnb_4bit_compute_dtype=dtype, llm_int8_skip_modules=others
    )


def quantised_dtype(name: str, config: Any, device_map: Any, dtype: torch.dtype) -> torch.dtype:
    """The precision that the quantiser makes of `dtype`, if it can run.

    transformers would take the weights of a method that it does not know for plain ones.
    """
    from transformers.quantizers import AutoHfQuantizer

    try:
        quantiser = AutoHfQuantizer.from_config(config)
        quantiser.validate_environment(device_map=device_map, weights_only=True)
    except (ImportError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise AirError(f"{name}: its quantisation cannot run here ({cause})") from error
    return quantiser.update_dtype(dtype)


def cast_unquantised(model: Any, dtype: torch.dtype) -> None:
    """Of a quantised checkpoint, transformers leaves the weights that it renames in their saved precision."""
    if not describe_quantisation(model.config.quantization_config).startswith("bitsandbytes"):
        return  # Other methods keep their scales among the weights.
    for weight in model.parameters():
        if type(weight) is torch.nn.Parameter and weight.is_floating_point():
            weight.data = weight.data.to(dtype)


def warn_of_rounded_biases(name: str, model: Any, config: Any, dtype: torch.dtype) -> None:
    has_biases = any(path.endswith("k_proj.bias") for path, _ in model.get_decoder().named_parameters())
    if has_biases and dtype != torch.float32 and describe_quantisation(config) in ("awq", "gptq"):
        log.warning(
            f"{name}: its quantised layers add the biases of queries and keys in {dtype}, which can blur its "
            'maps. Prefer the plain checkpoint with `quantise="4bit"`.'
        )
