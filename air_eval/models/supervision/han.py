"""HAN (Qiao, Dong and Xu 2018): a network learns human attention, then makes targets for every question."""

import torch
from torch import Tensor, nn

from air_eval.models.backbones.composed import BackboneSettings, recurrent_encoder
from air_eval.models.batch import Batch, Output
from air_eval.models.layers.fusions import LowRank
from air_eval.models.layers.pooling import masked_softmax
from air_eval.models.model import Loss, Model, Progress, Settings, Shape, Size, Weight, answer_loss
from air_eval.models.supervision.base import Supervised


class HanSettings(Settings, frozen=True, kw_only=True):
    human_weight: Weight = 1.0
    human_maps: Size = 3
    """The coarse maps that the teacher refines into one."""
    human_epochs: Size = 30


class HumanAttention(Model):
    """Low-rank pooling, several coarse maps, and a GRU across them. It gives no answer.

    The GRU runs on each region alone, with shared weights, because proposals have no fixed order.
    """

    def __init__(self, settings: BackboneSettings, shape: Shape, maps: int, hidden: int = 8) -> None:
        super().__init__()
        self.encoder = recurrent_encoder(settings, shape)
        self.fusion = LowRank(shape.channels, self.encoder.size, settings.width, settings.dropout)
        self.coarse = nn.Linear(settings.width, maps)
        self.refine = nn.GRU(1, hidden, batch_first=True)
        self.score = nn.Linear(hidden, 1)
        # The GRU's state is within ±1, so default weights could give only nearly uniform maps.
        nn.init.normal_(self.score.weight)

    def forward(self, batch: Batch) -> Output:
        regions = batch.per_question(self.fusion.left(batch.images))
        coarse = self.coarse(regions * self.fusion.right(self.encoder(batch).vector)[:, None])
        _, state = self.refine(coarse.flatten(0, 1)[..., None])
        scores = self.score(state[0]).view(len(batch), 1, -1)
        attention = masked_softmax(scores, batch.per_question(batch.present))[:, 0]
        return Output(attention[:, :0], attention)

    def losses(self, batch: Batch, progress: Progress) -> dict[str, Loss]:
        assert batch.human is not None
        return {"human": Loss(squared_error(self(batch).attention, batch.human))}


class Han(Supervised):
    def __init__(self, network: Model, human: HumanAttention, settings: HanSettings) -> None:
        super().__init__(network)
        self.human, self.settings = human.requires_grad_(False), settings

    def teacher(self) -> tuple[Model, int]:
        return self.human, self.settings.human_epochs

    def losses(self, batch: Batch, progress: Progress) -> dict[str, Loss]:
        output = self(batch)
        with torch.no_grad():
            target = self.human.eval()(batch).attention
        attention = Loss(squared_error(output.attention, target), self.settings.human_weight)
        return {"answer": answer_loss(output, batch), "attention": attention}


def squared_error(attention: Tensor, target: Tensor) -> Tensor:
    """Summed over the regions, so that its weight means the same for any number of them."""
    return (attention - target).square().sum(1).mean()
