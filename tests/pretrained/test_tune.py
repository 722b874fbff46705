"""`air tune`, and the marks on what a tuned model is scored on."""

import io
import json
import shutil
from inspect import signature
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import air_eval
from air_cli import tune as command
from air_eval.errors import AirError
from air_eval.formats.photos import read_photo
from air_eval.tuning import tune as tuning
from air_eval.tuning.loop import Loop
from air_eval.vlm import loading
from air_eval.vlm.repository import Repository
from air_eval.vlm.tuned import Overlap, TrainingPhoto, Tuning, read_tuning, thumbnail
from tests.pretrained import tiny
from tests.pretrained.test_attend import air, saved

pytest.importorskip("peft")

QUICK = {"epochs": 1, "batch_size": 3, "limit": 4, "learning_rate": 0.02, "device": "cpu"}


@pytest.fixture
def base(tmp_path):
    return saved("idefics3-thumbnail", tmp_path / "base")


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


def are_same(first, second):
    return all(torch.equal(one, weights(second)[name]) for name, one in weights(first).items())


def cups(photos, **changes):
    """A study of one question on each photo."""
    step = {"operation": "find", "words": "cup", "regions": [{"box": [2, 2, 20, 20]}]}
    record = {"question": "What color is the cup?", "answer": "red", "steps": [step]} | changes
    records = [record | {"question_id": path.stem, "image": path.name} for path in sorted(photos.iterdir())]
    return air_eval.decompose(None, steps=records, images=photos)


def test_tuning_raises_the_steps_scores_and_goes_into_evaluate(study, base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ("--epochs", 6, "--learning-rate", 0.02, "--resolution", 48)
    result = air("tune", "base", study.path, "--out", "steps", *options)
    air("tune", "base", study.path, "--out", "control", "--weight", 0, *options)
    assert (result["photos"], result["questions"], result["answers"], result["steps"]) == (6, 13, 13, 18)
    assert result["left_out"] == {"no question text": 1, "no photo": 1}
    assert result["steps_left_out"] == {"no region": 2, "named by no word": 6}
    history = result["history"]
    assert len(history) == 24 and history[0]["weight"] == 10 and 0 < history[-1]["weight"] < 0.05
    assert {path.name for path in (tmp_path / "steps").iterdir()} == {
        *("adapter_config.json", "adapter_model.safetensors", "history.csv", "tuning_config.json")
    }
    monkeypatch.chdir(study.path)  # The adapter still finds its base.
    monkeypatch.setattr("air_eval.evaluating.evaluate.report", Mock())
    rows = air_eval.evaluate(study, [base, tmp_path / "control", tmp_path / "steps"]).sources
    assert rows["marks"].tolist()[1:] == ["see warning", "supervised, see warning"]
    assert rows["accuracy"].tolist()[1:] == [1, 1]
    own = {name: study.scores(name)["own_step"].mean() for name in rows["source"]}
    assert own["steps"] > max(own["control"], own["base"]) + 0.3
    settings = study.sources["steps"].info.settings
    assert (settings["training photos"], settings["resolution"]) == ("6 of 6", "48")
    assert "though not on the regions" in study.sources["control"].info.warnings[0]


@pytest.mark.parametrize(
    "name, options",
    [
        *((name, {}) for name in ("blip", "llava-next", "qwen3-vl-moe", "gemma3", "mllama")),
        ("paligemma2", {"method": "contrast"}),
        ("qwen2-vl", {"precision": "bfloat16"}),
        ("qwen2-vl", {"precision": "float16"}),
        ("idefics3-thumbnail", {"quantise": "4bit"}),
    ],
)
def test_the_saved_adapter_is_the_model_that_was_trained(name, options, study, tmp_path, monkeypatch):
    if "quantise" in options:
        pytest.importorskip("bitsandbytes")
    loops, step = [], Loop.step
    monkeypatch.setattr(Loop, "step", lambda loop, photos: loops.append(loop) or step(loop, photos))
    folder = air_eval.tune(saved(name, tmp_path / "base"), study, tmp_path / "t", **QUICK | options).path
    assert not any("vis" in key for key in weights(folder))
    assert all(one.any() for key, one in weights(folder).items() if "lora_B" in key and ".1." in key)
    method = options.get("method", "mean")
    loaded = air_eval.load_pretrained(
        folder, device="cpu", **{k: v for k, v in options.items() if v != method}
    )
    with torch.no_grad():
        ours, theirs = (
            air_eval.AttentionMaps(loaded, study, method=method)(["0cup0"]),
            loops[0]._maps(["0cup0"]),
        )
    tolerance = 0.1 if options.keys() - {"method"} else 1e-4
    assert (ours.steps[0] - theirs.steps[0]).norm() <= tolerance * theirs.steps[0].norm()


def test_a_stopped_run_resumes_to_the_same_weights_and_seeds_decide_them(study, base, tmp_path, monkeypatch):
    options, before = QUICK | {"epochs": 2}, torch.get_rng_state()
    whole = air_eval.tune(base, study, tmp_path / "whole", **options, cache=0)
    assert torch.equal(before, torch.get_rng_state())
    assert not are_same(whole.path, air_eval.tune(base, study, tmp_path / "other", **options, seed=1).path)
    done, step, out = [], Loop.step, tmp_path / "stopped"

    def stopping(loop, photos):
        done.append(len(loop.history))
        step(loop, photos)
        if len(done) in (2, 5, 8):
            raise KeyboardInterrupt

    monkeypatch.setattr(Loop, "step", stopping)
    monkeypatch.setattr(tuning, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(KeyboardInterrupt):
        air_eval.tune(base, study, out, **options, weight=3)
    with pytest.raises(AirError, match=r"unfinished run has weight '3.0', not '10.0'"):
        air_eval.tune(base, study, out, **options)
    with pytest.raises(AirError, match="has not finished"):
        air_eval.attend(out, study, tmp_path / "a.npz")
    with pytest.raises(KeyboardInterrupt):
        air_eval.tune(base, study, out, **options, replace=True)
    resumed = air_eval.tune(base, study, out, **options)
    assert done == [0, 1, 0, 1, 2, 2, 3]
    assert are_same(whole.path, out) and resumed.history.equals(whole.history)


def test_faults_are_found_before_the_model_loads(study, base, tmp_path, monkeypatch):
    done = air_eval.tune(base, study, tmp_path / "done", **QUICK).path
    photos, thinker = tmp_path / "photos", shutil.copytree(base, tmp_path / "thinker")
    (thinker / "chat_template.jinja").write_text((base / "chat_template.jinja").read_text() + "<think>")
    wordless = [{"operation": "find", "words": "dog", "regions": [{"box": [2, 2, 20, 20]}]}]
    monkeypatch.setattr(loading, "load_weights", lambda *_, **__: pytest.fail("loaded"))
    for changes, message in [
        ({"out": done}, "exists already"),
        ({"out": base}, "holds a whole model"),
        ({"out": photos / "i0.png"}, "is a file"),
        ({"model": done}, "is an adapter"),
        ({"model": thinker}, "does not think"),
        ({"model": air_eval.adapt(*tiny.build("blip"))}, "name or folder"),
        ({"method": "gradient"}, "contrast, relative, mean"),
        ({"weight": float("nan")}, "weight="),
        ({"epochs": 1.5}, "epochs="),
        ({"learning_rate": 0}, "learning_rate="),
        ({"batch_size": 0}, "batch size"),
        ({"cache": -1}, "cache="),
        ({"study": cups(photos, answer=None), "weight": 0}, "6 no right answer|no right answer.*6"),
        ({"study": cups(photos, steps=wordless)}, "named by no word"),
    ]:
        with pytest.raises(AirError, match=message):
            air_eval.tune(**{"model": base, "study": study, "out": tmp_path / "new"} | changes)
    assert not (tmp_path / "new").exists()


def test_a_gradient_that_is_not_finite_stops_the_run(study, base, tmp_path):
    with pytest.raises(AirError, match="not finite"):
        air_eval.tune(base, study, tmp_path / "t", **QUICK | {"learning_rate": 1e30})
    assert not (tmp_path / "t" / "adapter_config.json").exists()


def test_an_update_that_overflows_float16_is_named(study, base, tmp_path, monkeypatch, caplog):
    scaler = torch.amp.GradScaler
    monkeypatch.setattr(
        torch.amp, "GradScaler", lambda device, _, **options: scaler(device, 2.0**40, **options)
    )
    air_eval.tune(base, study, tmp_path / "t", **QUICK | {"limit": 1}, precision="float16")
    assert "update 1 is not finite in float16" in caplog.text


def test_training_photos_are_known_by_their_content(study, base, tmp_path):
    (other := tmp_path / "other").mkdir()
    shutil.copy(study.photo("i2"), other / "i0.png")
    folder = air_eval.tune(base, study, tmp_path / "t", **QUICK | {"limit": 2}).path  # on i0 and i1

    def info(**options):
        scored = cups(other)
        air_eval.score(
            scored, air_eval.attend(folder, scored, tmp_path / "a.npz", replace=True, **options).path
        )
        return scored.sources["a"].info

    assert not info().supervised and "training photos" not in info().settings
    Image.open(study.photo("i1")).resize((250, 150)).save(other / "renamed.jpg")
    for found in info(), info(generate=True, max_tokens=2):
        assert found.supervised and found.settings["training photos"] == "1 of 2"
    for check in air_eval.sweep_heads, air_eval.causal_check:
        assert "of 1 of these 2 photos" in check(folder, cups(other)).warnings[0]
    looked = air_eval.look(other / "renamed.jpg", "What color is the cup?", model=folder, max_tokens=2)
    assert looked.settings["tuned on this photo"] == "supervised"
    (folder / "tuning_config.json").write_text(json.dumps({"photos": [{"image_id": "i0"}]}))
    with pytest.raises(AirError, match="is damaged"):
        info()


def test_a_stored_record_of_tuning_still_knows_its_photos(study):
    stored = read_tuning(Repository(str(Path(__file__).parents[1] / "fixtures/tuning-v1")))
    thumbnails = [thumbnail(Image.open(study.photo(f"i{number}"))) for number in range(6)]
    assert (stored.resolution, stored.overlap(thumbnails)) == (48, Overlap(6, trained=2, supervised=2))


def test_real_photos_are_told_from_each_other_and_not_from_their_small_copies(data):
    photos = [read_photo(path) for path in sorted((data / "gqa_photos" / "images").iterdir())[:60]]
    tuned, copies = Tuning(photos=tuple(TrainingPhoto("", thumbnail(one), True) for one in photos[:20])), []
    for photo in photos:
        photo.resize((224, 224), Image.Resampling.NEAREST).save(file := io.BytesIO(), "JPEG", quality=50)
        copies.append(thumbnail(Image.open(file)))
    assert (tuned.overlap(copies[:20]).supervised, tuned.overlap(copies[20:]).trained) == (20, 0)


def test_new_pictures_that_look_like_the_training_ones_are_not_marked():
    rng, pages = np.random.default_rng(0), np.full((300, 96, 64), 255, np.uint8)
    pages[:, ::4] = np.where(np.arange(64) < rng.integers(30, 64, (300, 24, 1)), 180, 255)
    seen = [thumbnail(Image.fromarray(page)) for page in pages]
    twins = [bytes([one[0] - 1]) + one[1:] for one in seen[:50]]
    known = [TrainingPhoto("", one, row < 30) for row, one in enumerate(seen[:200] + twins + seen[:40])]
    tuned = Tuning(photos=tuple(known))
    assert tuned.overlap(seen[200:]) == Overlap(100)
    assert tuned.overlap(seen) == Overlap(300, 200, 30)
    assert tuned.overlap([one[:-1] + bytes([one[-1] - 3]) for one in seen[:200]]) == Overlap(200, 200, 30)


def test_the_command_has_the_librarys_defaults():
    ours, theirs = signature(command.tune).parameters, signature(air_eval.tune).parameters
    shared = theirs.keys() - {"loading"}
    assert {name: ours[name].default for name in shared} == {name: theirs[name].default for name in shared}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_a_gpu_trains_as_the_cpu_does(precision, study, base, tmp_path):
    on_cpu = air_eval.tune(base, study, tmp_path / "cpu", **QUICK).history
    on_gpu = air_eval.tune(base, study, tmp_path / "gpu", **QUICK | {"device": "cuda"}, precision=precision)
    np.testing.assert_allclose(on_gpu.history, on_cpu, rtol=0.1, atol=0.1)
