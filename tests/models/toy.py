"""Small random batches for the models' tests."""

import torch

from air_eval.formats.features.store import cell_boxes
from air_eval.models.batch import Batch
from air_eval.models.layers.pooling import first, normalised
from air_eval.models.model import Shape

SHAPE = Shape(words=20, answers=6, channels=10, steps=6)


def toy_batch(grid=False, seed=0):
    """Six questions on three images, all of different lengths, with programs of up to six steps."""
    random = torch.Generator().manual_seed(seed)
    image_of = torch.tensor([0, 1, 2, 0, 2, 1])
    lengths, steps = torch.tensor([3, 7, 1, 5, 4, 2]), torch.tensor([2, 6, 1, 3, 4, 2])
    present = first(torch.tensor([6, 6, 6] if grid else [6, 3, 5]), 6)
    corners = torch.rand(3, 6, 2, generator=random) / 2
    boxes = torch.cat([corners, corners + 0.1 + 0.4 * torch.rand(3, 6, 2, generator=random)], -1)
    targets = (
        torch.rand(6, 6, 6, generator=random) ** 8 * present[image_of][:, None] * first(steps, 6)[..., None]
    )
    return Batch(
        images=torch.randn(3, 6, SHAPE.channels, generator=random) * present[..., None],
        image_of=image_of,
        present=present,
        boxes=torch.from_numpy(cell_boxes(2, 3)).expand(3, 6, 4) if grid else boxes * present[..., None],
        words=torch.randint(2, SHAPE.words, (6, 7), generator=random) * first(lengths, 7),
        lengths=lengths,
        grid=(2, 3) if grid else None,
        answers=torch.arange(6),
        steps=steps,
        operations=torch.randint(1, 9, (6, 6), generator=random) * first(steps, 6),
        targets=normalised(targets),
    )


def alone(batch, row):
    """One question, with no padding and nothing but a model's inputs."""
    image = int(batch.image_of[row])
    regions = int(batch.present[image].sum())
    images, present, boxes = (
        x[image : image + 1, :regions] for x in (batch.images, batch.present, batch.boxes)
    )
    words = batch.words[row : row + 1, : batch.lengths[row]]
    return Batch(images, torch.tensor([0]), present, boxes, words, batch.lengths[row : row + 1], batch.grid)


def iou(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
