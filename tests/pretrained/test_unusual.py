"""Windows, soft caps, cross-attention and linear attention, and the general way of running a prompt."""

import numpy as np
import pytest
import torch
import transformers as hf

import air_eval
from air_eval.errors import AirError
from air_eval.vlm.loading import adapt, load_pretrained
from air_eval.vlm.methods import METHODS
from air_eval.vlm.watch import watch
from tests.pretrained import tiny, usual
from tests.pretrained.test_attend import saved
from tests.pretrained.test_geometry import assert_marks_come_back, with_local_vision
from tests.pretrained.test_precision import correlation, read
from tests.pretrained.test_reading import ANSWERS, EXTRAS, PHOTO, QUESTIONS, assert_same_maps
from tests.pretrained.test_words import assert_close


def assert_as_usual(adapter):
    """The first question is the shortest, so its row has padding before its reply."""
    image = adapter.encode(PHOTO)
    reading = adapter.read(image, QUESTIONS[:2], ANSWERS[:2], EXTRAS)[0]
    expected = usual.decoder(adapter, PHOTO, QUESTIONS[0], ANSWERS[0])
    assert reading.answer == expected.answer
    assert reading.probability == pytest.approx(expected.probability, rel=2e-3)
    assert_same_maps(reading, expected)
    writing = adapter.write(image, QUESTIONS[:2], METHODS["mean"], 6)[0]
    tokens, rows = usual.written(adapter, PHOTO, QUESTIONS[0], 6)
    assert writing.tokens == tokens
    assert_close(writing.rows, rows.mean(axis=(1, 2)))
    return writing


@pytest.mark.parametrize("shares_prefix", [True, False])
def test_a_prompt_longer_than_the_window_on_both_paths(shares_prefix):
    model, processor = tiny.build("llava-next")
    model.config.text_config.sliding_window = 40
    adapter = adapt(model, processor)
    adapter.shares_prefix = shares_prefix
    in_sight = np.count_nonzero(assert_as_usual(adapter).rows, axis=1)
    assert in_sight[0] < 40
    assert np.diff(in_sight).tolist() == [-1] * 6


def test_a_language_model_that_is_not_known_to_be_plain_runs_whole():
    torch.manual_seed(0)
    model, processor = tiny.llava(hf.CLIPImageProcessorPil, language="granite")
    adapter = adapt(model, processor)
    assert not adapter.shares_prefix
    assert_as_usual(adapter)


def test_a_language_model_with_fused_projections_is_refused():
    with pytest.raises(AirError, match="is a phi3, which is not supported"):
        adapt(*tiny.llava(hf.CLIPImageProcessorPil, language="phi3"))


def test_the_tiny_paligemmas_soft_cap_matters():
    model, processor = tiny.build("paligemma2")
    capped = read(adapt(model, processor))
    for layer in model.get_decoder().layers:
        layer.self_attn.attn_logit_softcapping = None
    assert correlation(read(adapt(model, processor)).heads, capped.heads) < 0.9


@pytest.mark.parametrize(
    ("name", "method", "message"),
    [
        ("qwen3.5", "rollout", "no attention matrix"),
        ("mllama", "rollout", "gated cross-attention"),
        ("mllama", "lens", "has no such states"),
        ("paligemma", "lens", "changes them with each question"),
    ],
)
def test_what_a_family_cannot_give_is_refused(name, method, message, study, tmp_path):
    with pytest.raises(AirError, match=message):
        air_eval.attend(
            adapt(*tiny.build(name)), study, tmp_path / "a.npz", method=method, generate=method == "lens"
        )


@pytest.mark.parametrize("name", ["qwen3.5", "mllama"])
def test_a_sweep_has_the_models_own_layer_numbers(name, study):
    swept = air_eval.sweep_heads(adapt(*tiny.build(name)), study, limit=2)
    assert set(swept.heads["layer"]) == {1, 3}
    assert len(swept.best.merge(swept.heads, on=["operation", "layer", "head", "air_e"])) == len(swept.best)


def test_paligemma_is_given_its_tasks():
    adapter, given = adapt(*tiny.build("paligemma")), []
    adapter.tokenizer.add_tokens(["answer", "caption", "en"])
    adapter.model.resize_token_embeddings(len(adapter.tokenizer), mean_resizing=False)
    adapter.model.register_forward_pre_hook(
        lambda *call: given.append(call[2]["input_ids"][0]), with_kwargs=True
    )
    for question, text in [("Is there a dog?", "answer en Is there a dog?"), (None, "caption en")]:
        given.clear()
        watch(adapter, PHOTO, question, max_tokens=1)
        assert given[0].tolist() == adapter.processor(PHOTO, f"<image>{text}")["input_ids"][0]


@pytest.mark.parametrize(
    ("name", "size", "resolution", "grids"),
    [
        pytest.param("gemma3-crops", (100, 90), None, [(6, 6)], id="too square for crops"),
        pytest.param("gemma3-crops", (101, 320), None, [(6, 6), (18, 6)], id="the last crop is short"),
        pytest.param("gemma3-crops", (101, 320), 96, [(6, 6), (12, 6)], id="at most two crops"),
        pytest.param("gemma3-crops", (400, 250), 48, [(6, 6)], id="crops switched off"),
        pytest.param("gemma3", (800, 300), 200, [(6, 6), (6, 18)], id="crops switched on"),
        pytest.param("mllama", (40, 30), None, [(6, 6)], id="one tile of four"),
        pytest.param("mllama", (90, 40), None, [(6, 12)], id="padded on two sides"),
        pytest.param("mllama", (100, 500), None, [(24, 6)], id="a column of tiles"),
    ],
)
def test_crops_and_tiles(name, size, resolution, grids):
    layout = assert_marks_come_back(with_local_vision(name, resolution=resolution), size)
    assert [view.tokens.shape for view in layout.views] == grids


@pytest.mark.parametrize("precision", ["mixed", "bfloat16"])
@pytest.mark.parametrize("name", ["gemma3", "paligemma2", "mllama", "qwen3.5"])
def test_lower_precision_stays_close(name, precision, tmp_path):
    folder = saved(name, tmp_path)
    rounded, exact = (
        read(load_pretrained(folder, precision=one, device="cpu")) for one in (precision, "float32")
    )
    assert 0.98 < correlation(rounded.heads, exact.heads) < 1


@pytest.mark.parametrize("name", ["qwen2-vl", "qwen3.5"])
def test_offloaded_layers_give_the_same_maps(name, tmp_path):
    accelerate = pytest.importorskip("accelerate")
    model, processor = tiny.build(name)
    expected = read(adapt(model.bfloat16(), processor))
    accelerate.disk_offload(model.get_decoder(), tmp_path, execution_device="cpu")
    assert model.get_decoder().layers[1].self_attn.q_proj.weight.is_meta
    assert_same_maps(read(adapt(model, processor)), expected, 1e-5)


def test_the_model_is_left_as_it_was_after_an_interruption():
    model, processor = tiny.build("qwen3.5")
    adapter = adapt(model, processor)
    image, expected = adapter.encode(PHOTO), model(**adapter.process(PHOTO, QUESTIONS[0])).logits

    def interrupt(*_):
        raise KeyboardInterrupt

    with model.get_decoder().norm.register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
        adapter.read(image, QUESTIONS, ANSWERS)
    assert model(**adapter.process(PHOTO, QUESTIONS[0])).logits.equal(expected)
