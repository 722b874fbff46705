"""Float32 attention in a model whose weights are of a lower precision.

A Qwen's queries and keys have biases in the hundreds. In bfloat16, adding them rounds away most of what
tells one image token from another, and so do the rotation by position and the product q·k.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def float32_projections(projections: Iterable[nn.Module]) -> Iterator[None]:
    """Have these projections compute and return float32."""
    with ExitStack() as hooks:
        for projection in projections:
            # Idle hooks would slow a small model's generation.
            if type(projection) is nn.Linear and projection.weight.dtype == torch.float32:
                continue
            # A LoRA holds its linear layers inside. A quantised subclass has no plain weights.
            for part in projection.modules():
                if type(part) is nn.Linear:
                    hooks.enter_context(part.register_forward_hook(_unrounded, prepend=True))
            hooks.enter_context(projection.register_forward_hook(lambda _, __, output: output.float()))
        yield


def _unrounded(layer: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    if output.dtype == torch.float32:
        return output
    if layer.weight.is_meta:  # Offloaded weights are gone again after their own forward pass.
        from accelerate.utils import align_module_device

        with align_module_device(layer):
            return _unrounded(layer, inputs, output)
    bias = None if layer.bias is None else layer.bias.float()
    return nn.functional.linear(inputs[0].to(output.device, torch.float32), layer.weight.float(), bias)
