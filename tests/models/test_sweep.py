"""What must hold for every registered model that reads features."""

from dataclasses import replace

import msgspec
import pytest
import torch
from torch.testing import assert_close

from air_eval.models.checkpoint import Card, load_checkpoint, save_checkpoint
from air_eval.models.model import Progress
from air_eval.models.registry import create_model, find_model, list_models
from air_eval.models.training.loop import Optimiser
from air_eval.runtime.devices import Team, autocast, computing, pick_device
from tests.models.toy import SHAPE, alone, toy_batch

NAMES = list(list_models().query("features != 'pixels'")["name"])
LATE = Progress(5, 10)
pytestmark = pytest.mark.parametrize("name", NAMES)


def dropouts(name):
    return {
        key: 0.2 for key in find_model(name).presets["small"].settings.__struct_fields__ if "dropout" in key
    }


def make(name, **settings):
    torch.manual_seed(0)
    return create_model(name, SHAPE, "small", **settings), toy_batch(find_model(name).features == "grid")


def total(terms):
    return sum(value * weight for value, weight in terms.values())


def test_overfits_a_tiny_batch(name):
    model, batch = make(name)
    optimiser = Optimiser(model, find_model(name).presets["small"].recipe, Team(torch.device("cpu")))
    for _ in range(150):
        if optimiser.update(batch, LATE, rate=5e-3)["answer"].value < 0.1:
            if model.eval()(batch).logits.argmax(1).equal(batch.answers):
                return
            model.train()
    pytest.fail("The loss stayed high.")


def test_a_question_gives_the_same_output_alone_as_in_a_padded_batch(name):
    model, batch = make(name, **dropouts(name))
    together = model.eval()(batch)
    for row in range(len(batch)):
        single = model(alone(batch, row))
        assert_close(single.logits[0], together.logits[row], atol=1e-4, rtol=1e-4)
        if single.attention is not None:
            regions = single.attention.shape[1]
            assert_close(single.attention[0], together.attention[row, :regions])
            assert together.attention[row].sum().item() == pytest.approx(1, abs=1e-5)
            assert not together.attention[row, regions:].any()
        if single.frames is not None:
            assert_close(single.frames[0], together.frames[row, : single.frames.shape[1], :regions])


def test_is_deterministic_in_evaluation_and_not_in_training(name):
    model, batch = make(name, **dropouts(name))
    assert not model(batch).logits.equal(model(batch).logits)
    assert model.eval()(batch).logits.equal(model(batch).logits)


def test_survives_a_save_and_a_load(name, tmp_path):
    model, batch = make(name)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 10
    settings, recipe = find_model(name).presets["small"]
    card = Card(
        model=name,
        preset="small",
        settings=msgspec.to_builtins(settings),
        recipe=recipe,
        seed=0,
        shape=SHAPE,
        words=["é"],
        answers=["yes"],
        dataset="gqa",
        feature_kind="object",
    )
    save_checkpoint(tmp_path / "saved", model, card)
    loaded = load_checkpoint(tmp_path / "saved")
    assert loaded.card == card
    assert loaded.model(batch).logits.equal(model.eval()(batch).logits)


def test_trains_on_the_meta_device_at_the_papers_size(name):
    with torch.device("meta"):
        model = create_model(name, SHAPE)
    batch = toy_batch(find_model(name).features == "grid").to("meta")
    assert total(model.losses(batch, LATE)).is_meta


def test_evaluation_follows_the_device_of_its_input(name):
    """AiR-M's shapes depend on the data here, so it is the default device that is moved away."""
    model, batch = make(name)
    expected = model.eval()(batch).logits
    with torch.device("meta"):
        assert model(batch).logits.equal(expected)


@pytest.mark.parametrize("device", dict.fromkeys([torch.device("cpu"), pick_device()]), ids=str)
def test_gradients_are_finite_in_bfloat16(name, device):
    model, batch = make(name, **dropouts(name))
    with autocast(device, "bfloat16"):
        loss = total(model.to(device).losses(replace(batch, answers=batch.answers - 1).to(device), LATE))
    loss.backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


@pytest.mark.skipif(pick_device().type == "cpu", reason="needs a GPU")
def test_a_gpu_agrees_with_the_cpu(name):
    model, batch = make(name)
    results = []
    with computing(""):
        for device in ("cpu", pick_device()):
            model.to(device).train().zero_grad()
            total(model.losses(batch.to(device), LATE)).backward()
            gradients = [p.grad.cpu().clone() for p in model.parameters() if p.grad is not None]
            results.append([model.eval()(batch.to(device)).logits.cpu(), *gradients])
    assert_close(*results, atol=2e-3, rtol=2e-3)
