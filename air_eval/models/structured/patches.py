"""The gradients of single units of a ResNet with respect to one photo's pixels.

Autograd would take each unit's gradient through whole feature maps, even if the unit is switched off. Here
the units share one forward pass, and each layer works only on the patch that can reach them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

_MOST_VALUES = {"cpu": 2**21, "accelerator": 2**26}
"""Units go through a layer together while their gradients are this few, and so stay in a CPU's cache."""


class Patch(NamedTuple):
    """Gradients that are 0 outside a rectangle."""

    values: Tensor
    """(units, C, h, w)"""
    top: int
    left: int

    def of(self, maps: Tensor, top: int = 0, left: int = 0) -> Tensor:
        """Its rectangle of `maps`, whose own corner is at `top`, `left`."""
        height, width = self.values.shape[-2:]
        return maps.narrow(-2, self.top - top, height).narrow(-1, self.left - left, width)


Step = Callable[[Patch], Patch]
"""From the gradients of a layer's output, which it may overwrite, to those of its input."""


def fold_normalisation(network: nn.Module) -> None:
    """Make each batch normalisation part of the convolution before it."""
    layer: Any
    for layer in list(network.modules()):
        if isinstance(getattr(layer, "normalization", None), nn.BatchNorm2d):
            layer.convolution = fuse_conv_bn_eval(layer.convolution, layer.normalization)
            del layer.normalization


def trace(module: Any, inputs: Tensor) -> tuple[Tensor, list[Step]]:
    """The output for one image (1, C, H, W), and the steps back from it, after `fold_normalisation`."""
    if isinstance(module, nn.Conv2d):
        return module(inputs), [partial(_through_convolution, module, inputs.shape)]
    if isinstance(module, nn.MaxPool2d):
        outputs, winners = functional.max_pool2d(
            inputs, module.kernel_size, module.stride, module.padding, return_indices=True
        )
        return outputs, [partial(_through_pooling, inputs.shape, winners)]
    if hasattr(module, "shortcut"):
        (main, long_way), (skipped, short_way) = trace(module.layer, inputs), trace(module.shortcut, inputs)
        outputs, steps = trace(module.activation, main + skipped)
        return outputs, [*steps, partial(_through_both, long_way, short_way)]
    steps = []
    if layers := list(module.children()):
        for layer in layers:
            inputs, more = trace(layer, inputs)
            steps = more + steps
        return inputs, steps
    if isinstance(module, nn.Identity):
        return inputs, steps
    # What is left is an activation, which treats each value alone.
    with torch.enable_grad():
        outputs = module(inputs := inputs.detach().requires_grad_())
        (slopes,) = torch.autograd.grad(outputs, inputs, torch.ones_like(outputs))
    return outputs.detach(), [lambda patch: patch._replace(values=patch.values.mul_(patch.of(slopes)))]


def to_pixels(steps: Sequence[Step], units: Patch) -> Iterator[Patch]:
    """The gradients of some of the `units` at a time. Those that the last activation stops are left out."""
    values, top, left = steps[0](units)
    if len(live := values[values.flatten(1).any(1)]):
        yield from _in_parts(steps[1:], Patch(live, top, left))


def _in_parts(steps: Sequence[Step], patch: Patch) -> Iterator[Patch]:
    most = _MOST_VALUES["cpu" if patch.values.device.type == "cpu" else "accelerator"]
    for at, step in enumerate(steps):
        if len(patch.values) > 1 and patch.values.numel() > most:
            for half in patch.values.chunk(2):
                yield from _in_parts(steps[at:], patch._replace(values=half))
            return
        patch = step(patch)
    yield patch


def _through_convolution(layer: Any, shape: torch.Size, patch: Patch) -> Patch:
    values = functional.conv_transpose2d(patch.values, layer.weight, stride=layer.stride)
    top, left = (at * step - edge for at, step, edge in zip(patch[1:], layer.stride, layer.padding))
    inside = values[..., max(-top, 0) : shape[-2] - top, max(-left, 0) : shape[-1] - left]
    return Patch(inside, max(top, 0), max(left, 0))


def _through_pooling(shape: torch.Size, winners: Tensor, patch: Patch) -> Patch:
    winners = patch.of(winners)
    rows, columns = winners // shape[-1], winners % shape[-1]
    (top, bottom), (left, right) = (map(int, one.aminmax()) for one in (rows, columns))
    units, channels = patch.values.shape[:2]
    height, width = bottom - top + 1, right - left + 1
    places = ((rows - top) * width + columns - left) * channels
    places += torch.arange(channels, device=places.device)[:, None, None]
    values, places = (one.permute(0, 2, 3, 1).flatten(1) for one in (patch.values, places))
    spread = values.new_zeros(units, height * width * channels).scatter_add_(
        1, places.expand_as(values), values
    )
    return Patch(spread.view(units, height, width, channels).permute(0, 3, 1, 2), top, left)


def _through_both(long_way: Sequence[Step], short_way: Sequence[Step], patch: Patch) -> Patch:
    """Both ways end in a convolution or in nothing, so neither overwrites `patch`. The long one sees more."""
    wide, narrow = (reduce(lambda so_far, step: step(so_far), way, patch) for way in (long_way, short_way))
    narrow.of(wide.values, wide.top, wide.left).add_(narrow.values)
    return wide
