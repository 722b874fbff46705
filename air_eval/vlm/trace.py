"""The maps of a batch of replies, gathered token by token."""

from dataclasses import replace

import torch
from torch import Tensor

from air_eval.vlm.methods import Method
from air_eval.vlm.reading import Looks, Writing, finite_array


class Trace:
    """Keeps one map a token, so that memory grows neither with the heads nor with the text's square."""

    def __init__(self, asked: Looks, method: Method) -> None:
        """`asked` has the (batch, groups) of the questions."""
        self._asked, self._method = asked, method
        self._groups, layers = method.combine(asked)
        self._layer_sums = torch.zeros_like(layers[:, 0])
        self._rows: list[list[Tensor]] = [[] for _ in layers]

    def add(self, replies: list[int], heads: Tensor) -> None:
        """Take the next (replies, layers, heads, image tokens) of these replies."""
        maps, layers = self._method.combine(replace(self._asked, heads=heads))
        self._layer_sums[replies] += layers
        on_image = heads.sum(dim=-1).mean(dim=(1, 2))
        for reply, row in zip(replies, torch.column_stack([maps, on_image])):
            self._rows[reply].append(row)

    def writing(self, reply: int, tokens: list[int], parts: int) -> Writing:
        """A reply that was cut off has one token more than it has read, and loses it."""
        rows, groups = finite_array(torch.stack(self._rows[reply])), finite_array(self._groups[reply])
        return Writing(
            self._asked.layout,
            tokens[: len(rows) - 1],
            is_cut_off=len(tokens) == len(rows),
            rows=rows[:, :-1],
            on_image=rows[:, -1],
            layers=finite_array(self._layer_sums[reply] / len(rows)),
            question=groups[0],
            parts=groups[1 : 1 + parts],
        )
