"""Keeping a vision tower's outputs on disk, by everything that decides them."""

import json
import platform
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from air_eval import __version__
from air_eval.errors import log
from air_eval.formats.cache import Shelf, checked_megabytes
from air_eval.vlm.adapter import Adapter, Features
from air_eval.vlm.weights import adapter_states, weights_digest

PROBE_SHAPE = 240, 320, 3
_LIBRARIES = ("transformers.", "accelerate.", "peft.", "bitsandbytes.", "kernels.", "torch.", "air_eval.")
"""Their hooks and replaced methods follow from what is in the key."""


class FeatureCache:
    """A `Keeper`. The key holds the pixels that the tower is given, and so the photo and the resolution.

    It leaves out the language model, so that all LoRAs of one base share their features.
    """

    def __init__(self, adapter: Adapter, megabytes: float | None) -> None:
        most = checked_megabytes(megabytes)
        self._adapter, self._is_on, self._shelf = adapter, most > 0, Shelf(most)
        self._stamp: object = None
        self._of_model = ""
        self._is_checked = False

    def model_may_have_changed(self) -> None:
        self._is_checked = False

    def __call__(self, inputs: Features, run: Callable[[], Features], displace: bool = True) -> Features:
        """Without `displace`, new features take only room that is free."""
        if self._is_on and not self._is_checked:
            self._check_model()
            self._is_checked = True
        if not (self._is_on and self._of_model):
            return run()
        key = _digest(self._of_model, inputs)
        if (kept := self._load(self._shelf.find(key), key)) is not None:
            return kept
        outputs = run()
        try:
            self._store(key, outputs, displace)
        except OSError as error:
            self._is_on = False
            log.warning(
                f"{self._shelf.folder}: features cannot be kept there ({error.strerror}). "
                "Name another folder in the variable AIR_CACHE, or give `cache=0`."
            )
        return outputs

    def _check_model(self) -> None:
        adapter, model = self._adapter, self._adapter.model
        tower = _outside(model, adapter.language_parts)
        if any(map(_is_tampered_with, tower)) or nn.modules.module._global_forward_hooks:
            self._stamp, self._of_model = None, ""  # No key can tell what the user's own code does.
            return
        held = [one for part in tower for one in (*part._parameters.values(), *part._buffers.values())]
        tensors = [one for one in held if one is not None]
        backends: Any = torch.backends
        described = [
            *(__version__, torch.__version__, _name(type(adapter)), adapter.bfloat16_vision),
            [(_name(part.forward), part.training) for part in tower],
            [str(one.dtype) for one in tensors],
            adapter_states(tower),
            *(backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision),
        ]
        # The rest takes too long for each training step, so it is found again only if the tower is touched.
        switches = list(map(_switches, (*tower, model.config, model.config.vision_config)))
        stamp = described, adapter.device, switches, [_glance(one) for one in tensors if not one.is_meta]
        if stamp != self._stamp:
            rest = [
                weights_digest(model, set(tower), unsaved=True),
                model.config.to_dict() | {"_name_or_path": None},
                [part.extra_repr() for part in tower],
                model.config.vision_config._attn_implementation,
                *(version("transformers"), _device_kind(adapter.device)),
                _behaviour(adapter),
            ]
            self._stamp, self._of_model = stamp, _digest(json.dumps([described, rest], default=str), {})

    def _store(self, key: str, outputs: Features, displace: bool) -> None:
        shape, tensors = _flattened(outputs)
        if self._shelf.has_room(sum(one.nbytes + 256 for one in tensors.values()) + 256, displace):
            tensors = {name: one.to("cpu", copy=True).contiguous() for name, one in tensors.items()}
            self._shelf.put(key, save(tensors, {"shape": shape, "digest": _digest(key + shape, tensors)}))

    def _load(self, path: Path, key: str) -> Features | None:
        """A file that is damaged, or under another's name, counts as none."""
        try:
            with safe_open(path, "pt") as file:
                about, names = file.metadata() or {}, file.keys()
                tensors = {name: file.get_tensor(name).clone() for name in names}
        except (OSError, SafetensorError):
            return None
        if about.get("digest") != _digest(key + about.get("shape", ""), tensors):
            return None

        def filled(part: Any) -> Any:
            return (
                tensors[part].to(self._adapter.device) if isinstance(part, str) else list(map(filled, part))
            )

        return {name: filled(part) for name, part in json.loads(about["shape"]).items()}


def is_frozen(adapter: Adapter) -> bool:
    """Whether no weight of the vision tower is being trained."""
    tower = _outside(adapter.model, adapter.language_parts)
    return not any(weight.requires_grad for part in tower for weight in part.parameters(recurse=False))


@torch.no_grad()
def _behaviour(adapter: Any) -> str:
    """A digest of the features of a fixed picture. No description shows a patched class or attribute."""
    noise = np.random.default_rng(0).integers(0, 256, PROBE_SHAPE, np.uint8)
    return _digest(*_flattened(adapter.run_tower(adapter.prepare(Image.fromarray(noise)).of_tower)))


def _flattened(outputs: Features) -> tuple[str, dict[str, Tensor]]:
    """Their nesting as JSON, and the tensors by their names in it."""
    tensors: dict[str, Tensor] = {}

    def named(part: Any) -> Any:
        if not isinstance(part, Tensor):
            return list(map(named, part))
        tensors[name := str(len(tensors))] = part.detach()
        return name

    return json.dumps({name: named(part) for name, part in outputs.items()}), tensors


def _outside(module: nn.Module, parts: tuple[nn.Module, ...]) -> list[nn.Module]:
    return (
        []
        if module in parts
        else [module, *(one for own in module.children() for one in _outside(own, parts))]
    )


def _switches(part: object) -> list[object]:
    """Its plain attributes, such as which of PEFT's copies of a module is on."""
    values = (own for one in vars(part).values() for own in (one if isinstance(one, list) else [one]))
    return [one for one in values if isinstance(one, int | float | str)]


def _glance(tensor: Tensor) -> tuple[int, int, list[float]]:
    """A change through `.data`, as by a moving average, leaves the version as it was."""
    first = tensor.data.flatten()[:8].tolist() if type(tensor.data) is Tensor else []
    return id(tensor), 0 if tensor.is_inference() else tensor._version, first


def _is_tampered_with(module: nn.Module) -> bool:
    replaced = [one for name, one in vars(module).items() if callable(one) and hasattr(type(module), name)]
    code = [*module._forward_hooks.values(), *module._forward_pre_hooks.values(), type(module).forward]
    return not all(_name(one).startswith(_LIBRARIES) for one in code + replaced)


def _name(code: Any) -> str:
    """By where a function was written, which `functools.wraps` does not change."""
    code = getattr(code, "func", code)
    module = getattr(code, "__globals__", {}).get("__name__") or getattr(code, "__module__", "")
    return f"{module}.{getattr(code, '__qualname__', '')}"


def _device_kind(device: torch.device) -> str:
    if device.type == "cuda" and torch.cuda.is_available():
        return torch.cuda.get_device_name(device)
    return f"{device.type} {platform.machine()} {torch.backends.cpu.get_cpu_capability()}"


def _digest(text: str, tensors: dict[str, Tensor]) -> str:
    digest = xxhash.xxh3_128(text.encode())
    for name, one in sorted(tensors.items()):
        digest.update(f"{name} {one.dtype} {tuple(one.shape)}".encode())
        digest.update(one.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()
