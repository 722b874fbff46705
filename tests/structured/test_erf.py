import copy
import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from typer.testing import CliRunner

from air_cli.main import app
from air_eval.errors import AirError
from air_eval.models.features.resnet import ResNetTrunk
from air_eval.models.structured import erf, patches


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """A folder of five, for a network whose field is an even 8×8 square."""
    box = nn.Conv2d(3, 4, 8, stride=8).requires_grad_(False)
    box.weight.fill_(1)
    monkeypatch.setattr(erf, "load_resnet", lambda name, layer: ResNetTrunk([box], [0] * 3, [1] * 3))
    (tmp_path / "photos").mkdir()
    for number in range(5):
        Image.new("RGB", (20, 10)).save(tmp_path / "photos" / f"{number}.png")
    return tmp_path / "photos"


def test_influence_is_equation_19_of_the_dense_jacobian():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Tanh(), nn.Conv2d(4, 6, 3)).double()
    pixels = torch.randn(2, 3, 7, 9).double()
    for image, influence in zip(pixels, erf.pixel_influence(network, pixels, channels=3)):
        jacobian = torch.autograd.functional.jacobian(network, image)[[0, 2, 4], 1, 2]
        torch.testing.assert_close(influence, jacobian.square().sum(0).square().sum(0).sqrt())


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"layer_type": "basic", "downsample_in_first_stage": True},
        {"downsample_in_bottleneck": True, "hidden_act": "gelu"},
    ],
    ids=["bottleneck", "basic", "early stride and GELU"],
)
def test_patches_give_what_plain_autograd_does(design, monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setitem(patches._MOST_VALUES, "cpu", 2000)
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 24], depths=[2, 1, 2], **design)
    model = transformers.ResNetModel(config).double().requires_grad_(False)
    for name, values in model.state_dict().items():
        if "normalization" in name and values.ndim:
            values += torch.rand_like(values) - 0.5
    plain = ResNetTrunk([model.embedder, *model.encoder.stages], [0] * 3, [1] * 3).eval()
    patches.fold_normalisation(folded := copy.deepcopy(plain))
    pixels = torch.randn(1, 3, 131, 170).double()
    last = [side - 1 for side in plain(pixels).shape[2:]]
    for position in (None, (0, 0), last, (1, last[1])):
        (expected,) = erf.pixel_influence(plain, pixels, 7, position)
        found = erf._resnet_influence(folded, pixels, 7, position)
        assert expected.any()
        torch.testing.assert_close(found, expected, rtol=1e-7, atol=1e-12 * expected.max())


def test_the_field_of_one_convolution_is_its_kernel(photos):
    fields = erf.effective_receptive_field(photos, ["a"], size=32, sigma=0, position=(0, 3), limit=3)
    expected = np.zeros((32, 32))
    expected[:8, 24:] = 1 / 64
    np.testing.assert_allclose(fields.maps["a"], expected)
    assert (fields.photos, fields.available) == (3, 5)
    assert fields.summary["area_95"].tolist() == [61 / 32**2]
    with pytest.raises(AirError, match="4×4 positions"):
        erf.effective_receptive_field(photos, size=32, position=(4, 0))


def test_an_unreadable_photo_is_named_and_left_out(photos, caplog):
    (photos / "0.png").write_bytes(b"cut short")
    assert erf.effective_receptive_field(photos, ["a"], size=32).photos == 4
    assert "0.png" in caplog.text
    with pytest.raises(AirError, match="none of the chosen photos"):
        erf.effective_receptive_field(photos, limit=1)


def test_the_command_draws_a_figure_and_keeps_an_existing_one(photos, tmp_path):
    command = ["erf", str(photos), "--size", "32", "--out", str(tmp_path / "erf.png"), "--json"]
    result = json.loads(CliRunner().invoke(app, command).stdout)
    assert [row["layer"] for row in result["layers"]] == ["layer3", "layer4"]
    with Image.open(tmp_path / "erf.png") as figure:
        assert figure.width > figure.height
    assert "exists already" in str(CliRunner().invoke(app, command).exception)
