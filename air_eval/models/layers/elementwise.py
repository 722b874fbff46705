"""Dropout and tanh. On the CPU, torch's own cost as much as the matrix products around them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

LEVELS = 1 << 16


def dropout(x: Tensor, rate: float) -> Tensor:
    """Training's dropout. On the CPU one 64-bit random number decides four entries."""
    if not rate:
        return x
    if not x.is_cpu:
        return functional.dropout(x, rate)
    bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64, device=x.device).random_(-(1 << 63), None)
    draws = bits.view(torch.int16)[: x.numel()].view(x.shape)
    dropped = min(round(rate * LEVELS), LEVELS - 1)
    # Comparing in place avoids a mask of booleans, which converts to floats slowly.
    return x * draws.ge_(dropped - LEVELS // 2).to(x.dtype).mul_(LEVELS / (LEVELS - dropped))


def tanh(x: Tensor) -> Tensor:
    """In float32 on the CPU, 2σ(2x) − 1, which is within 2e-7."""
    return _SigmoidTanh.apply(x) if x.is_cpu and x.dtype == torch.float32 else x.tanh()


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p) if self.training else x


class Tanh(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return tanh(x)


class _SigmoidTanh(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        result = x.mul(2).sigmoid_().mul_(2).sub_(1)
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)
