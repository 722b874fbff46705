"""The grid CRF's potentials, from image features and a question (Zhu et al. 2017, Eqs. 7–10 and 13).

Features are (B, H, W, C) and questions (B, Q). Where questions share images, give each image once and
`image_of` (B,), each question's image: an image is then projected once.
"""

from torch import Tensor, nn

from air_eval.models.layers.elementwise import tanh
from air_eval.models.layers.linear import RegionLinear


class _CellLinear(RegionLinear):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(1, 2)).unflatten(1, x.shape[1:3])


class UnaryPotentials(nn.Module):
    """u·g(x_i, q) for each cell and each of the `glimpses`: the log-odds of ψ_i, or a softmax's scores.

    x has `channels` numbers, q has `question_size` and g has `size`.
    """

    def __init__(self, channels: int, question_size: int, size: int, glimpses: int = 1) -> None:
        super().__init__()
        self.cell = _CellLinear(channels, size)
        self.question = nn.Linear(question_size, size)
        self.output = nn.Linear(size, glimpses, bias=False)

    def forward(self, features: Tensor, question: Tensor, image_of: Tensor | None = None) -> Tensor:
        """(B, glimpses, H, W) from (B, H, W, C) `features` and a (B, Q) `question`.

        With `image_of`, which gives each question's image, `features` holds each image once.
        """
        gate = tanh(self.question(question))
        return _read_out(self.cell(features), gate, self.output, image_of).permute(0, 3, 1, 2)


class PairwisePotentials(nn.Module):
    """ln ψ_ij = tanh(V g([x_i; x_j], q)), with one set of weights for both directions of edge.

    x has `channels` numbers, q has `question_size` and g has `size`. Each of the `glimpses` gets its own
    tables. V_y [x_i; x_j] = V_first x_i + V_second x_j, so each cell is projected twice, not once for each
    of its four edges.
    """

    def __init__(self, channels: int, question_size: int, size: int, glimpses: int = 1) -> None:
        super().__init__()
        self.first = _CellLinear(channels, size)
        self.second = _CellLinear(channels, size, bias=False)
        self.question = nn.Linear(question_size, size)
        self.output = nn.Linear(size, 4 * glimpses)

    def forward(
        self, features: Tensor, question: Tensor, image_of: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The horizontal (B, glimpses, H, W−1, 2, 2) and vertical (B, glimpses, H−1, W, 2, 2) tables.

        `features`, `question` and `image_of` are as for `UnaryPotentials`.
        """
        first, second = self.first(features), self.second(features)
        gate = tanh(self.question(question))
        horizontal, vertical = (
            tanh(_read_out(pairs, gate, self.output, image_of)).unflatten(3, (-1, 2, 2)).movedim(3, 1)
            for pairs in (first[:, :, :-1] + second[:, :, 1:], first[:, :-1] + second[:, 1:])
        )
        return horizontal, vertical


def _read_out(projected: Tensor, gate: Tensor, output: nn.Linear, image_of: Tensor | None) -> Tensor:
    hidden = tanh(projected)
    if image_of is not None:
        hidden = hidden.index_select(0, image_of)
    return output(hidden * gate[:, None, None])
