"""The simulated GPU refuses what CUDA does, and finds mistakes that are planted in the product."""

import pytest
import torch

import air_eval
from air_eval.loss import tensors
from air_eval.models.batch import Batch
from air_eval.models.model import Progress
from tests.models.toy import SHAPE, toy_batch
from tests.simulated_gpu import WrongDevice

REFUSED = {
    "a sum": lambda there: there + torch.ones(3),
    "an array": lambda there: there[1:].numpy(),
    "an index on the GPU": lambda there: torch.ones(3)[there.long()],
    "gathering": lambda there: there.gather(0, torch.tensor([0])),
    "assigning by index": lambda there: there.__setitem__([0, 1], torch.ones(2)),
    "stacking numbers": lambda there: torch.stack([there.sum(), torch.tensor(1.0)]),
    "a module that stayed": lambda there: torch.nn.Linear(3, 1)(there),
    "a generator": lambda there: torch.rand(3, device=there.device, generator=torch.Generator()),
}


@pytest.mark.parametrize("mistake", REFUSED.values(), ids=REFUSED)
def test_what_cuda_refuses_is_refused(mistake, gpu):
    with gpu, pytest.raises(WrongDevice):
        mistake(torch.ones(3, device="cuda"))


def test_what_cuda_allows_is_allowed(gpu):
    with gpu:
        here = torch.ones(3)
        there = here.to("cuda")
        there[:2] = here[:2]
        layer = torch.nn.Linear(3, 1).to("cuda")
        layer(there[torch.tensor([0, 1, 2])] * torch.tensor(2.0)).backward()
        assert (here.is_cpu, layer.weight.grad.device.type) == (True, "cuda")
        assert layer.weight.grad.cpu().numpy().tolist() == [[2, 2, 2]]


def test_a_field_that_is_left_behind_is_found(gpu, monkeypatch):
    monkeypatch.setattr("air_eval.models.batch.ON_HOST", ("lengths", "steps", "targets"))
    with gpu, pytest.raises(WrongDevice, match="mixes devices"):
        model = air_eval.create_model("updown-air-m", SHAPE, "small").to("cuda")
        model.losses(Batch.to(toy_batch(), "cuda"), Progress(5, 10))


@pytest.mark.parametrize("mistake", [lambda one: one * torch.ones(one.shape), torch.Tensor.cpu])
def test_a_mistake_in_a_backward_pass_is_found(mistake, gpu, monkeypatch):
    right = tensors._MeanSquare.backward
    monkeypatch.setattr(
        tensors._MeanSquare, "backward", lambda context, one: (mistake(right(context, one)[0]),)
    )
    with gpu:
        maps = torch.rand(2, 2, device="cuda", requires_grad=True)
        score = air_eval.air_e(maps, [50, 0, 100, 50], size=(100, 100))
        with pytest.raises(WrongDevice):
            score.backward()
