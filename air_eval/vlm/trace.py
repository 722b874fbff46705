"""The maps of a batch of replies, gathered token by token."""

from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor

from air_eval.errors import AirError
from air_eval.vlm.methods import METHODS, Method
from air_eval.vlm.reading import Looks, Writing, finite_array
from air_eval.vlm.recorder import Extra

_NEEDS_THE_WHOLE_TEXT = {"gradient", "rollout"}


def require_writable(extras: Collection[Extra], max_tokens: int) -> None:
    if max_tokens < 1:
        raise AirError(f"`max_tokens=` must be at least 1, not {max_tokens}.")
    if unfit := _NEEDS_THE_WHOLE_TEXT.intersection(extras):
        others = [name for name, one in METHODS.items() if _NEEDS_THE_WHOLE_TEXT.isdisjoint(one.extras)]
        raise AirError(
            f"The method {unfit.pop()} needs the attention of every token to every other, so it cannot map "
            f"the words of a reply as they are written. Choose from: {', '.join(others)}."
        )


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
