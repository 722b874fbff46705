"""The counting module of Zhang, Hare and Prügel-Bennett (2018), as BAN uses it."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Monotone(nn.Module):
    """A learned, rising, piecewise linear map of [0, 1] onto itself. It starts as the identity."""

    def __init__(self, segments: int = 16) -> None:
        super().__init__()
        self.rises = nn.Parameter(torch.ones(segments))

    def forward(self, x: Tensor) -> Tensor:
        rises = self.rises.abs() / self.rises.abs().sum()
        position = x * len(rises)
        segment = position.detach().long().clamp(0, len(rises) - 1)
        # The line through each segment, as its value at position 0 and its slope.
        offsets = rises.cumsum(0) - rises * torch.arange(1, len(rises) + 1, device=x.device)
        # With a table for each row, a GPU's threads do not queue to add their gradients to one.
        offset, rise = (table.expand(*x.shape[:-1], -1).gather(-1, segment) for table in (offsets, rises))
        return torch.addcmul(offset, rise, position)


class Counter(nn.Module):
    """Counts the distinct objects among the `objects` best-scored boxes, as a soft one-hot vector."""

    def __init__(self, objects: int) -> None:
        super().__init__()
        self.objects = objects
        self.f = nn.ModuleList(Monotone() for _ in range(8))

    def forward(self, scores: Tensor, boxes: Tensor) -> Tensor:
        """(B, N) logits, -inf for padding, and (B, N, 4) boxes give (B, objects + 1)."""
        f1, f2, f3, f4, f5, f6, f7, f8 = self.f
        missing = max(0, self.objects - scores.shape[1])
        a, best = functional.pad(scores.to(boxes.dtype).sigmoid(), (0, missing)).topk(self.objects)
        boxes = functional.pad(boxes, (0, 0, 0, missing)).gather(1, best[..., None].expand(-1, -1, 4))
        relevance, distance = a[:, :, None] * a[:, None], 1 - overlap(boxes, boxes)

        profile = f4(relevance) * f5(distance)
        duplicates = (f3(_closeness(a)) * f3(_closeness(profile)).prod(1)).sum(2)
        edges = f1(relevance) * f2(distance) / (duplicates[:, :, None] * duplicates[:, None])
        count = (edges.sum((1, 2)) + (f1(a * a) / duplicates).sum(1)).clamp(1e-20, self.objects**2).sqrt()

        one_hot = (1 - (count[:, None] - torch.arange(self.objects + 1, device=a.device)).abs()).relu()
        return one_hot * f8((f6(a) - 0.5).abs().mean(1) + (f7(distance) - 0.5).abs().mean((1, 2)))[:, None]


def overlap(a: Tensor, b: Tensor) -> Tensor:
    """(..., P, 4) and (..., Q, 4) boxes give their (..., P, Q) intersections over unions."""
    a, b = a[..., :, None, :], b[..., None, :, :]
    shared = _area(a[..., :2].maximum(b[..., :2]), a[..., 2:].minimum(b[..., 2:]))
    union = _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - shared
    return shared / union.clamp_min(1e-12)


def _area(low: Tensor, high: Tensor) -> Tensor:
    sides = (high - low).clamp_min(0)
    return sides[..., 0] * sides[..., 1]


def _closeness(x: Tensor) -> Tensor:
    """1 − |x_i − x_j| over the last axis."""
    return 1 - (x[..., :, None] - x[..., None, :]).abs()
