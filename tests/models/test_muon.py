import pytest
import torch

from air_eval.models.training.muon import Muon


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_a_step_is_torchs_own_and_in_float32_where_bfloat16_is_emulated(monkeypatch, has_bfloat16):
    monkeypatch.setattr(Muon, "_emulates_bfloat16", lambda _: not has_bfloat16)
    ours, theirs = (torch.zeros(24, 40, requires_grad=True) for _ in range(2))
    gradient = torch.randn(24, 40, generator=torch.Generator().manual_seed(0))
    ours.grad, theirs.grad = gradient.clone(), gradient.clone()
    Muon([ours], 1.0, 0.0, fused=True).step()
    torch.optim.Muon([theirs], 1.0, 0.0, ns_steps=4).step()
    assert (ours - theirs).norm() < 0.05 * theirs.norm()
    assert ours.equal(ours.bfloat16().float()) == has_bfloat16
