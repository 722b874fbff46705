"""Muon (Jordan et al. 2024) for a model's weight matrices and AdamW for the rest, as one optimiser."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_SMALLEST_SIDE = 16
_ADAM_SHARE = 1 / 3


class Muon(torch.optim.Optimizer):
    """Thin matrices, such as output scores, count among the rest, which learn at a third of the rate."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float, fused: bool) -> None:
        parameters = list(parameters)
        super().__init__(parameters, {"lr": lr, "fused": fused})
        matrices = [p for p in parameters if _is_matrix(p)]
        rest = [p for p in parameters if not _is_matrix(p)]
        self._parts: list[tuple[torch.optim.Optimizer, float]] = []
        if matrices:
            self._parts.append((torch.optim.Muon(matrices, lr, weight_decay, ns_steps=4), 1.0))
        if rest:
            self._parts.append(
                (torch.optim.AdamW(rest, lr, weight_decay=weight_decay, fused=fused), _ADAM_SHARE)
            )

    def step(self, closure: Any = None) -> Any:
        for part, share in self._parts:
            part.state = self.state  # one state, so that saving and resuming work as for any optimiser
            part.param_groups[0]["lr"] = share * self.param_groups[0]["lr"]
            is_slow = isinstance(part, torch.optim.Muon) and self._emulates_bfloat16()
            with _KeepingFloat32() if is_slow else nullcontext():
                part.step()

    def _emulates_bfloat16(self) -> bool:
        return self.param_groups[0]["params"][0].is_cpu and not torch.ops.mkldnn._is_mkldnn_bf16_supported()


class _KeepingFloat32(TorchFunctionMode):
    """torch's Muon always multiplies in bfloat16. On a CPU that lacks it, that is most of a training step."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].clone() if func is Tensor.bfloat16 else func(*args, **kwargs or {})


def _is_matrix(parameter: Tensor) -> bool:
    return parameter.ndim == 2 and min(parameter.shape) >= _SMALLEST_SIDE
