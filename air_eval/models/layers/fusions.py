"""Bilinear fusions of an image vector x with a question vector y.

Each is `join(left(x), right(y))`, so that an image's side is computed once for all its questions.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from air_eval.models.layers.elementwise import Dropout, Tanh
from air_eval.models.layers.linear import RegionLinear


def projection(inputs: int, outputs: int, dropout: float) -> nn.Sequential:
    """tanh(W dropout(x))"""
    return nn.Sequential(Dropout(dropout), RegionLinear(inputs, outputs), Tanh())


class Fusion(nn.Module):
    size: int
    left: nn.Module
    right: nn.Module

    def join(self, left: Tensor, right: Tensor) -> Tensor:
        return left * right

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.join(self.left(x), self.right(y))


class LowRank(Fusion):
    """tanh(Px) * tanh(Qy). `dropout` applies to both inputs unless y has its own."""

    def __init__(
        self, x_size: int, y_size: int, size: int, dropout: float = 0.0, y_dropout: float | None = None
    ) -> None:
        super().__init__()
        self.size = size
        self.left = projection(x_size, size, dropout)
        self.right = projection(y_size, size, dropout if y_dropout is None else y_dropout)


class Tucker(Fusion):
    """MUTAN's Σ_r A_r tanh(Px) * B_r tanh(Qy). Where x is several glimpses, each has its own P."""

    def __init__(
        self, x_size: int, y_size: int, inner: int, size: int, rank: int, dropout: float, glimpses: int = 1
    ) -> None:
        super().__init__()
        self.size, self.rank = size, rank
        self.left = nn.Sequential(
            SideBySide([projection(x_size, inner, dropout) for _ in range(glimpses)]),
            RegionLinear(glimpses * inner, rank * size),
        )
        self.right = nn.Sequential(projection(y_size, inner, dropout), nn.Linear(inner, rank * size))

    def join(self, left: Tensor, right: Tensor) -> Tensor:
        return (left * right).unflatten(-1, (self.rank, self.size)).sum(-2)


class Factorized(Fusion):
    """MFB's L2-normalised signed square root of Σ_r dropout(U_r x * V_r y)."""

    def __init__(
        self,
        x_size: int,
        y_size: int,
        size: int,
        rank: int,
        dropout: float,
        norm: float = 1,
        softness: float = 1e-6,
    ) -> None:
        super().__init__()
        self.size, self.rank, self.norm, self.softness = size, rank, norm, softness
        self.left, self.right = RegionLinear(x_size, rank * size), nn.Linear(y_size, rank * size)
        self.dropout = Dropout(dropout)

    def join(self, left: Tensor, right: Tensor) -> Tensor:
        pooled = self.dropout(left * right).unflatten(-1, (self.rank, self.size)).sum(-2)
        # x / sqrt(|x| + ε) is the signed root without its infinite slope at zero.
        return self.norm * functional.normalize(pooled * (pooled.abs() + self.softness).rsqrt(), dim=-1)


class SideBySide(nn.ModuleList):
    """Gives each module an equal part of the last axis, and concatenates the results."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([module(part) for module, part in zip(self, x.chunk(len(self), -1))], -1)
