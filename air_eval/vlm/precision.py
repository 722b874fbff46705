"""Float32 attention in a model whose weights are of a lower precision.

A Qwen's queries and keys have biases in the hundreds. In bfloat16, adding them rounds away most of what
tells one image token from another, and so do the rotation by position and the product q·k.
"""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from air_eval.runtime.linear import is_plain, with_forward


@contextmanager
def float32_projections(projections: Iterable[Any]) -> Iterator[None]:
    """Have these projections compute and return float32."""
    with ExitStack() as hooks:
        for projection in projections:
            base = projection.get_base_layer() if hasattr(projection, "get_base_layer") else projection
            # Idle hooks would slow a small model's generation.
            if is_plain(base, torch.float32):
                continue
            if base is not projection:
                hooks.enter_context(_float32_around(base, projection))
            for part in base.modules():
                if is_plain(part, torch.bfloat16, torch.float16):
                    is_taken = "forward" in vars(part)
                    hooks.enter_context(
                        part.register_forward_hook(_unrounded, prepend=True)
                        if is_taken
                        else with_forward([part], _in_float32)
                    )
                elif isinstance(part, nn.Linear) and part.bias is not None:
                    hooks.enter_context(_float32_bias(part))
            if not is_plain(projection, torch.bfloat16, torch.float16):
                hooks.enter_context(projection.register_forward_hook(lambda _, __, output: output.float()))
        yield


@contextmanager
def _float32_around(base: nn.Module, adapted: nn.Module) -> Iterator[None]:
    """LoHa and LoKr round their sum to their input's precision, so only their base sees the model's."""
    dtype = None

    def widen(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        nonlocal dtype
        dtype = inputs[0].dtype
        return inputs[0].float()

    with (
        adapted.register_forward_pre_hook(widen),
        base.register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype), prepend=True),
    ):
        yield


@contextmanager
def _float32_bias(layer: Any) -> Iterator[None]:
    """A quantised layer has no plain weights. It runs without its bias, which is added afterwards."""
    bias = None

    def remove(*_: Any) -> None:
        nonlocal bias
        bias, layer.bias = layer.bias, None

    def add(_: nn.Module, __: Any, output: Tensor | None) -> Tensor | None:
        layer.bias = bias
        if output is None or bias is None:  # The pass failed, or an outer context holds the bias.
            return output
        with _fetched(layer):
            return output.float() + layer.bias.to(output.device, torch.float32)

    with ExitStack() as hooks:
        hooks.callback(setattr, layer, "bias", layer.bias)  # Ctrl-C skips `add`.
        hooks.enter_context(layer.register_forward_pre_hook(remove))
        hooks.enter_context(layer.register_forward_hook(add, prepend=True, always_call=True))
        yield


def _unrounded(layer: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    if output.dtype == torch.float32:
        return output
    with _fetched(layer):
        return _in_float32(layer, inputs[0].to(output.device))


def _in_float32(layer: nn.Linear, x: Tensor) -> Tensor:
    bias = None if layer.bias is None else layer.bias.float()
    return nn.functional.linear(x.float(), layer.weight.float(), bias)


def _fetched(layer: nn.Module) -> AbstractContextManager[None]:
    """Offloaded weights are gone again after their own forward pass."""
    if not any(weight.is_meta for weight in layer.parameters()):
        return nullcontext()
    from accelerate.utils import align_module_device

    return align_module_device(layer)
