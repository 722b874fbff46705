"""The maps of a batch of replies, gathered token by token."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from air_eval.vlm.methods import Method
from air_eval.vlm.reading import Looks, Writing, finite_array

VALUES_AT_ONCE = 2**21
"""Attention waits until there is so much, as starting a method for each token would take longer than it."""


class Trace:
    """Keeps one map a token, so that memory grows neither with the heads nor with the text's square."""

    def __init__(self, asked: Looks, method: Method, replies: slice) -> None:
        """`asked` has the (questions, groups) of one photo, and `replies` are their places in the batch."""
        self._asked, self._method, self._own = asked, method, replies
        self._groups, layers = method.combine(asked)
        self._layer_sums = torch.zeros_like(layers[:, 0])
        self._waiting: list[Tensor] = []
        self._rows: list[Tensor] = []
        self._owners: list[int] = []
        """The reply of each row, and then of each that waits."""

    def add(self, replies: list[int], heads: Tensor) -> None:
        """Take the next (replies, layers, heads, image tokens) of these replies, of any photo."""
        own = slice(bisect_left(replies, self._own.start), bisect_left(replies, self._own.stop))
        self._owners += [reply - self._own.start for reply in replies[own]]
        if replies[own]:
            self._waiting.append(heads[own])
        if not replies[own] or sum(map(Tensor.numel, self._waiting)) >= VALUES_AT_ONCE:
            self._reduce()

    def writings(self, replies: Sequence[list[int]], parts: Sequence[int]) -> list[Writing]:
        """From the batch's tokens. A reply that was cut off has one more than it has read, and loses it."""
        self._reduce()
        every_row, groups, sums = map(finite_array, (torch.cat(self._rows), self._groups, self._layer_sums))
        writings = []
        for reply, tokens in enumerate(replies[self._own]):
            rows = every_row[np.equal(self._owners, reply)]
            writing = Writing(
                self._asked.layout,
                tokens[: len(rows) - 1],
                is_cut_off=len(tokens) == len(rows),
                rows=rows[:, :-1],
                on_image=rows[:, -1],
                layers=sums[reply] / len(rows),
                question=groups[reply, 0],
                parts=groups[reply, 1 : 1 + parts[reply]],
            )
            writings.append(writing)
        return writings

    def _reduce(self) -> None:
        if not self._waiting:
            return
        heads, self._waiting = torch.cat(self._waiting)[..., : self._asked.layout.n_tokens], []
        maps, layers = self._method.combine(replace(self._asked, heads=heads))
        self._rows.append(torch.column_stack([maps, heads.sum(dim=-1).mean(dim=(1, 2))]))
        # A product, since `index_add` adds in any order on a GPU.
        is_own = torch.eye(len(self._layer_sums))[:, self._owners[-len(heads) :]]
        self._layer_sums += torch.tensordot(is_own.to(layers.device, non_blocking=True), layers, dims=1)
