"""ASM (Zhang, Niebles and Soto 2019): one map, drawn towards all the regions that the question involves."""

from air_eval.models.batch import Batch
from air_eval.models.model import Loss, Model, Progress, answer_loss
from air_eval.models.supervision.base import Supervised, ThetaSettings, theta_at, whole_divergence


class Asm(Supervised):
    needs_programs = True

    def __init__(self, network: Model, settings: ThetaSettings) -> None:
        super().__init__(network)
        self.settings = settings

    def losses(self, batch: Batch, progress: Progress) -> dict[str, Loss]:
        output = self(batch)
        attention = Loss(whole_divergence(output, batch), theta_at(self.settings, progress))
        return {"answer": answer_loss(output, batch), "attention": attention}
