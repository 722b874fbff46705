"""A model that never sees the image: what the wording of the questions alone gives away."""

from torch import nn

from air_eval.models.backbones.composed import BackboneSettings, recurrent_encoder
from air_eval.models.batch import Batch, Output
from air_eval.models.layers.elementwise import Dropout
from air_eval.models.layers.fusions import projection
from air_eval.models.model import Model, Shape


class QuestionOnly(Model):
    def __init__(self, settings: BackboneSettings, shape: Shape) -> None:
        super().__init__()
        self.encoder = recurrent_encoder(settings, shape)
        self.classify = nn.Sequential(
            projection(self.encoder.size, settings.width, settings.dropout),
            Dropout(settings.dropout),
            nn.Linear(settings.width, shape.answers),
        )

    def forward(self, batch: Batch) -> Output:
        return Output(self.classify(self.encoder(batch).vector))
