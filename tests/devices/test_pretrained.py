"""Every pretrained family, loaded from its folder onto a simulated GPU."""

from contextlib import suppress

import pytest

import air_eval
from air_eval.vlm.asking import Asking
from air_eval.vlm.decoder import Decoder
from tests.devices.test_bundled import assert_same_bundles
from tests.pretrained import tiny
from tests.pretrained.conftest import write_study
from tests.pretrained.test_attend import saved

pytest.importorskip("peft")
SIMPLER_SETTINGS = ("idefics3-thumbnail", "llava-pad-class-token", "llava-siglip", "gemma3")
"""Of models that are here with others."""
FAMILIES = [name for name in tiny.BUILDERS if name not in SIMPLER_SETTINGS]
pytestmark = pytest.mark.parametrize("folder", FAMILIES, indirect=True)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two photos, of which the first has two questions."""
    photos = write_study(tmp_path_factory.mktemp("devices")).photo("i0").parent
    step = {"operation": "find", "words": "cup", "regions": [{"box": [2, 2, 30, 25]}]}
    asked = [("i0", "What color is the cup?"), ("i0", "Is the cup red or blue?"), ("i1", "What is the cup?")]
    records = [
        {"question_id": str(number), "image": image, "question": text, "answer": "red", "steps": [step]}
        for number, (image, text) in enumerate(asked)
    ]
    return air_eval.decompose(None, steps=records, images=photos)


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    return saved(request.param, tmp_path_factory.mktemp("model"))


def allowed(model, study, methods):
    """Those that its family can give."""
    kept = []
    for name in methods:
        with suppress(air_eval.AirError):
            Asking.checked(name, generate=name == "lens").fitted(model, study)
            kept.append(name)
    return kept


def test_attend(folder, study, gpu, tmp_path):
    with gpu:
        model = air_eval.load_pretrained(folder)
        methods = allowed(model, study, ["contrast", "relative", "mean", "heads", "gradient", "rollout"])
        there = air_eval.attend(model, study, tmp_path / "gpu.npz", method=methods, layers=True)
        assert model.device.type == "cuda"
    here = air_eval.attend(folder, study, tmp_path / "cpu.npz", layers=True, device="cpu")
    assert_same_bundles(there.path, here.path)


def test_generate(folder, study, gpu, tmp_path):
    with gpu:
        if isinstance(model := air_eval.load_pretrained(folder), Decoder):
            # This one's random reply is a word for which its tiny tokenizer has no token.
            lens = ["lens"] * (model.model.config.model_type != "qwen3_5_moe")
            methods = allowed(model, study, ["contrast", "heads", *lens])
            air_eval.attend(
                model, study, tmp_path / "a.npz", method=methods, generate=True, max_tokens=3, layers=True
            )


def test_sweep(folder, study, gpu):
    with gpu:
        air_eval.sweep_heads(folder, study)


def test_causal(folder, study, gpu):
    with gpu:
        air_eval.causal_check(folder, study, limit=1)


def test_look(folder, study, gpu):
    with gpu:
        air_eval.look(study.photo("i0"), "What color is the cup?", model=folder, max_tokens=3)


def test_tune(folder, study, gpu, tmp_path):
    with gpu:
        tuned = air_eval.tune(folder, study, tmp_path / "t", epochs=2, limit=2, learning_rate=0.01)
        air_eval.attend(tuned.path, study, tmp_path / "a.npz", limit=1)
    assert gpu.calls["backward"]
