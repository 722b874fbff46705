"""The VQA network of Zhu et al. (2017, §3.4), with any of its kinds of attention."""

from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from air_eval.errors import AirError
from air_eval.models.batch import Batch, Output
from air_eval.models.layers.elementwise import Dropout
from air_eval.models.layers.encoders import RecurrentEncoder
from air_eval.models.layers.fusions import LowRank
from air_eval.models.layers.pooling import pool
from air_eval.models.model import Model, Settings, Shape, Share, Size
from air_eval.models.recipe import Positive
from air_eval.models.structured.crf import GridInference
from air_eval.models.structured.lenet import CELL_VALUES, LENETS
from air_eval.models.structured.potentials import PairwisePotentials, UnaryPotentials


class StructuredSettings(Settings, frozen=True, kw_only=True):
    """The defaults are the paper's network. `gain`, `prior`, `memory` and `count` are additions to it."""

    word_size: Size
    question_size: Size
    question_dropout: Share
    width: Size
    dropout: Share
    iterations: Annotated[int, msgspec.Meta(ge=0)] = 3
    lenet: Literal["pooled", "strided"] | None = None
    """The network that turns SHAPES' pixels into features."""
    lenet_filters: Size = 20
    lenet_size: Size = 50
    uniform: Positive | None = None
    """Start all weight matrices uniform within ± this."""
    gain: Positive = 1.0
    """Scales the first values of u and V."""
    prior: float = 0.0
    """Added to the unary log-odds. Well below 0, normalised sigmoids start out as selective as a softmax."""
    memory: float = 0.0
    """Added to the first bias of the GRU's update gate, so that early words reach the last state."""
    count: bool = False
    """Also show the classifier how much belief there is in all, which Eq. 5 divides away."""


class Design(NamedTuple):
    inference: type[GridInference] | None = None
    glimpses: int = 1
    with_unary: bool = False
    """Whether the normalised unary potential is one more glimpse, as in MF-SIG."""
    softmax: bool = False


class StructuredModel(Model):
    """The whole map is the mean of the glimpses. With inference, frame t is the belief after t iterations."""

    def __init__(self, design: Design, settings: StructuredSettings, shape: Shape) -> None:
        super().__init__()
        self.design, self.prior = design, settings.prior
        self.lenet, channels = _lenet(settings, shape)
        self.encoder = RecurrentEncoder(
            shape.words, settings.word_size, settings.question_size, settings.question_dropout
        )
        self.dropout = Dropout(settings.dropout)
        sizes = channels, settings.question_size, settings.width
        self.unary = UnaryPotentials(*sizes, design.glimpses)
        self.inference = design.inference(settings.iterations) if design.inference else None
        if self.inference:
            self.pairwise = PairwisePotentials(*sizes, design.glimpses)
            self.frame_kind = "iteration"
            self.frame_labels = tuple(f"t = {t}" for t in range(settings.iterations + 1))
        glimpses = design.glimpses * (1 + design.with_unary)
        self.fusions = nn.ModuleList(LowRank(*sizes, settings.dropout) for _ in range(glimpses))
        self.classify = nn.Linear(glimpses * settings.width, shape.answers)
        self.count = nn.Linear(glimpses, shape.answers) if settings.count else None
        self._initialise(settings)

    def forward(self, batch: Batch) -> Output:
        question = self._encode(batch)
        features, log_odds = self._infer(batch, question)
        final = torch.cat((log_odds[-1], log_odds[0]), 1) if self.design.with_unary else log_odds[-1]
        maps = self._normalise(final)
        contexts = pool(maps, features).unbind(1)
        fused = torch.cat([fuse(context, question) for fuse, context in zip(self.fusions, contexts)], 1)
        logits = self.classify(self.dropout(fused))
        if self.count:
            logits = logits + self.count(final.logsumexp(-1))
        if self.inference:
            return Output(logits, maps.mean(1), self._normalise(log_odds).mean(2).transpose(0, 1))
        return Output(logits, maps.mean(1), maps if self.design.glimpses > 1 else None)

    def _infer(self, batch: Batch, question: Tensor) -> tuple[Tensor, Tensor]:
        """Each question's (B, N, C) features, and the (T+1, B, glimpses, N) log-odds."""
        if batch.grid is None:
            raise AirError("Structured attention needs features on a grid, and these are proposals.")
        images = self.lenet(batch.images)
        features = batch.per_question(images)
        cells, image_of = (images, batch.image_of) if len(images) < len(batch) else (features, None)
        inputs = self.dropout(cells).unflatten(1, batch.grid), self.dropout(question), image_of
        unary = self.unary(*inputs)
        unary = unary.to(torch.promote_types(unary.dtype, torch.float32)) + self.prior
        log_odds = self.inference.log_odds(unary, *self.pairwise(*inputs)) if self.inference else unary[None]
        return features, log_odds.flatten(-2)

    def _normalise(self, log_odds: Tensor) -> Tensor:
        """b / Σb as a softmax of ln b, which holds where every belief would underflow."""
        return (log_odds if self.design.softmax else functional.logsigmoid(log_odds)).softmax(-1)

    def _encode(self, batch: Batch) -> Tensor:
        """On the CPU, a run of equal questions is encoded once. On a GPU, finding the runs would stall it."""
        if not batch.words.is_cpu:
            return self.encoder(batch).vector
        starts = question_starts(batch.words)
        distinct = replace(batch, words=batch.words[starts], lengths=batch.lengths[starts])
        return self.encoder(distinct).vector.index_select(0, starts.cumsum(0) - 1)

    @torch.no_grad()
    def _initialise(self, settings: StructuredSettings) -> None:
        for name, parameter in self.named_parameters():
            if settings.uniform and parameter.ndim > 1 and name != "encoder.words.weight":
                parameter.uniform_(-settings.uniform, settings.uniform)
            if name.endswith(".output.weight"):
                parameter.mul_(settings.gain)
        self.encoder.gru.get_parameter("bias_hh_l0").chunk(3)[1].add_(settings.memory)


def question_starts(words: Tensor) -> Tensor:
    """(B,) True where a question differs from the one before it."""
    return functional.pad((words[1:] != words[:-1]).any(1), (1, 0), value=True)


def _lenet(settings: StructuredSettings, shape: Shape) -> tuple[nn.Module, int]:
    """The network before the attention, and the channels that it gives."""
    if settings.lenet is None:
        return nn.Identity(), shape.channels
    if shape.channels != CELL_VALUES:
        raise AirError("The LeNet reads SHAPES' pixels. For stored features, choose a preset without it.")
    return LENETS[settings.lenet](settings.lenet_filters, settings.lenet_size), settings.lenet_size
