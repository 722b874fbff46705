"""AiR-E by upsampling in torch, with loops. It shares no code with the product."""

import torch
from torch.nn import functional

from tests.core.test_fits import canvas


def picture(grid, fit, width, height):
    own_width, own_height, left, top = (
        (width, height, 0, 0) if fit == "stretch" else canvas(grid.shape, fit, width, height)
    )
    spanned = functional.interpolate(grid[None, None], (own_height, own_width), mode="bilinear")[0, 0]
    return functional.pad(spanned, (left, width - own_width - left, top, height - own_height - top))


def painted(weights, boxes, width, height):
    layers = torch.zeros(len(boxes), height, width, dtype=weights.dtype)
    for layer, box in zip(layers, boxes):
        x0, y0, x1, y1 = (max(int(value), 0) for value in box)
        layer[y0:y1, x0:x1] = 1
    return (layers * weights[:, None, None]).sum(0)


def four_steps(image, first, second):
    """Of `tests.steps.test_masks.world`."""
    z = (image - image.mean()) / image.std(correction=0)
    best = torch.stack(
        [torch.stack([z[torch.as_tensor(inside)].mean() for inside in own]).amax() for own in (first, second)]
    )
    return torch.stack([*best, best.mean(), best.amax()])
