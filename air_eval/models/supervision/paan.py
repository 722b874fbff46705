"""PAAN (Patro et al. 2020): attention learns to pass for the model's own Grad-CAM map."""

from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from air_eval.models.batch import Batch, Output
from air_eval.models.layers.pooling import normalised
from air_eval.models.model import Loss, Model, Progress, Settings, Share, Weight, answer_loss
from air_eval.models.supervision.base import Supervised


class PaanSettings(Settings, frozen=True, kw_only=True):
    adversarial_weight: Weight = 10.0
    warm_start: Share = 0.25
    """The share of the run that trains on answers alone, until Grad-CAM means something."""


class Paan(Supervised):
    """The two players share one optimiser: the gradient changes sign between discriminator and attention."""

    def __init__(self, network: Model, settings: PaanSettings) -> None:
        super().__init__(network)
        self.settings = settings
        self.discriminator = nn.Sequential(nn.Linear(1, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1))

    def losses(self, batch: Batch, progress: Progress) -> dict[str, Loss]:
        if progress.step < self.settings.warm_start * progress.total:
            answer = answer_loss(self(batch), batch)
            return {"answer": answer, "adversarial": Loss(torch.zeros_like(answer.value), 0.0)}
        output, explanation = grad_cam(self.network, batch)
        assert output.attention is not None
        loss = self.discriminator_loss(explanation, output.attention, batch.per_question(batch.present))
        return {
            "answer": answer_loss(output, batch),
            "adversarial": Loss(loss, self.settings.adversarial_weight),
        }

    def discriminator_loss(self, explanation: Tensor, attention: Tensor, present: Tensor) -> Tensor:
        """−mean_i [log D(cam_i) + log(1 − D(α_i))], with maps scaled so that uniform is 1."""
        regions = present.sum(1, keepdim=True)
        reversed_gradient = 2 * attention.detach() - attention
        maps = torch.stack([explanation, reversed_gradient]) * regions
        real, fake = self.discriminator(maps[..., None])[..., 0].float()
        counted = present & (explanation.sum(1, keepdim=True) > 0)
        return ((functional.softplus(-real) + functional.softplus(fake)) * counted / regions).sum(1).mean()


def grad_cam(network: Model, batch: Batch) -> tuple[Output, Tensor]:
    """The output, and ReLU(Σ_k mean_j(∂score/∂v_jk) v_ik), normalised, for the right answer's score."""
    assert batch.answers is not None
    images, present = batch.per_question(batch.images), batch.per_question(batch.present)
    # The gradient of a shift added to every region is the sum of the regions' gradients.
    shift = torch.zeros_like(images[:, :1], requires_grad=True)
    own = torch.arange(len(batch), device=images.device)
    boxes = batch.per_question(batch.boxes)
    output = network(replace(batch, images=images + shift, image_of=own, present=present, boxes=boxes))
    answers = batch.answers.argmax(1) if batch.answers.is_floating_point() else batch.answers
    scores = output.logits.gather(1, answers.clamp_min(0)[:, None])[:, 0] * (answers >= 0)
    (weights,) = torch.autograd.grad(scores.sum(), shift, retain_graph=True)
    return output, normalised((images * weights).sum(2).relu() * present)
