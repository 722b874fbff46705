import numpy as np
import pytest
import torch
from PIL import Image

from air_eval.errors import AirError
from air_eval.vlm.adapter import GENERIC_PROMPT
from air_eval.vlm.loading import adapt
from tests.pretrained import tiny, usual

QUESTIONS = ["Is there a dog?", "What color is the cup on the left of the table?", "Which cup is red?"]
ANSWERS = ["yes", "red blue", "left"]
EXTRAS = ("gradient", "rollout", "generic")
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (70, 110, 3), dtype=np.uint8))


def all_extras(adapter):
    return EXTRAS if usual.has_rollout(adapter.model) else ("gradient", "generic")


def assert_same_maps(actual, expected, tolerance=2e-3):
    for name in ("heads", "gradient", "rollout"):
        if getattr(expected, name, None) is None:
            assert name == "rollout"
            continue
        wanted = torch.as_tensor(getattr(expected, name)).detach().numpy()
        assert wanted.any()
        np.testing.assert_allclose(getattr(actual, name), wanted, atol=tolerance * wanted.max(), err_msg=name)


@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_a_padded_batch_equals_the_usual_recipe_on_single_questions(name):
    adapter = adapt(*tiny.build(name))
    recipe = usual.blip if name == "blip" else usual.decoder
    readings = adapter.read(adapter.encode(PHOTO), QUESTIONS, ANSWERS, all_extras(adapter))
    for reading, question, answer in zip(readings, QUESTIONS, ANSWERS):
        expected = recipe(adapter, PHOTO, question, answer)
        assert reading.answer == expected.answer
        assert reading.probability == pytest.approx(expected.probability, rel=2e-3)
        assert_same_maps(reading, expected)


@pytest.mark.parametrize("name", ["blip", "qwen2-vl"])
def test_answers_that_stop_at_different_lengths(name):
    adapter = adapt(*tiny.build(name))
    recipe = usual.blip if name == "blip" else usual.decoder
    image = adapter.encode(PHOTO)
    first = adapter._answer(adapter._ask(image.seen, QUESTIONS, (), ())[0])[0]
    model, processor = tiny.build(name)
    model.generation_config.eos_token_id = model.config.text_config.sep_token_id = first[0]
    adapter = adapt(model, processor)
    readings = adapter.read(image, QUESTIONS, ANSWERS, EXTRAS)
    assert readings[0].answer == ""
    for reading, question, answer in zip(readings, QUESTIONS, ANSWERS):
        assert_same_maps(reading, recipe(adapter, PHOTO, question, answer))


@pytest.mark.parametrize("name", ["blip", "idefics3-tiles"])
def test_the_generic_map_is_that_of_the_generic_prompt_and_no_map_sees_the_right_answer(name):
    adapter = adapt(*tiny.build(name))
    image = adapter.encode(PHOTO)
    told, untold = adapter.read(image, [GENERIC_PROMPT] * 2, ["dog", None], EXTRAS)
    np.testing.assert_allclose(told.generic, told.heads, atol=1e-5)
    assert_same_maps(told, untold, 1e-5)
    assert np.isnan(untold.probability)


@pytest.mark.parametrize("name", ["blip", "llava-crop", "mllama", "qwen3.5"])
def test_the_model_is_left_as_it_was(name):
    model, processor = tiny.build(name)
    implementation = model.config.text_config._attn_implementation
    adapter = adapt(model, processor)
    adapter.read(adapter.encode(PHOTO), QUESTIONS[:2], ANSWERS[:2], all_extras(adapter))
    assert model.config.text_config._attn_implementation == implementation
    assert implementation == ("eager" if name == "blip" else "sdpa")
    hooks = [
        hook for part in model.modules() for hook in (part._forward_hooks | part._forward_pre_hooks).values()
    ]
    assert not any(hook.__module__.startswith("air_eval") for hook in hooks)
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize(
    ("name", "resolution", "shape"), [("idefics3-tiles", 96, (6, 6)), ("qwen2-vl", 32, (3, 5))]
)
def test_resolution_sets_the_grid(name, resolution, shape):
    layout = adapt(*tiny.build(name), resolution=resolution).encode(PHOTO).layout
    assert layout.to_photo(np.ones(layout.n_tokens)).shape == shape


def test_what_would_give_a_wrong_map_is_refused():
    with pytest.raises(AirError, match="fix their resolution"):
        adapt(*tiny.build("blip"), resolution=512)
    model, processor = tiny.build("llava-next")
    adapter = adapt(model, processor)
    with pytest.raises(AirError, match="image's token once"):
        adapter.read(adapter.encode(PHOTO), ["Is <image> red?"], [None])
    with pytest.raises(AirError, match="image's token once"):
        adapt(*tiny.build("idefics3-tiles"), instruction="<image>").encode(PHOTO)
    processor.chat_template = "{{ messages[0]['content'][1]['text'] }} <image> BOT:"
    with pytest.raises(AirError, match="question after the image"):
        adapter.encode(PHOTO)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_a_gpu_gives_the_same_attention(name):
    def read(device):
        model, processor = tiny.build(name)
        adapter = adapt(model.to(device), processor)
        return adapter.read(adapter.encode(PHOTO), QUESTIONS, ANSWERS, all_extras(adapter))[0]

    gpu, cpu = read("cuda"), read("cpu")
    assert_same_maps(gpu, cpu, 1e-3)
    assert (gpu.answer, gpu.probability) == (cpu.answer, pytest.approx(cpu.probability, rel=1e-3))
