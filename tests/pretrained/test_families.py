"""Finding a model's family, loading its files as they are published, and adding a family from outside."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

import air_eval
from air_eval.errors import AirError
from air_eval.registry import Registry
from air_eval.vlm import families
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.llava import Llava
from tests.pretrained import tiny, usual
from tests.pretrained.test_attend import air, saved
from tests.pretrained.test_reading import EXTRAS, PHOTO, assert_same_maps
from tests.pretrained.test_words import in_bytes

ARCHITECTURE = "VipLlavaForConditionalGeneration"
PAGE = (Path(__file__).parents[2] / "docs/reference/architecture.md").read_text(encoding="utf-8")
(EXAMPLE,) = [code for code in re.findall(r"(?s)```python\n(.*?)```", PAGE) if "register_family" in code]


@pytest.fixture(autouse=True)
def registry_as_at_the_start(monkeypatch):
    fresh = Registry(families.FAMILIES.kind, "air_eval.families")
    for name in filter(families.FAMILIES.is_built_in, families.FAMILIES):
        fresh.add_built_in(name, families.FAMILIES[name])
    monkeypatch.setattr(families, "FAMILIES", fresh)


def vip_llava():
    torch.manual_seed(0)
    llava, processor = tiny.build("llava-crop")
    config = hf.VipLlavaConfig(
        text_config=llava.config.text_config,
        vision_config=llava.config.vision_config,
        image_token_index=llava.config.image_token_id,
        vision_feature_layers=[-1, -2],
    )
    return hf.VipLlavaForConditionalGeneration(config).eval(), processor


def test_the_example_in_the_docs_reads_the_model_as_the_usual_recipe_does():
    with pytest.raises(AirError, match="not supported"):
        air_eval.adapt(*vip_llava())
    exec(EXAMPLE, {})
    adapter = air_eval.adapt(*vip_llava())
    (reading,) = adapter.read(adapter.encode(PHOTO), ["Is there a dog?"], [None], EXTRAS)
    assert_same_maps(reading, usual.decoder(adapter, PHOTO, "Is there a dog?", "yes"))
    cropped_alike = air_eval.adapt(*tiny.build("llava-crop")).encode(PHOTO).layout
    np.testing.assert_allclose(reading.layout.visible, cropped_alike.visible, atol=0.01)


def test_an_installed_package_adds_a_family_to_the_command_line(study, tmp_path, monkeypatch):
    (tmp_path / "own_family.py").write_text(EXAMPLE, encoding="utf-8")
    (metadata := tmp_path / "own_family-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: own-family\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[air_eval.families]\nvip = own_family\n")
    monkeypatch.syspath_prepend(tmp_path)
    for part in vip_llava():
        part.save_pretrained(tmp_path / "model")
    result = air("attend", tmp_path / "model", study.path, "--out", tmp_path / "a.npz", "--limit", 2)
    del sys.modules["own_family"]
    assert result["questions"] == 2


@pytest.mark.parametrize(
    ("name", "family", "message"),
    [
        ("BlipForQuestionAnswering", Llava, "is a built-in family"),
        (ARCHITECTURE, Decoder, "Decoder lacks _layout"),
        (
            ARCHITECTURE,
            type("Own", (Llava,), {"process": lambda *_: None}),
            "Own.process would not be called",
        ),
        (ARCHITECTURE, dict, "must be a subclass"),
        (Llava, Llava, "Name the model's class"),
    ],
)
def test_what_cannot_be_registered(name, family, message):
    with pytest.raises(AirError, match=message):
        air_eval.register_family(name)(family)


def test_a_registered_class_that_transformers_lacks_is_not_taken_from_the_models_folder(tmp_path):
    air_eval.register_family("Own")(Llava)
    edit(saved("llava-crop", tmp_path) / "config.json", architectures=["Own"])
    with pytest.raises(AirError, match="transformers has no class Own"):
        air_eval.load_pretrained(tmp_path)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "architecture", "advice"),
    [
        ("OpenGVLab/InternVL3-14B", "InternVLChatModel", "OpenGVLab/InternVL3-14B-hf"),
        ("my-copy", "InternVLChatModel", "OpenGVLab/InternVL3-8B-hf"),
        ("my-copy", "LlavaQwenForCausalLM", "llava-hf/llava-onevision"),
    ],
)
def test_a_model_that_needs_its_own_code_is_pointed_to_its_hf_form(
    name, architecture, advice, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir(parents=True)
    config = {"architectures": [architecture], "model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    Path(name, "config.json").write_text(json.dumps(config))
    with pytest.raises(AirError, match=f"such as {advice}"):
        air_eval.load_pretrained(name)


def test_variants_that_would_misplace_tokens_are_refused_before_any_photo():
    for name in ("llava-crop", "llava-onevision"):
        model, processor = tiny.build(name)
        model.config.vision_config = hf.Dinov2Config()
        with pytest.raises(AirError, match="vision tower is a dinov2"):
            air_eval.adapt(model, processor)
    model, processor = tiny.build("llava-onevision")
    processor.image_processor.image_grid_pinpoints = [[50, 50]]
    with pytest.raises(AirError, match="different image_grid_pinpoints"):
        air_eval.adapt(model, processor)
    with pytest.raises(AirError, match="positions for 80 pixels"):
        air_eval.adapt(*tiny.build("mistral3"), resolution=81)


@pytest.mark.parametrize(
    ("name", "images", "changes"),
    [
        ("internvl3", "GotOcr2ImageProcessorFast", {"crop_to_patches": False}),
        ("llava-onevision", "LlavaOnevisionImageProcessor", {}),
        ("pixtral", "PixtralImageProcessor", {"patch_size": {"height": 8, "width": 8}}),
        ("mistral3", "PixtralImageProcessorFast", {}),
    ],
)
def test_files_as_transformers_4_published_them(name, images, changes, tmp_path):
    settings = json.loads((saved(name, tmp_path) / "processor_config.json").read_text())
    own = settings.pop("image_processor") | {"image_processor_type": images, **changes}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(own))
    (tmp_path / "processor_config.json").write_text(json.dumps(settings))
    template = tmp_path / "chat_template.jinja"
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": template.read_text()}))
    template.unlink()
    loaded = air_eval.load_pretrained(tmp_path, device="cpu").process(PHOTO, "Is there a dog?")
    torch.testing.assert_close(
        dict(loaded), dict(air_eval.adapt(*tiny.build(name)).process(PHOTO, "Is there a dog?"))
    )


def test_mistrals_published_tokenizer_is_mended(tmp_path):
    edit(saved("mistral3", tmp_path) / "config.json", transformers_version="4.50.0")
    words = json.loads((tmp_path / "tokenizer.json").read_text())["model"]
    words["vocab"] |= {f"w{number}": number for number in range(200, 100_200)}  # Small ones are not mended.
    edit(tmp_path / "tokenizer.json", model=words)
    splitter = air_eval.load_pretrained(tmp_path).tokenizer.backend_tokenizer.pre_tokenizer
    assert [piece for piece, _ in splitter.pre_tokenize_str("aDog")] == ["a", "Dog"]


def test_pixtrals_prompt_has_one_start_and_a_break_between_rows():
    adapter = air_eval.adapt(*tiny.build("pixtral"), instruction="")
    tokens = adapter.process(Image.new("RGB", (17, 16)), "dog")["input_ids"][0]
    row = "[IMG]" * 3
    expected = f"<s>[INST]{row}[IMG_BREAK]{row}[IMG_END]dog[/INST]"
    assert "".join(adapter.tokenizer.convert_ids_to_tokens(tokens)) == expected


@pytest.mark.parametrize("resolution", [None, 40])
@pytest.mark.parametrize("name", ["pixtral", "mistral3"])
def test_our_pixtral_processor_gives_what_transformers_own_does(name, resolution, tmp_path):
    pytest.importorskip("torchvision")
    ours = air_eval.load_pretrained(saved(name, tmp_path), resolution=resolution)
    processor = hf.PixtralProcessor.from_pretrained(tmp_path, backend="pil")
    theirs = air_eval.adapt(ours.model, processor, resolution=resolution)
    for size in [(65, 57), (900, 80), (230, 410), (8, 8)]:
        inputs = (dict(one.process(PHOTO.resize(size), "Is there a dog?")) for one in (ours, theirs))
        torch.testing.assert_close(*inputs, rtol=0, atol=0)


def test_mistrals_templates_give_the_same_prompt_on_any_day_and_keep_the_question():
    adapter = air_eval.adapt(*tiny.build("mistral3"), instruction="")
    expected = "<s>[SYSTEM_PROMPT]2025-01-01[/SYSTEM_PROMPT][INST][IMG]dog[/INST]"
    assert adapter._prompt("dog") == expected
    # Pixtral's first template had another name for a part's text.
    adapter.processor.chat_template = adapter.processor.chat_template.replace("['text']", "['content']")
    assert adapter._prompt("dog") == expected


@pytest.mark.parametrize("name", ["pixtral", "internvl3", "llava-onevision"])
def test_a_right_answer_counts_without_a_space_before_it(name):
    model, processor = tiny.build(name)
    tokenizer = in_bytes()
    tokenizer.add_tokens(list(processor.tokenizer.get_added_vocab()), special_tokens=True)
    processor.tokenizer = tokenizer
    spellings = map(tokenizer.decode, air_eval.adapt(model, processor)._spellings("cats"))
    assert {"cats", "Cats", "cats.", "Cats."} <= set(spellings)
