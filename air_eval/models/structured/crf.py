"""Mean field and loopy belief propagation on a binary, 4-neighbour grid CRF (Zhu et al. 2017, §3.3).

All is kept as log-odds, in float32 or wider, so that saturated potentials neither underflow nor
turn the gradient into NaN. Inside, the batch is the last axis, which keeps small grids vectorised.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from air_eval.errors import AirError

# Stands for any larger log-potential: certain after exp(), yet float32 still resolves 0.001 beside it.
_CERTAIN = 1e4


class GridInference(nn.Module):
    """Unrolled, synchronous message passing. It has no parameters.

    The inputs share their leading axes, of which there may be any number:

    - `unary` (..., H, W): ln ψ_i(1) − ln ψ_i(0).
    - `horizontal` (..., H, W−1, 2, 2): ln ψ_ij, indexed [state of the left cell, of the right cell].
    - `vertical` (..., H−1, W, 2, 2): ln ψ_ij, indexed [state of the upper cell, of the lower cell].
    """

    def __init__(self, iterations: int = 3) -> None:
        super().__init__()
        if iterations < 0:
            raise AirError(f"The number of iterations must be 0 or more, not {iterations}.")
        self.iterations = iterations

    def extra_repr(self) -> str:
        return f"iterations={self.iterations}"

    def forward(self, unary: Tensor, horizontal: Tensor, vertical: Tensor) -> Tensor:
        """The beliefs b_i(1) after the last iteration, (..., H, W)."""
        return self.log_odds(unary, horizontal, vertical)[-1].sigmoid()

    def log_odds(self, unary: Tensor, horizontal: Tensor, vertical: Tensor) -> Tensor:
        """The beliefs' log-odds before inference and after each iteration, (T+1, ..., H, W)."""
        _check_shapes(unary, horizontal, vertical)
        shape = unary.shape
        height, width = shape[-2:]
        batch = math.prod(shape[:-2])
        dtype = torch.promote_types(unary.dtype, torch.float32)
        unary, horizontal, vertical = (
            potential.to(dtype).clamp(-_CERTAIN, _CERTAIN) for potential in (unary, horizontal, vertical)
        )
        prior = unary.reshape(batch, height * width).T.contiguous()
        tables = _outgoing_tables(
            horizontal.reshape(batch, height, width - 1, 2, 2),
            vertical.reshape(batch, height - 1, width, 2, 2),
        )
        opposite = _opposite_ends(height, width, unary.device)
        beliefs = [prior]
        received = prior.new_zeros(4, height * width, batch)
        for _ in range(self.iterations):
            sent = self._send(beliefs[-1], received, tables)
            received = sent.flatten(0, 1).index_select(0, opposite).view_as(sent)
            beliefs.append(prior + received.sum(0))
        return torch.stack(beliefs).mT.reshape(len(beliefs), *shape)

    def _send(self, belief: Tensor, received: Tensor, tables: tuple[Tensor, ...]) -> Tensor:
        """Each cell's message in each direction, (4, cells, batch), as log-odds of the receiver."""
        raise NotImplementedError


class MeanField(GridInference):
    """Algorithm 1: a neighbour contributes the edge's log-potential, averaged under its belief.

    The beliefs are updated `iterations` times.
    """

    def _send(self, belief: Tensor, received: Tensor, tables: tuple[Tensor, ...]) -> Tensor:
        off_off, off_on, on_off, on_on = tables
        return torch.lerp(off_on - off_off, on_on - on_off, belief.sigmoid())


class BeliefPropagation(GridInference):
    """Algorithm 2: `iterations` rounds of sum-product messages. n − 1 are exact on a chain of n cells."""

    def _send(self, belief: Tensor, received: Tensor, tables: tuple[Tensor, ...]) -> Tensor:
        off_off, off_on, on_off, on_on = tables
        cavity = belief - received
        # Any common offset cancels; this one keeps the likelier state at 0, where rounding is finest.
        offset = cavity.detach().clamp(min=0)
        on, off = cavity - offset, -offset
        return torch.logaddexp(off + off_on, on + on_on) - torch.logaddexp(off + off_off, on + on_off)


def _outgoing_tables(horizontal: Tensor, vertical: Tensor) -> tuple[Tensor, ...]:
    """The four entries [sender, receiver] of every edge: right, left, down and up from each cell.

    An edge is read transposed from its far end (Eq. 6). Past the border the table is 0, which sends 0.
    """
    directions = (
        functional.pad(horizontal, (0, 0, 0, 0, 0, 1)),
        functional.pad(horizontal.mT, (0, 0, 0, 0, 1, 0)),
        functional.pad(vertical, (0, 0, 0, 0, 0, 0, 0, 1)),
        functional.pad(vertical.mT, (0, 0, 0, 0, 0, 0, 1, 0)),
    )
    batch_last = [tables.permute(3, 4, 1, 2, 0) for tables in directions]
    return torch.stack(batch_last, 2).flatten(3, 4).flatten(0, 1).unbind()


def _opposite_ends(height: int, width: int, device: torch.device) -> Tensor:
    """For each (direction, cell), the slot of the neighbour that faces it.

    Wrapping at the border makes this a permutation, whose gradient is deterministic on a GPU too.
    """
    right, left, down, up = torch.arange(4 * height * width, device=device).view(4, height, width)
    return torch.stack((left.roll(-1, 1), right.roll(1, 1), up.roll(-1, 0), down.roll(1, 0))).flatten()


def _check_shapes(unary: Tensor, horizontal: Tensor, vertical: Tensor) -> None:
    if unary.ndim < 2 or 0 in unary.shape[-2:]:
        raise AirError(f"The unary potentials must have the shape (..., H, W), not {tuple(unary.shape)}.")
    *batch, height, width = unary.shape
    for name, tables, expected in (
        ("horizontal", horizontal, (*batch, height, width - 1, 2, 2)),
        ("vertical", vertical, (*batch, height - 1, width, 2, 2)),
    ):
        if tables.shape != expected:
            raise AirError(
                f"Beside unary potentials of shape {tuple(unary.shape)}, the {name} tables must have "
                f"the shape {expected}, not {tuple(tables.shape)}."
            )
