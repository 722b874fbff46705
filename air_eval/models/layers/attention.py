"""Attention over an image's regions, guided by the question."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from air_eval.models.batch import Batch
from air_eval.models.layers.elementwise import Dropout
from air_eval.models.layers.fusions import Fusion
from air_eval.models.layers.linear import RegionLinear
from air_eval.models.layers.pooling import masked_softmax, pool


class Look(NamedTuple):
    """What an attention saw. All but `context` goes into the model's `Output`."""

    context: Tensor
    """(B, glimpses × size)"""
    attention: Tensor
    frames: Tensor | None = None
    frame_counts: Tensor | None = None
    operations: Tensor | None = None


class AttentionLayer(nn.Module):
    size: int
    """The width of one glimpse's context."""
    glimpses = 1
    frame_kind = "glimpse"

    def forward(self, question: Tensor, batch: Batch) -> Look:
        raise NotImplementedError


class SoftAttention(AttentionLayer):
    """softmax_i(score(fusion(v_i, q))) for each glimpse. The whole map is the glimpses' mean."""

    def __init__(self, channels: int, fusion: Fusion, score: nn.Module, glimpses: int = 1) -> None:
        super().__init__()
        self.size, self.glimpses = channels, glimpses
        self.fusion, self.score = fusion, score

    def forward(self, question: Tensor, batch: Batch) -> Look:
        return _look(self._maps(question, batch.image_of, batch), batch)

    def for_steps(self, states: Tensor, used: Tensor, batch: Batch) -> Tensor:
        """(B, S, N) maps of (B, S, d) queries. Where the CPU mask `used` is False: zeros, and no work."""
        places = used.flatten().nonzero()[:, 0].to(states.device)
        queries = states.flatten(0, 1).index_select(0, places)
        maps = self._maps(queries, batch.image_of[places // used.shape[1]], batch)[:, 0]
        return (
            maps.new_zeros(used.numel(), maps.shape[1]).index_copy(0, places, maps).unflatten(0, used.shape)
        )

    def _maps(self, queries: Tensor, image_of: Tensor, batch: Batch) -> Tensor:
        regions = self.fusion.left(batch.images).index_select(0, image_of)
        scores = self.score(self.fusion.join(regions, self.fusion.right(queries)[:, None]))
        return masked_softmax(scores.mT, batch.present.index_select(0, image_of))


class BilinearAttention(AttentionLayer):
    """softmax_i(w·(V v_i * H q)), Eq. 4 of the AiR supplement.

    It is computed as (Vᵀ(w * Hq))·v_i, which projects one vector instead of every region.
    """

    def __init__(self, channels: int, query_size: int, width: int, dropout: float) -> None:
        super().__init__()
        self.size = channels
        self.dropout = Dropout(dropout)
        self.regions = nn.Linear(channels, width, bias=False)
        self.query = nn.Linear(query_size, width, bias=False)
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, question: Tensor, batch: Batch) -> Look:
        return _look(self._maps(question[:, None], batch), batch)

    def for_steps(self, states: Tensor, used: Tensor, batch: Batch) -> Tensor:
        return self._maps(states, batch) * used.to(states.device)[..., None]

    def _maps(self, queries: Tensor, batch: Batch) -> Tensor:
        wanted = (self.query(queries) * self.score.weight) @ self.regions.weight
        images = batch.per_question(self.dropout(batch.images))
        return masked_softmax(wanted @ images.mT, batch.per_question(batch.present))


class MultiHeadAttention(AttentionLayer):
    """The Trans variants: softmax_i(Q_h q · K_h v_i / √d) pools V_h v_i. The whole map is the heads' mean."""

    frame_kind = "head"

    def __init__(self, channels: int, question_size: int, size: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.head_size = -(-size // heads)
        self.size = heads * self.head_size
        self.dropout = Dropout(dropout)
        self.query = nn.Linear(question_size, self.size)
        self.key, self.value = nn.Linear(channels, self.size, bias=False), nn.Linear(channels, self.size)

    def forward(self, question: Tensor, batch: Batch) -> Look:
        # q·(Kv) = (Kᵀq)·v and Σα(Vv) = V(Σαv), so no region is projected.
        images, heads = batch.per_question(self.dropout(batch.images)), (-1, self.head_size)
        queries = self.query(question).unflatten(-1, heads) * self.head_size**-0.5
        wanted = torch.einsum("bhd,hdc->bhc", queries, self.key.weight.unflatten(0, heads))
        maps = masked_softmax(wanted @ images.mT, batch.per_question(batch.present))
        context = torch.einsum("bhc,hdc->bhd", pool(maps, images), self.value.weight.unflatten(0, heads))
        return Look(context.flatten(1) + self.value.bias, maps.mean(1), maps)


def _look(maps: Tensor, batch: Batch) -> Look:
    context = pool(maps, batch.per_question(batch.images)).flatten(1)
    return Look(context, maps.mean(1), maps if maps.shape[1] > 1 else None)


def scorer(inputs: int, hidden: int, activation: nn.Module, glimpses: int = 1) -> nn.Sequential:
    """The two layers from a fused region to its scores."""
    return nn.Sequential(RegionLinear(inputs, hidden), activation, nn.Linear(hidden, glimpses))
