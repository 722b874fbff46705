"""The bundled models, their features and the loss, on a simulated GPU and against the CPU."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

import air_eval
from air_eval.models.data.shapes import shapes_dataset
from air_eval.models.features.settings import Extractor
from air_eval.models.train import Session
from air_eval.models.training.loop import OPTIMIZERS
from air_eval.synthetic import shapes
from air_eval.synthetic.world import WorldSize, write_world
from tests.features.test_photos import write_resnet
from tests.models.test_sweep import dropouts
from tests.steps import test_masks as masks

pytestmark = [pytest.mark.filterwarnings("ignore:'pin_memory'"), masks.pytestmark]
MODELS = air_eval.list_models().set_index("name")["features"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    size = WorldSize(train_scenes=2, val_scenes=2, observed=8, proposals=6)
    return write_world(tmp_path_factory.mktemp("devices") / "world", size)


@pytest.fixture(scope="module")
def study(world):
    study = air_eval.decompose(None, world.questions("val"), world.scene_graphs("val"), synthetic=True)
    air_eval.score_gaze(study, world.scanpaths("val"), simulated=True)
    return study


@pytest.fixture(scope="module")
def datasets(world):
    files = {"questions": world.questions("val"), "scene_graphs": world.scene_graphs("val")}
    return {
        kind: air_eval.load_dataset(features=world.features(kind), **files) for kind in ("object", "grid")
    }


@pytest.fixture
def photos(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for number, pixels in enumerate(
        np.random.default_rng(0).integers(256, size=(2, 40, 70, 3), dtype=np.uint8)
    ):
        Image.fromarray(pixels).save(folder / f"{number}.png")
    return folder


def on_both(gpu, run):
    with gpu:
        there = run("cuda")
    return there, run("cpu")


def assert_same_bundles(first, second):
    with np.load(first) as one, np.load(second) as other:
        assert list(one) == list(other)
        for name in one:
            if getattr(one[name], "dtype", np.dtype(int)).kind == "f":
                np.testing.assert_allclose(one[name], other[name], atol=1e-3, err_msg=name)


@pytest.mark.parametrize("name", MODELS.index)
def test_a_model_trains_predicts_and_attends(name, datasets, study, gpu, tmp_path):
    data = datasets["grid" if MODELS[name] == "grid" else "object"]
    options = {
        "settings": {"epochs": 1, "batch_size": 16} | dropouts(name),
        "validation": data,
        "quiet": True,
    }
    if name == "updown-han":
        options["human"] = air_eval.human_dataset(study, data.images.path)
        options["settings"]["human_epochs"] = 1
    with gpu:
        run = air_eval.train(name, data, tmp_path / "run", preset="small", **options).checkpoint
    assert gpu.calls["backward"]
    there, here = on_both(gpu, lambda device: air_eval.predict(run, data, device=device).answers)
    pd.testing.assert_series_equal(there["confidence"], here["confidence"], atol=1e-4)
    if name != "question-only":
        assert_same_bundles(
            *on_both(gpu, lambda on: air_eval.attend(run, study, tmp_path / f"{on}.npz", device=on).path)
        )


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_an_optimiser_is_saved_and_resumed(optimizer, datasets, gpu, tmp_path, monkeypatch):
    settings, end_epoch = {"epochs": 2, "batch_size": 32, "optimizer": optimizer}, Session._end_epoch

    def train():
        return air_eval.train(
            "updown-o-soft", datasets["object"], tmp_path, preset="small", settings=settings, resume=True
        )

    with gpu:
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(
                Session, "_end_epoch", lambda run, row: 1 / (2 - row["epoch"]) and end_epoch(run, row)
            )
            train()
        assert len(train().history) == 2


@pytest.mark.parametrize("preset", ["shapes", "shapes-better"])
def test_structured_attention_learns_from_pixels(preset, gpu, tmp_path):
    queries = ["(is red (above circle))", "(is square (left_of (below blue)))"] * 2
    data = shapes_dataset(
        {"train": shapes.generate(queries, [True, True, False, False])}, augment_avoiding=[]
    )
    with gpu:
        run = air_eval.train("lbp-g2", data, tmp_path, preset=preset, settings={"epochs": 1}, quiet=True)
    there, here = on_both(gpu, lambda device: air_eval.predict(run.checkpoint, data, device=device).answers)
    pd.testing.assert_frame_equal(there, here, atol=1e-4)


@pytest.mark.parametrize("proposals", [None, 3])
def test_features(proposals, photos, gpu, tmp_path):
    options = {"proposals": proposals, "detector": write_detector(tmp_path / "detr")} if proposals else {}
    extractor = Extractor(write_resnet(tmp_path / "resnet"), size=64, **options)
    there, here = on_both(gpu, lambda on: air_eval.make_features(photos, tmp_path / on, extractor, device=on))
    np.testing.assert_allclose(there.store["1"].features, here.store["1"].features, atol=1e-3)


def write_detector(folder):
    import transformers as hf

    backbone = hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"]
    )
    sizes = {
        "d_model": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 8,
        "decoder_ffn_dim": 8,
    }
    hf.DetrForObjectDetection(
        hf.DetrConfig(backbone_config=backbone, num_queries=5, **sizes)
    ).save_pretrained(folder)
    hf.DetrImageProcessorPil(size={"shortest_edge": 64, "longest_edge": 128}).save_pretrained(folder)
    return str(folder)


def test_receptive_fields(photos, gpu, tmp_path):
    options = {"resnet": write_resnet(tmp_path / "resnet"), "size": 64}
    there, here = on_both(
        gpu, lambda on: air_eval.effective_receptive_field(photos, device=on, **options).maps
    )
    assert_close(there, here)


def value_and_gradient(score, shape):
    def run(device):
        maps = torch.rand(shape, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
        value = score(maps)
        value.nansum().backward()
        assert value.device.type == maps.grad.device.type == device
        return value.detach().cpu(), maps.grad.cpu()

    return run


@pytest.mark.parametrize("frames", [None, "steps"])
@pytest.mark.parametrize("fit", ["stretch", "pad", "crop", "boxes"])
def test_the_loss(fit, frames, gpu):
    _, study, ids = masks.world(0)
    loss, boxes = air_eval.AirLoss(study), torch.tensor([[[0, 0, 0.6, 0.6], [0.3, 0.3, 1, 1]]] * len(ids))

    def score(maps):
        if fit == "boxes":
            return loss(ids, maps, boxes.to(maps.device), frames=frames)
        return loss(ids, maps, frames=frames, fit=fit) + loss.scores(ids, list(maps), frames=frames).nansum()

    shape = (len(ids), *[4] * bool(frames), *([2] if fit == "boxes" else [5, 5]))
    assert_close(*on_both(gpu, value_and_gradient(score, shape)), equal_nan=True)


@pytest.mark.parametrize("regions", ["boxes", "masks", "steps", "under proposals"])
def test_air_e(regions, gpu):
    def score(maps):
        boxes = torch.tensor([[0, 0, 8, 9], [5, 3, 20, 10]], device=maps.device)
        if regions == "masks":
            return air_eval.air_e(maps, torch.ones(2, 10, 20, device=maps.device).tril() > 0)
        if regions == "steps":
            step = air_eval.Step("find", regions=[air_eval.Region(box=(0, 0, 8, 9))])
            return air_eval.air_e(maps, [[step, step], [step]], size=(20, 10))
        if regions == "under proposals":
            return air_eval.air_e(maps[:, 0, :2], boxes, size=(20, 10), boxes=boxes.expand(2, 2, 4))
        return air_eval.air_e(maps, boxes, size=(20, 10))

    assert_close(*on_both(gpu, value_and_gradient(score, (2, 3, 4))), equal_nan=True)
