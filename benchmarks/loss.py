"""Time `AirLoss` and `air_e`, forward and backward, beside dense upsampling in torch.

Run as `python benchmarks/loss.py`. The questions are simulated: two steps with boxes, and one on both.
"""

import argparse
from collections.abc import Callable

import numpy as np
import torch
from torch.utils.benchmark import Timer

import air_eval
from air_eval import Question, Region, Step

WIDTH, HEIGHT = 640, 480


def dense_loss(maps: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
    """With its (n, regions, pixels) masks made beforehand, each divided by its area."""
    pictures = torch.nn.functional.interpolate(maps[:, None], (HEIGHT, WIDTH), mode="bilinear").flatten(1)
    spread, mean = torch.std_mean(pictures, dim=1, keepdim=True, correction=0)
    means = (masks @ ((pictures - mean) / spread)[:, :, None])[:, :, 0]
    return -(means[:, :2].amax(dim=1) + means[:, 2]).mean() / 2


def milliseconds(loss: Callable[[], torch.Tensor], maps: torch.Tensor) -> float:
    timer = Timer(
        "grad(loss(), maps)",
        globals={"grad": torch.autograd.grad, "loss": loss, "maps": maps},
        num_threads=torch.get_num_threads(),
    )
    return 1000 * timer.blocked_autorange(min_run_time=4).median


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--maps", type=int, default=256)
    parser.add_argument("--side", type=int, default=24)
    arguments = parser.parse_args()
    rng, count, side = np.random.default_rng(0), arguments.maps, arguments.side
    starts = rng.integers((WIDTH - 8, HEIGHT - 8), size=(count, 3, 2))
    boxes = np.concatenate([starts, rng.integers(starts + 8, (WIDTH + 1, HEIGHT + 1))], axis=2)
    questions, masks = [], torch.zeros(count, 3, HEIGHT, WIDTH, device=arguments.device)
    for number, own in enumerate(boxes.tolist()):
        regions = [Region(box=box) for box in own]
        steps = [
            Step("find", regions=regions[:2]),
            Step("find", regions=regions[2:]),
            Step("both", after=[0, 1]),
        ]
        questions.append(Question(number, "image", steps, width=WIDTH, height=HEIGHT))
        for mask, (x0, y0, x1, y1) in zip(masks[number], own):
            mask[y0:y1, x0:x1] = 1 / ((x1 - x0) * (y1 - y0))
    study = air_eval.decompose(None, steps=questions)
    ids, air_loss = study.catalog.ids, air_eval.AirLoss(study)
    maps = torch.rand(count, side, side, device=arguments.device, requires_grad=True)
    stacks = torch.rand(count, 3, side, side, device=arguments.device, requires_grad=True)
    torch.testing.assert_close(air_loss(ids, maps), dense_loss(maps, masks.flatten(2)), atol=1e-4, rtol=0)

    dense = milliseconds(lambda: dense_loss(maps, masks.flatten(2)), maps)
    print(f"Dense upsampling: {dense:.0f} ms")
    for name, loss in {
        "AirLoss": lambda: air_loss(ids, maps),
        "air_e": lambda: air_eval.air_e(maps, boxes, (WIDTH, HEIGHT)).mean(),
    }.items():
        print(f"{name}: {(own := milliseconds(loss, maps)):.2f} ms, {dense / own:.0f}× as fast")
    of_steps = milliseconds(lambda: air_loss(ids, stacks, frames="steps"), stacks)
    print(f"AirLoss, three maps each: {of_steps:.2f} ms")
