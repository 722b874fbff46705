"""What goes into a model and what comes out.

Shapes: B questions on U distinct images of N regions and C channels; L words; S steps; A answers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

ON_HOST = ("lengths", "steps")
"""Fields that decide shapes. They stay on the CPU, so that reading them never waits for a GPU."""


@dataclass(frozen=True)
class Batch:
    images: Tensor
    """(U, N, C) features, or (U, ...) pixels. An image is here once, however many questions it has."""
    image_of: Tensor
    """(B,) each question's row of `images`."""
    present: Tensor
    """(U, N) False for padding."""
    boxes: Tensor
    """(U, N, 4) x0, y0, x1, y1 as fractions of the image."""
    words: Tensor
    """(B, L) word codes, 0 for padding."""
    lengths: Tensor
    """(B,) numbers of words, at least 1."""
    grid: tuple[int, int] | None = None
    answers: Tensor | None = None
    """(B,) answer codes, -1 for none, or (B, A) weights."""
    steps: Tensor | None = None
    """(B,) lengths of the programs, 0 for a question without one."""
    operations: Tensor | None = None
    """(B, S) each step's operation, numbered from 1; 0 past the program's end."""
    targets: Tensor | None = None
    """(B, S, N) each step's ideal attention; all zero where it has none."""
    human: Tensor | None = None
    """(B, N) people's attention."""

    def __len__(self) -> int:
        return len(self.words)

    def per_question(self, per_image: Tensor) -> Tensor:
        """(U, ...) to (B, ...). Project images first and call this last, so each is projected once."""
        return per_image.index_select(0, self.image_of)

    def to(self, device: torch.device | str) -> Self:
        """Features that were stored in float16 travel as that, and are widened when they are there."""
        moved = self._apply(lambda tensor: tensor.to(device, non_blocking=tensor.is_pinned()))
        return replace(moved, images=moved.images.float()) if self.images.dtype == torch.half else moved

    def pin_memory(self) -> Self:
        """DataLoader's hook."""
        return self._apply(Tensor.pin_memory)

    def _apply(self, change: Callable[[Tensor], Tensor]) -> Self:
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        changed: dict = {name: change(value) for name, value in tensors.items() if name not in ON_HOST}
        return replace(self, **changed)


@dataclass(frozen=True)
class Output:
    logits: Tensor
    """(B, A)"""
    attention: Tensor | None = None
    """(B, N) the whole map."""
    frames: Tensor | None = None
    """(B, F, N) glimpses, heads, steps or iterations."""
    frame_counts: Tensor | None = None
    """(B,) how many of the frames each question used, where that varies. On the CPU."""
    operations: Tensor | None = None
    """(B, slots, 9) logits of stop and of the eight operations."""
