"""A linear layer for the regions of many images."""

from torch import Tensor, nn

from air_eval.runtime.linear import run_linear


class RegionLinear(nn.Linear):
    """`nn.Linear`, with the faster of a CPU's kernels."""

    def forward(self, x: Tensor) -> Tensor:
        return run_linear(self, x)
