"""A linear layer for the regions of many images."""

import torch
from torch import Tensor, nn
from torch.nn import functional

FEWEST_IMAGES, FEWEST_WEIGHTS = 16, 256 * 256
"""Below these, the convolution's set-up costs more than it saves."""


class RegionLinear(nn.Linear):
    """`nn.Linear`. A large float32 (images, regions, channels) input on the CPU runs as a 1×1 convolution.

    That reaches oneDNN's kernels, which on AMD processors are twice as fast as MKL's.
    """

    def forward(self, x: Tensor) -> Tensor:
        large = x.ndim == 3 and len(x) >= FEWEST_IMAGES and self.weight.numel() >= FEWEST_WEIGHTS
        if not (large and x.is_cpu and x.dtype == torch.float32) or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        pixels = x[:, :, None].permute(0, 3, 1, 2)
        return (
            functional.conv2d(pixels, self.weight[..., None, None], self.bias).permute(0, 2, 3, 1).squeeze(2)
        )
