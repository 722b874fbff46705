"""The nine models against the paper's equations, one question at a time."""

import numpy as np
import pytest
import torch

import air_eval
from air_eval.errors import AirError
from air_eval.models.batch import Batch
from air_eval.models.model import Shape
from air_eval.models.structured.lenet import LENETS
from air_eval.models.structured.presets import DESIGNS
from air_eval.synthetic.world import WorldSize, write_world

GRID = (2, 3)


def batch_of(images, image_of, words, grid=GRID):
    return Batch(
        images=images,
        image_of=torch.tensor(image_of),
        present=torch.ones(images.shape[:2], dtype=torch.bool),
        boxes=torch.zeros(*images.shape[:2], 4),
        words=words,
        lengths=(words > 0).sum(1),
        grid=grid,
    )


def by_the_equations(name, model, cells, question):
    """The glimpses, the attention after each iteration, and the logits."""
    unary = model.unary
    projected = cells @ unary.cell.weight.T + unary.cell.bias
    scores = unary.output(projected.tanh() * unary.question(question).tanh()).T + model.prior
    beliefs = [scores.exp() if name == "sm" else scores.sigmoid()]
    if name.startswith(("mf", "lbp")):
        tables = model.pairwise(cells.view(1, *GRID, -1), question)
        for iterations in (1, 2):
            layer = (air_eval.MeanField if name.startswith("mf") else air_eval.BeliefPropagation)(iterations)
            beliefs.append(layer(scores.view(1, -1, *GRID), *tables).view_as(scores))
    maps = [belief / belief.sum(1, keepdim=True) for belief in beliefs]
    glimpses = torch.cat((maps[-1], maps[0])) if name.endswith("-sig") else maps[-1]
    fused = [
        fuse(glimpse[None] @ cells, question) for fuse, glimpse in zip(model.fusions, glimpses, strict=True)
    ]
    return glimpses, torch.stack(maps).mean(1), model.classify(torch.cat(fused, 1))[0]


@pytest.mark.parametrize("name", DESIGNS)
def test_a_batch_with_shared_images_and_questions_follows_the_equations(name):
    torch.manual_seed(0)
    settings = {"iterations": 2} if name.startswith(("mf", "lbp")) else {}
    model = air_eval.create_model(name, Shape(9, 4, 5), "small", **settings).double().eval()
    images, image_of = torch.randn(2, 6, 5).double(), [1, 0, 1]
    words = torch.tensor([[2, 3, 4], [2, 3, 4], [5, 6, 0]])
    output = model(batch_of(images, image_of, words))
    for row, image in enumerate(image_of):
        question = model.encoder(batch_of(images, [image], words[[row]])).vector
        glimpses, iterations, logits = by_the_equations(name, model, images[image], question)
        assert len(glimpses) == 1 + ("-" in name)
        torch.testing.assert_close(output.logits[row], logits)
        torch.testing.assert_close(output.attention[row], glimpses.mean(0))
        if name in ("sm", "sig"):
            assert output.frames is None
        else:
            torch.testing.assert_close(output.frames[row], glimpses if name == "sig-g2" else iterations)


def test_what_a_model_cannot_use_is_refused():
    with pytest.raises(AirError, match="no setting of sig named 'iterations'"):
        air_eval.create_model("sig", Shape(9, 4, 5), "small", iterations=2)
    model = air_eval.create_model("mf", Shape(9, 4, 5), "small")
    with pytest.raises(AirError, match="on a grid"):
        model(batch_of(torch.zeros(1, 6, 5), [0], torch.tensor([[2]]), grid=None))
    with pytest.raises(AirError, match="reads SHAPES' pixels"):
        air_eval.create_model("mf", Shape(9, 4, 5), "shapes")


@pytest.mark.parametrize("lenet", LENETS)
def test_a_lenets_corner_sees_its_own_cell_and_not_the_far_ones(lenet):
    torch.manual_seed(0)
    cells = torch.rand(1, 9, 300, requires_grad=True)
    features = LENETS[lenet](16, 50).eval()(cells)
    assert features.shape == (1, 9, 50)
    seen = torch.autograd.grad(features[0, 2].sum(), cells)[0].any(2).view(3, 3)
    assert seen[0, 2]
    assert not seen[2].any()
    assert not seen[:, 0].any()


def test_each_iteration_is_a_scored_frame(tmp_path):
    world = write_world(tmp_path / "world", WorldSize(train_scenes=5, val_scenes=2, observed=0))
    data = air_eval.load_dataset(world.questions("train"), world.features("grid"))
    settings = {"epochs": 1, "iterations": 4}
    run = air_eval.train("lbp-g2", data, tmp_path / "run", preset="small", settings=settings, quiet=True)
    study = air_eval.decompose(tmp_path / "study", world.questions("val"), world.scene_graphs("val"))
    attention = air_eval.attend(run.checkpoint, study, tmp_path / "LBP.npz")
    study = air_eval.score(study, attention.path).study
    assert study.source("LBP").info.frame_labels == tuple(f"t = {t}" for t in range(5))
    by_frame = study.frame_scores("LBP").pivot(index="row", columns="frame", values="air_e")
    whole = study.scores("LBP").set_index("row")["air_e"].dropna()
    np.testing.assert_allclose(by_frame.loc[whole.index, 4], whole, atol=1e-3)
    assert not np.allclose(by_frame.loc[whole.index, 0], whole, atol=1e-2)
