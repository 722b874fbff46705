"""The steps of each training question, and the attention that each step calls for."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from air_eval.models.data.padding import padded, take_rows
from air_eval.models.layers.counter import overlap
from air_eval.models.layers.pooling import normalised


@dataclass(frozen=True)
class Programs:
    """Regions are kept, not targets: those are as many as steps × proposals, and are quick to make."""

    program_of: np.ndarray
    """(questions,) each question's program."""
    step_offsets: np.ndarray
    """(programs + 1,)"""
    operations: np.ndarray
    """(steps,) numbered from 1."""
    box_offsets: np.ndarray
    """(steps + 1,)"""
    boxes: np.ndarray
    """(regions, 4) float32 fractions of the image."""

    @property
    def longest(self) -> int:
        return int(np.diff(self.step_offsets).max())

    def take(self, rows: np.ndarray, proposals: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """`Batch.steps`, `.operations` and `.targets` of questions whose images have (B, N, 4) `proposals`.

        A target is each proposal's IoU with the step's regions, summed and normalised.
        """
        steps, is_step = take_rows(self.step_offsets, self.program_of[rows])
        regions, is_region = take_rows(self.box_offsets, steps)
        slot = torch.from_numpy(np.flatnonzero(is_step)[is_region.nonzero()[0]])
        boxes = torch.from_numpy(self.boxes[regions])
        overlaps = overlap(boxes[:, None], proposals.index_select(0, slot // is_step.shape[1]))[:, 0]
        summed = overlaps.new_zeros(is_step.size, proposals.shape[1]).index_add_(0, slot, overlaps)
        operations = torch.from_numpy(padded(self.operations[steps], is_step)).long()
        return torch.from_numpy(is_step.sum(1)), operations, normalised(summed).unflatten(0, is_step.shape)
