"""Time `AirLoss` and `air_e`, forward and backward, beside dense upsampling in torch.

Run as `python benchmarks/loss.py`. The questions are simulated: two steps with boxes, and one on both.
"""

import argparse
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch.utils.benchmark import Timer

import air_eval
from air_eval import Question, Region, Step

WIDTH, HEIGHT = 640, 480


def dense_loss(maps: torch.Tensor, masks: torch.Tensor, is_lean: bool = False) -> torch.Tensor:
    """With its (n, regions, pixels) masks made beforehand, each divided by its area.

    The definition standardises every pixel. The lean form standardises only the regions' means.
    """
    pictures = torch.nn.functional.interpolate(maps[:, None], (HEIGHT, WIDTH), mode="bilinear").flatten(1)
    spread, mean = torch.std_mean(pictures, dim=1, keepdim=True, correction=0)
    if is_lean:
        means = ((masks @ pictures[:, :, None])[:, :, 0] - mean) / spread
    else:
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
    forms = [partial(dense_loss, maps, masks.flatten(2), is_lean) for is_lean in (False, True)]
    for form in forms:
        torch.testing.assert_close(air_loss(ids, maps), form(), atol=1e-4, rtol=0)

    dense, lean = (milliseconds(form, maps) for form in forms)
    print(f"Dense upsampling: {dense:.0f} ms, and {lean:.0f} ms in its lean form")
    for name, loss in {
        "AirLoss": lambda: air_loss(ids, maps),
        "air_e": lambda: air_eval.air_e(maps, boxes, (WIDTH, HEIGHT)).mean(),
    }.items():
        own = milliseconds(loss, maps)
        print(f"{name}: {own:.2f} ms, {dense / own:.0f}× and {lean / own:.0f}× as fast")
    of_steps = milliseconds(lambda: air_loss(ids, stacks, frames="steps"), stacks)
    print(f"AirLoss, three maps each: {of_steps:.2f} ms")
