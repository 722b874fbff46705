"""From scores to attention, and from attention to a summary."""

import torch
from torch import Tensor


def masked_softmax(scores: Tensor, present: Tensor) -> Tensor:
    """Softmax of (B, G, N) scores over the (B, N) items that are present, always in float32 or better."""
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    return scores.masked_fill(~present[:, None], -torch.inf).softmax(-1)


def pool(maps: Tensor, values: Tensor) -> Tensor:
    """(B, G, N) weights and (B, N, C) values give (B, G, C) weighted sums."""
    return torch.bmm(maps.to(values.dtype), values)


def first(counts: Tensor, size: int) -> Tensor:
    """A (B, size) mask of each row's first `counts` places."""
    return torch.arange(size, device=counts.device) < counts[:, None]


def normalised(weights: Tensor) -> Tensor:
    """Scale the last axis to a sum of 1. Rows of zeros stay zero."""
    return weights / weights.sum(-1, keepdim=True).clamp_min(1e-20)
