"""Question encoders."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from air_eval.models.batch import Batch
from air_eval.models.data.vocabulary import PADDING, UNKNOWN
from air_eval.models.layers.elementwise import Dropout, dropout, tanh
from air_eval.models.layers.pooling import masked_softmax, pool
from air_eval.runtime.precision import in_float32


class Encoding(NamedTuple):
    vector: Tensor
    """(B, size)"""
    states: Tensor
    """(B, L, d), zero at padding."""
    present: Tensor
    """(B, L)"""


class Embedding(nn.Embedding):
    """Word vectors. The unknown word starts at zero, as training never meets it."""

    def __init__(self, words: int, size: int) -> None:
        super().__init__(words, size, padding_idx=PADDING)
        nn.init.zeros_(self.weight[UNKNOWN])


class Words(Embedding):
    """The word vectors that a GloVe file initialises."""


class RecurrentEncoder(nn.Module):
    """A GRU whose last unpadded state is the question.

    Dropout is variational (Gal and Ghahramani 2016): one mask for the inputs and one for the state, kept
    over the whole question. No library kernel has that, so training steps through the words.
    On the CPU that is also faster than `nn.GRU`.
    """

    def __init__(self, words: int, word_size: int, size: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.size, self.dropout = size, dropout
        self.words = Words(words, word_size)
        self.gru = nn.GRU(word_size, size)

    def forward(self, batch: Batch) -> Encoding:
        vectors, present = self._embed(batch.words), batch.words != PADDING
        states = (
            self._packed(vectors, batch) if vectors.is_cpu else self._padded(vectors) * present[..., None]
        )
        last = (batch.lengths - 1).to(states.device)[:, None, None].expand(-1, 1, self.size)
        return Encoding(states.gather(1, last)[:, 0], states, present)

    def _packed(self, vectors: Tensor, batch: Batch) -> Tensor:
        packed = nn.utils.rnn.pack_padded_sequence(
            vectors, batch.lengths, batch_first=True, enforce_sorted=False
        )
        states = self._step_through(packed.data, packed.batch_sizes.tolist())
        return unpack(packed._replace(data=states), batch)

    def _padded(self, vectors: Tensor) -> Tensor:
        """A GPU waits for each kernel's launch and not for its arithmetic, so skipping padding only costs."""
        count, length, _ = vectors.shape
        with in_float32(vectors.device):
            if not (self.training and self.dropout):
                return self.gru(vectors.transpose(0, 1))[0].transpose(0, 1)
            states = self._step_through(vectors.transpose(0, 1).flatten(0, 1), [count] * length)
        return states.unflatten(0, (length, count)).transpose(0, 1)

    def _embed(self, words: Tensor) -> Tensor:
        vectors = self.words(words)
        if self.training and self.dropout:
            return vectors * dropout(torch.ones_like(vectors[:, :1]), self.dropout)
        return vectors

    def _step_through(self, inputs: Tensor, sizes: list[int]) -> Tensor:
        input_weight, state_weight, input_bias, state_bias = self.gru.all_weights[0]
        state = inputs.new_zeros(sizes[0], self.size)
        mask = dropout(torch.ones_like(state), self.dropout) if self.training and self.dropout else None
        states = []
        for word in functional.linear(inputs, input_weight, input_bias).split(sizes):
            if len(word) < len(state):
                state, mask = state[: len(word)], None if mask is None else mask[: len(word)]
            kept = state if mask is None else state * mask
            state = gru_gates(word, functional.linear(kept, state_weight, state_bias), state)
            states.append(state)
        return torch.cat(states)


def gru_gates(word: Tensor, recurrent: Tensor, state: Tensor) -> Tensor:
    """A GRU's next state, from the projections of the word and of the state."""
    if state.is_cuda:  # the same in one kernel, which is what `nn.GRUCell` calls
        return torch.ops.aten._thnn_fused_gru_cell(word, recurrent, state)[0]
    parts = [2 * state.shape[1], state.shape[1]]
    (word_gates, word_news), (gates, news) = word.split(parts, 1), recurrent.split(parts, 1)
    reset, keep = (word_gates + gates).sigmoid().chunk(2, 1)
    candidate = tanh(torch.addcmul(word_news, reset, news))
    return torch.addcmul(candidate, keep, state - candidate)


class AttentiveEncoder(nn.Module):
    """MFB's: learned and GloVe vectors side by side, an LSTM, and two glimpses over its states."""

    def __init__(self, words: int, word_size: int, size: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.size = 2 * size
        self.learned, self.words = Embedding(words, word_size), Words(words, word_size)
        self.lstm = nn.LSTM(2 * word_size, size, batch_first=True)
        self.dropout = Dropout(dropout)
        self.score = nn.Sequential(nn.Linear(size, hidden), nn.ReLU(), nn.Linear(hidden, 2))

    def forward(self, batch: Batch) -> Encoding:
        present = batch.words != PADDING
        # Unpacked, the LSTM runs as one fused kernel on the CPU too. Padding comes last and is masked.
        with in_float32(batch.words.device):
            states, _ = self.lstm(torch.cat([self.learned(batch.words).tanh(), self.words(batch.words)], -1))
        states = self.dropout(states) * present[..., None]
        maps = masked_softmax(self.score(states).mT, present)
        return Encoding(pool(maps, states).flatten(1), states, present)


def unpack(packed: nn.utils.rnn.PackedSequence, batch: Batch) -> Tensor:
    """`pad_packed_sequence` as one gather: that one copies slice by slice, which is slow to differentiate."""
    assert packed.unsorted_indices is not None
    starts = functional.pad(packed.batch_sizes.cumsum(0), (1, batch.words.shape[1]))[: batch.words.shape[1]]
    present = batch.words != PADDING
    rows = (starts.to(present.device) + packed.unsorted_indices[:, None]) * present
    return packed.data.index_select(0, rows.flatten()).unflatten(0, rows.shape) * present[..., None]
