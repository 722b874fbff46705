"""Linear layers on a CPU through oneDNN.

Left alone, torch multiplies float32 with MKL, which leaves half of an AMD processor's AVX-512 unused.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn import functional

FEWEST_WEIGHTS, FEWEST_IMAGES = 256 * 256, 16
"""Below these, oneDNN's set-up costs more than it saves."""
_HAS_BOTH = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


def run_linear(layer: nn.Linear, x: Tensor) -> Tensor:
    """What `nn.Linear.forward` gives."""
    weight, bias = layer.weight, layer.bias
    is_usual = (
        x.is_cpu and x.dtype == weight.dtype == torch.float32 and type(weight) in (Tensor, nn.Parameter)
    )
    is_large = weight.numel() >= FEWEST_WEIGHTS and x.ndim > 1 and x.numel() > 0
    if not (_HAS_BOTH and is_usual and is_large) or torch.is_autocast_enabled("cpu"):
        return functional.linear(x, weight, bias)
    if not (
        torch.is_grad_enabled() and any(one is not None and one.requires_grad for one in (x, weight, bias))
    ):
        # torch's compiler calls the same. It has no backward pass, and ignores the bias's strides.
        dense = None if bias is None else bias.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x, weight, dense, "none", [], "")
    if x.ndim != 3 or len(x) < FEWEST_IMAGES:
        return functional.linear(x, weight, bias)
    pixels = x[:, :, None].permute(0, 3, 1, 2)
    return functional.conv2d(pixels, weight[..., None, None], bias).permute(0, 2, 3, 1).squeeze(2)


def through_onednn(model: nn.Module) -> AbstractContextManager[None]:
    """Have another's model use `run_linear`."""
    layers = (one for one in model.modules() if is_plain(one, torch.float32))
    return with_forward([one for one in layers if one.weight.is_cpu], run_linear)


def is_plain(layer: nn.Module, *dtypes: torch.dtype) -> TypeGuard[nn.Linear]:
    return type(layer) is nn.Linear and hasattr(layer, "weight") and layer.weight.dtype in dtypes


@contextmanager
def with_forward(modules: Iterable[nn.Module], forward: Callable[..., Any]) -> Iterator[None]:
    """Replace the method, and not the hooks. One that is replaced already, as by offloading, stays."""
    free = [one for one in modules if "forward" not in vars(one)]
    try:
        for module in free:
            vars(module)["forward"] = partial(forward, module)
        yield
    finally:
        for module in free:
            vars(module).pop("forward", None)
