"""Features that are kept on disk: found again when nothing has changed, and never otherwise."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

import air_eval
from air_eval.errors import AirError
from air_eval.formats.cache import Shelf, feature_cache
from air_eval.vlm.keeping import FeatureCache
from air_eval.vlm.loading import adapt
from tests.pretrained import tiny
from tests.pretrained.test_attend import air, saved, stored_maps
from tests.pretrained.test_reading import PHOTO


def watched(adapter):
    """Note each run of the tower on a photo."""
    runs, through_tower = [], adapter._through_tower

    def noting(photos, keeper):
        keeper = keeper or (lambda _, run: run())
        return through_tower(photos, lambda inputs, run: keeper(inputs, lambda: runs.append(1) or run()))

    adapter._through_tower = noting
    return runs


@torch.no_grad()
def through(adapter, cache=None, photo=PHOTO):
    """Whether the tower ran, and the features."""
    runs, cache = watched(adapter), cache or FeatureCache(adapter, None)
    cache.model_may_have_changed()
    (staged,) = adapter._through_tower([adapter.prepare(photo)], cache)
    return bool(runs), staged.of_tower


@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_every_familys_features_come_back_as_they_were(name):
    (ran, made), (ran_again, kept) = (through(adapt(*tiny.build(name))) for _ in range(2))
    assert (ran, ran_again) == (True, False)
    torch.testing.assert_close(kept, made, rtol=0, atol=0)


def with_lora(adapter, target):
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    config = peft.LoraConfig(target_modules=f".*{target}.*q_proj", init_lora_weights=False)
    return peft.get_peft_model(adapter.model, config).eval()


def tower_of(adapter):
    return adapter.model.model.vision_tower


CHANGES = {
    "a weight": lambda one: list(tower_of(one).parameters())[3].data.add_(1e-3),
    "a weight outside any layer": lambda one: one.model.model.image_newline.data.add_(1e-3),
    "the configuration": lambda one: setattr(one.model.config, "vision_feature_layer", -1),
    "an attribute": lambda one: setattr(tower_of(one).encoder.layers[0].self_attn, "scale", 0.0),
    "the precision": lambda one: one.model.bfloat16(),
    "mixed precision": lambda one: setattr(one, "bfloat16_vision", True),
    "the resolution": lambda one: setattr(one, "resolution", 40),
    "the processor": lambda one: setattr(one.processor.image_processor, "image_mean", [0.1] * 3),
    "the kernel": lambda one: one.model.set_attn_implementation("eager"),
    "an adapter": partial(with_lora, target="vision_tower"),
    "a hook": lambda one: one.model.model.multi_modal_projector.register_forward_hook(
        lambda *call: call[2] * 0
    ),
    "a method": lambda one: setattr(one.model.model.multi_modal_projector.act, "forward", lambda x: x),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_hit_is_stale(change):
    through(adapt(*tiny.build("llava-next")))
    CHANGES[change](adapter := adapt(*tiny.build("llava-next")))
    assert through(adapter)[0]
    assert feature_cache().files == (1 if change in ("a hook", "a method") else 2)


def test_no_hit_is_stale_after_a_class_is_patched(monkeypatch):
    _, before = through(adapter := adapt(*tiny.build("llava-crop")))
    kind = type(adapter.model.model)
    usual = kind.get_image_features
    monkeypatch.setattr(
        kind, "get_image_features", lambda own, pixel_values, **more: usual(own, -pixel_values, **more)
    )
    assert not through(adapter)[1]["pooler_output"][0].equal(before["pooler_output"][0])


def test_one_pixel_the_device_and_a_change_within_a_run_count(monkeypatch):
    adapter, photo = adapt(*tiny.build("llava-next")), PHOTO.copy()
    lora, cache = with_lora(adapter, "vision_tower"), FeatureCache(adapter, None)
    assert [through(adapter, cache)[0] for _ in range(2)] == [True, False]
    photo.putpixel((50, 30), (0, 0, 0))
    assert through(adapter, cache, photo)[0]
    with lora.disable_adapter():
        assert through(adapter, cache)[0]
    with torch.no_grad():
        adapter.model.model.image_newline[-1] += 1
    assert through(adapter, cache)[0]
    adapter.model.model.image_newline.data.mul_(0.9)
    assert through(adapter, cache)[0]
    monkeypatch.setattr("air_eval.vlm.keeping._device_kind", lambda _: "another")
    assert through(adapter)[0]


def test_switching_off_a_projector_that_an_adapter_saved_counts_within_a_run():
    peft, adapter = pytest.importorskip("peft"), adapt(*tiny.build("llava-crop"))
    config = peft.LoraConfig(target_modules=".*language_model.*q_proj", modules_to_save=["linear_2"])
    lora, cache = peft.get_peft_model(adapter.model, config).eval(), FeatureCache(adapter, None)
    adapter.model.model.multi_modal_projector.linear_2.modules_to_save["default"].weight.data.mul_(2)
    assert [through(adapter, cache)[0] for _ in range(2)] == [True, False]
    with lora.disable_adapter():
        assert through(adapter, cache)[0]
    assert not through(adapter, cache)[0]
    adapter.model.config.vision_feature_layer = -1
    assert through(adapter, cache)[0]


def test_a_model_that_was_made_in_inference_mode_is_kept_too():
    with torch.inference_mode():
        assert [through(adapt(*tiny.build("blip")))[0] for _ in range(2)] == [True, False]


def test_a_lora_of_the_language_model_shares_its_bases_features():
    through(adapt(*tiny.build("llava-next")))
    with_lora(adapter := adapt(*tiny.build("llava-next")), "language_model")
    assert not through(adapter)[0]


@pytest.mark.parametrize("damage", [lambda kept: kept[:-9], lambda kept: kept[:-9] + bytes(9), lambda _: b""])
def test_a_damaged_file_is_made_again(damage):
    adapter = adapt(*tiny.build("blip"))
    through(adapter)
    (path,) = feature_cache().path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [through(adapter)[0] for _ in range(2)] == [True, False]


def test_the_commands_share_features_and_give_the_same_numbers(study, tmp_path):
    folder = saved("qwen3-vl", tmp_path / "model")
    air("attend", folder, study.path, "--out", tmp_path / "none.npz", "--cache", 0)
    assert air("cache")["files"] == 0
    air("attend", folder, study.path, "--out", tmp_path / "first.npz")
    assert air("cache")["files"] == 6
    runs = watched(adapter := air_eval.load_pretrained(folder))
    air_eval.attend(adapter, study, tmp_path / "kept.npz")
    air_eval.sweep_heads(adapter, study)
    assert not runs
    np.testing.assert_equal(*(stored_maps(study, tmp_path / f"{one}.npz") for one in ("none", "kept")))
    first, again = (air_eval.causal_check(adapter, study, limit=2) for _ in range(2))
    assert len(runs) == 2 * 2 and first.steps.equals(again.steps)  # only the photos with a part hidden
    (mine := feature_cache().path / "mine.safetensors").touch()
    assert air("cache", "--clear")["files"] == 0 and mine.exists()
    with pytest.raises(AirError, match="cache="):
        air_eval.attend(adapter, study, tmp_path / "no.npz", cache=-1)


def test_a_folder_that_cannot_be_written_costs_one_warning(study, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("AIR_CACHE", str(tmp_path / "file"))
    assert air_eval.attend(adapt(*tiny.build("blip")), study, tmp_path / "a.npz").questions == 13
    assert caplog.text.count("features cannot be kept") == 1


def fill(keys, megabytes=10 / 1024, displace=True):
    """One run, with files of a kilobyte. Returns the keys that it found."""
    shelf, found = Shelf(megabytes), []
    for key in keys:
        if shelf.find(f"{key:032}").exists():
            found.append(key)
        elif shelf.has_room(1024, displace):
            shelf.put(f"{key:032}", bytes(1024))
    return found


def test_the_oldest_make_room_but_a_study_that_is_too_large_keeps_its_start():
    assert (fill(range(15)), fill(range(15))) == ([], list(range(10)))
    for path in feature_cache().path.iterdir():
        os.utime(path, (0, int(path.stem)))
    fill([30], displace=False)
    fill([0, 20, 21])
    assert fill(range(40), displace=False) == [0, *range(3, 10), 20, 21]


def test_runs_side_by_side_stay_near_the_bound():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: fill(range(50 * run, 50 * run + 150), 64 / 1024), range(4)))
    assert 56 <= feature_cache().files <= 64 + 3 * 2
