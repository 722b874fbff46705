"""PEFT adapters, such as a LoRA. They stay beside the base's weights, as merging would round them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from air_eval.errors import AirError
from air_eval.runtime.hub import require_complete
from air_eval.vlm.repository import Repository
from air_eval.vlm.weights import ADAPTER_NAME

PEFT_CONFIG = "adapter_config.json"
KINDS = ("LORA", "IA3", "LOHA", "LOKR")
"""Those that lie wholly within the layers. Others act in `PeftModel.forward`, which is not called."""
_REFUSED_OPTIONS = {
    "alora_invocation_tokens": "acts only after certain tokens",
    "layer_replication": "adds layers",
    "megatron_config": "names code to import",
}
_UNREPEATABLE = ("corda", "loftq", "lora_ga")


def find_base(adapter: Repository, config: Mapping[str, Any]) -> Repository:
    _require_supported(adapter.name, config)
    if adapter.has_weights():
        raise AirError(
            f"{adapter.name}: holds both a whole model and an adapter, which may or may not be merged into "
            "it. Give a folder with only one of them."
        )
    if (start := config.get("init_lora_weights")) in _UNREPEATABLE or str(start).startswith("pissa_niter"):
        raise AirError(
            f"{adapter.name}: its start, {start}, changed the base in a way that cannot be repeated. "
            "Merge it into the base that it was trained on, and save the whole model."
        )
    if not (base := config.get("base_model_name_or_path")):
        raise AirError(f"{adapter.name}: names no base. Set base_model_name_or_path in its {PEFT_CONFIG}.")
    return Repository(str(base), config.get("revision"))


def attach(model: Any, adapter: Repository) -> None:
    """Every weight of the adapter must find a place, and every place a weight. `model` may be empty."""
    from peft import PeftConfig, load_peft_weights

    config: Any = PeftConfig.from_pretrained(adapter.name)
    if model.device.type == "meta" and isinstance(getattr(config, "init_lora_weights", None), str):
        config.init_lora_weights = True  # PiSSA and the like begin by changing the base's values.
    weights = {
        key + ".weight" * key.endswith("lora_magnitude_vector"): values  # DoRA saves them without it.
        for key, values in load_peft_weights(adapter.name, device="cpu").items()
    }
    if config.peft_type != "IA3":
        _follow_renaming(config, _new_paths(model, config, weights))
    # Unlike PEFT's own loader, this one follows the layers that transformers has renamed.
    report = model.load_adapter(peft_config=config, adapter_state_dict=weights, ignore_mismatched_sizes=True)
    if homeless := sorted(report.unexpected_keys):
        raise AirError(
            f"{adapter.name}: {len(homeless)} of its weights, such as {homeless[0]}, have no place in "
            f"{model.name_or_path}. Check base_model_name_or_path and target_modules in its {PEFT_CONFIG}."
        )
    advice = f"Check base_model_name_or_path, r and target_modules in its {PEFT_CONFIG}."
    require_complete(adapter.name, report.to_dict(), advice)
    setattr(model.eval().requires_grad_(False), ADAPTER_NAME, adapter.name)


def unwrapped(model: Any) -> Any:
    """The transformers model within a `PeftModel`, with the adapter's layers in it. Others as they are."""
    for config in getattr(model, "peft_config", {}).values():
        _require_supported("The model's adapter", config.to_dict())
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _new_paths(model: Any, config: Any, keys: Iterable[str]) -> dict[str, str]:
    """The path that each adapted layer has today, by the one that it was saved with."""
    from peft.mapping import PEFT_TYPE_TO_PREFIX_MAPPING
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightRenaming, rename_source_key

    renamings = [one for one in get_model_conversion_mapping(model) if isinstance(one, WeightRenaming)]
    marker, state = f".{PEFT_TYPE_TO_PREFIX_MAPPING[config.peft_type]}", model.state_dict()
    paths = {}
    for old in {key.removeprefix("base_model.model.").split(marker)[0] for key in keys if marker in key}:
        new, _ = rename_source_key(f"{old}.weight", renamings, [], model.base_model_prefix, state)
        paths[old] = new.removesuffix(".weight")
    return paths


def _follow_renaming(config: Any, paths: Mapping[str, str]) -> None:
    """transformers renames an old adapter's weights, but not the paths in its configuration."""
    from peft.tuners.tuners_utils import check_target_module_exists
    from peft.utils.other import get_pattern_key

    if all(old == new for old, new in paths.items()):
        return
    for option in ("rank_pattern", "alpha_pattern"):
        pattern = getattr(config, option) or {}
        keys = {re.escape(new): get_pattern_key(list(pattern), old) for old, new in paths.items()}
        renamed = {new: pattern[key] for new, key in keys.items() if key in pattern}
        setattr(config, option, renamed | {key: pattern[key] for key in pattern if key not in keys.values()})
    if all(check_target_module_exists(config, old) for old in paths):
        config.target_modules = set(paths.values())
        config.exclude_modules = config.layers_to_transform = config.layers_pattern = None


def _require_supported(name: str, config: Mapping[str, Any]) -> None:
    if (kind := config.get("peft_type")) not in KINDS:
        kind = getattr(kind, "value", kind)
        raise AirError(f"{name} is of the kind {kind}. Supported are: {', '.join(KINDS)}.")
    for option, why in _REFUSED_OPTIONS.items():
        if config.get(option):
            raise AirError(f"{name} has {option}, which {why}, and is not supported.")
