"""Models that are quantised already, and quantising on loading."""

from importlib.util import find_spec
from typing import Any

import torch

from air_eval.errors import AirError
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.decoder import Decoder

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
