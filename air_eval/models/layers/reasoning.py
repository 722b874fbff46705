"""AiR-M's attention: a GRU predicts the operations, and each step attends (supplement, Eqs. 2–6)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from air_eval.datasets.gqa.programs import OPERATIONS
from air_eval.models.batch import Batch
from air_eval.models.layers.attention import AttentionLayer, BilinearAttention, Look, SoftAttention
from air_eval.models.layers.pooling import first, normalised, pool
from air_eval.runtime.precision import in_float32

STOP = 0
CLASSES = 1 + len(OPERATIONS)
DEFAULT_STEPS = 4
"""T where nothing teaches the model to stop: with φ = 0, or for a training question without a program."""


class Reasoning(NamedTuple):
    states: Tensor
    """(B, slots, size) h_t."""
    operations: Tensor
    """(B, slots, 9) logits of r_t."""
    counts: Tensor
    """(B,) T, the steps that make the answer. On the CPU."""
    supervised: Tensor
    """(B,) the steps that need a map: T, or the program's length if that is more. On the CPU."""


class StepCell(nn.Module):
    """The GRU of Cho et al. 2014, which resets the state before its matrix; `nn.GRUCell` resets after."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.gates, self.candidate = nn.Linear(2 * size, 2 * size), nn.Linear(2 * size, size)

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        update, reset = self.gates(torch.cat([x, state], 1)).sigmoid().chunk(2, 1)
        candidate = self.candidate(torch.cat([x, reset * state], 1)).tanh()
        return torch.addcmul(state, update, candidate - state)


class Planner(nn.Module):
    """Unrolls the operations. T is the program's length in training, and the first predicted stop otherwise.

    `released` follows the authors' code where it leaves the equations: tanh on h_0, and argmax for r_t.
    """

    def __init__(self, question_size: int, size: int, longest: int, stops: bool, released: bool) -> None:
        super().__init__()
        self.size, self.longest, self.stops, self.released = size, longest, stops, released
        self.start = nn.Linear(question_size, size)
        self.cell = StepCell(size)
        self.classify = nn.Linear(size, CLASSES)
        self.embed = nn.Parameter(torch.randn(CLASSES, size))

    def forward(self, question: Tensor, batch: Batch) -> Reasoning:
        default = torch.full_like(batch.lengths, DEFAULT_STEPS)
        if self.training and batch.steps is not None:
            counts = torch.where(batch.steps > 0, batch.steps, default) if self.stops else default
            supervised = counts.maximum(batch.steps)
            return Reasoning(*self._unroll(question, int(supervised.max()) + 1), counts, supervised)
        if not self.stops:
            return Reasoning(*self._unroll(question, DEFAULT_STEPS), default, default)
        states, operations = self._unroll(question, self.longest)
        counts = (operations.argmax(-1) != STOP).cumprod(1).sum(1).clamp_min(1).cpu()
        return Reasoning(states, operations, counts, counts)

    def _unroll(self, question: Tensor, slots: int) -> tuple[Tensor, Tensor]:
        state = self.start(question).to(self.embed.dtype)
        state = state.tanh() if self.released else state
        x = torch.zeros_like(state)
        states, operations = [], []
        with in_float32(state.device):
            for _ in range(slots):
                state = self.cell(x, state)
                logits = self.classify(state)
                x = (
                    self.embed.index_select(0, logits.argmax(1))
                    if self.released
                    else logits.softmax(1) @ self.embed
                )
                states.append(state)
                operations.append(logits)
        return torch.stack(states, 1), torch.stack(operations, 1)


class StepAttention(AttentionLayer):
    """A map for each step, and their mean. With `single`, one map from the last step's state."""

    frame_kind = "step"

    def __init__(
        self, planner: Planner, attention: SoftAttention | BilinearAttention, single: bool = False
    ) -> None:
        super().__init__()
        self.size = attention.size
        self.planner, self.attention, self.single = planner, attention, single

    def step_maps(self, reasoning: Reasoning, batch: Batch) -> Tensor:
        """(B, S, N), zero past each question's last step."""
        slots = int(reasoning.supervised.max())
        return self.attention.for_steps(
            reasoning.states[:, :slots], first(reasoning.supervised, slots), batch
        )

    def forward(self, question: Tensor, batch: Batch) -> Look:
        reasoning = self.planner(question, batch)
        if self.single:
            last = (reasoning.counts - 1).to(question.device)[:, None, None].expand(-1, 1, self.planner.size)
            return self.attention(reasoning.states.gather(1, last)[:, 0], batch)._replace(
                operations=reasoning.operations
            )
        frames = self.step_maps(reasoning, batch)
        whole = mean_of_first(frames, reasoning.counts)
        context = pool(whole, batch.per_question(batch.images))
        return Look(context[:, 0], whole[:, 0], frames, reasoning.counts, reasoning.operations)


def mean_of_first(frames: Tensor, counts: Tensor) -> Tensor:
    """Eq. 6: the (B, 1, N) mean of each question's first `counts` frames."""
    weights = normalised(first(counts, frames.shape[1]).to(frames))
    return (frames * weights[..., None]).sum(1, keepdim=True)
