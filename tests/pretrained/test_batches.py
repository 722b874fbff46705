"""Several photos in one pass give what each gives alone."""

import threading

import numpy as np
import pytest
import torch

import air_eval
from air_eval.vlm.adapter import Posed
from air_eval.vlm.keeping import FeatureCache
from air_eval.vlm.loading import adapt
from air_eval.vlm.methods import METHODS
from air_eval.vlm.packing import Slots, packed, when_padded
from tests.pretrained import tiny, usual
from tests.pretrained.test_attend import counting, stored_maps
from tests.pretrained.test_reading import ANSWERS, PHOTO, QUESTIONS, assert_same_maps
from tests.pretrained.test_words import assert_close

PICTURES = [PHOTO, PHOTO.rotate(180), PHOTO.resize((30, 40)), PHOTO.rotate(30)]
ROWS = [slice(1), slice(3), slice(1, 3), slice(2, 3)]


def passes(adapter):
    """As on a GPU, where the tower also takes several photos."""
    adapter._tower_gains = lambda: True
    with torch.no_grad():
        lists, rows = list(adapter.encode_all(map(adapter.prepare, PICTURES), 16)), iter(ROWS)
    return [[Posed(one, QUESTIONS[own], ANSWERS[own]) for one, own in zip(some, rows)] for some in lists]


@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_photos_of_several_sizes_are_read_together_as_alone(name):
    adapter = adapt(*tiny.build(name))
    extras = ("gradient", "generic")[not getattr(adapter, "shares_prefix", True) :]
    towers, (posed,) = counting(adapter), passes(adapter)
    assert adapter._rows_at_once([one.image for one in posed], extras, 16) == 16
    assert (len(towers) < 4) == (name not in ("pixtral", "mistral3"))
    together = adapter.read_all(posed, extras)
    for picture, rows, readings in zip(PICTURES, ROWS, together, strict=True):
        alone = adapter.read(adapter.encode(picture), QUESTIONS[rows], ANSWERS[rows], ("gradient", "generic"))
        for actual, expected in zip(readings, alone, strict=True):
            assert actual.tokens == expected.tokens
            assert actual.probability == pytest.approx(expected.probability, rel=1e-3)
            for part in ("heads", *extras):
                assert_close(getattr(actual, part), getattr(expected, part))


@pytest.mark.parametrize(
    "name", ["qwen3-vl", "gemma3-crops", "llava-next", "paligemma2", "mllama", "qwen3.5"]
)
def test_replies_about_several_photos_end_at_different_times(name, monkeypatch):
    monkeypatch.setattr("air_eval.vlm.trace.VALUES_AT_ONCE", 3000)
    (model, processor), method = tiny.build(name), METHODS["contrast"]
    model.generation_config.repetition_penalty = 1.3
    adapter = adapt(model, processor)
    said = [one.tokens for one in adapter.write(adapter.encode(PICTURES[1]), QUESTIONS, method, 4)]
    model.generation_config.eos_token_id = [own[-1] for own in said if own]
    adapter = adapt(model, processor)
    (posed,) = passes(adapter)
    together = adapter.write_all(posed, [method] * 4, 12)
    assert len({len(one.tokens) for own in together for one in own}) > 1
    for picture, rows, writings in zip(PICTURES, ROWS, together):
        for question, actual in zip(QUESTIONS[rows], writings, strict=True):
            (expected,) = adapter.write(adapter.encode(picture), [question], method, 12)
            assert (actual.tokens, actual.is_cut_off) == (expected.tokens, expected.is_cut_off)
            for part in ("rows", "on_image", "layers", "question"):
                assert_close(getattr(actual, part), getattr(expected, part))


@pytest.mark.parametrize("name", ["blip", "qwen3-vl", "paligemma2", "mllama", "qwen3.5"])
def test_several_photos_on_a_gpu_and_from_the_cache(name, gpu):
    model, processor = tiny.build(name)
    model.generation_config.repetition_penalty = 1.3
    with gpu:
        adapter, seen = adapt(model.to("cuda"), processor), []
        for _ in range(2):
            with torch.no_grad():
                (images,) = adapter.encode_all(
                    map(adapter.prepare, PICTURES), 16, (), FeatureCache(adapter, None)
                )
            posed = [Posed(one, QUESTIONS[own], ANSWERS[own]) for one, own in zip(images, ROWS)]
            seen.append([one.heads for own in adapter.read_all(posed, ["generic"]) for one in own])
        assert air_eval.feature_cache().files
        np.testing.assert_equal(*seen)
        if name != "blip":
            adapter.write_all(posed, [METHODS["contrast"]] * 4, 3)


def test_a_batch_that_was_partly_stored_runs_again_whole(study, tmp_path, monkeypatch):
    adapter, store, stored = adapt(*tiny.build("qwen2-vl")), air_eval.formats.journal.Journal.store, []
    air_eval.attend(adapter, study, tmp_path / "whole.npz", batch_size=6)

    def stopping(*arguments):
        if len(stored) == 5:  # the settings, a batch of three photos, and one more
            raise KeyboardInterrupt
        return stored.append(1) or store(*arguments)

    threads = threading.active_count()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("air_eval.formats.journal.Journal.store", stopping)
        air_eval.attend(adapter, study, tmp_path / "resumed.npz", batch_size=6)
    assert threading.active_count() == threads
    towers = counting(adapter)
    air_eval.attend(adapter, study, tmp_path / "resumed.npz", batch_size=6)
    assert len(towers) == 3
    np.testing.assert_equal(*(stored_maps(study, tmp_path / f"{one}.npz") for one in ("whole", "resumed")))


def test_a_pass_holds_no_more_than_its_batch_size_allows(monkeypatch):
    adapter = adapt(*tiny.build("llava-crop"))
    prepared = list(map(adapter.prepare, PICTURES))
    monkeypatch.setattr("air_eval.vlm.tower.BYTES_A_QUESTION", adapter._bytes_held(prepared[0]))
    assert list(map(len, adapter.encode_all(prepared, 3))) == [3, 1]
    assert list(map(len, adapter.encode_all(prepared, 3, ["rollout"]))) == [1] * 4
    assert list(packed([9, 1, 1, 1, 30], int, 20, total=when_padded)) == [[9, 1], [1, 1], [30]]


@pytest.mark.parametrize("owners", [[0, 0, 0], [0, 1, 2], [0, 0, 1, 1, 2, 2], [2, 0, 0], [0, 1], [1, 0, 2]])
def test_slots_give_each_row_its_own_photo(owners):
    rows, keys = torch.arange(len(owners) * 24.0).view(-1, 2, 3, 4), torch.arange(120.0).view(3, 2, 4, 5)
    slots = Slots(owners, 3, rows.device)
    assert slots.by_row(slots.by_photo(rows) @ keys).equal(rows @ keys[owners])


@pytest.mark.parametrize("name", ["blip", "qwen2.5-vl", "mllama"])
def test_onednn_gives_the_maps_of_torchs_own_kernels(name, monkeypatch):
    adapter, extras = adapt(*tiny.build(name)), ("gradient", "generic")
    expected = adapter.read(adapter.encode(PHOTO), QUESTIONS, ANSWERS, extras)
    monkeypatch.setattr("air_eval.runtime.linear.FEWEST_WEIGHTS", 0)
    for actual, own in zip(adapter.read(adapter.encode(PHOTO), QUESTIONS, ANSWERS, extras), expected):
        assert (actual.tokens, actual.probability) == (own.tokens, pytest.approx(own.probability, rel=1e-3))
        assert_same_maps(actual, own, 5e-4)
    assert not any("forward" in vars(module) for module in adapter.model.modules())


def test_the_penalty_on_repeating_is_each_prompts_own():
    model, processor = tiny.build("qwen2-vl")
    model.generation_config.repetition_penalty = 2.0
    adapter = adapt(model, processor)
    (posed,) = passes(adapter)
    for picture, one, writings in zip(PICTURES, posed, adapter.write_all(posed, [METHODS["mean"]] * 4, 6)):
        expected = [usual.written(adapter, picture, question, 6)[0] for question in one.questions]
        assert [writing.tokens for writing in writings] == expected
