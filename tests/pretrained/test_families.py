"""A family from outside, on a real architecture that has no built-in one."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf

import air_eval
from air_eval.errors import AirError
from air_eval.registry import Registry
from air_eval.vlm import families
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.llava import Llava
from tests.pretrained import tiny, usual
from tests.pretrained.test_attend import air, saved
from tests.pretrained.test_reading import EXTRAS, PHOTO, assert_same_maps

ARCHITECTURE = "VipLlavaForConditionalGeneration"
PAGE = (Path(__file__).parents[2] / "docs" / "pretrained.md").read_text(encoding="utf-8")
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
        (ARCHITECTURE, dict, "must be a subclass"),
        (Llava, Llava, "Name the model's class"),
    ],
)
def test_what_cannot_be_registered(name, family, message):
    with pytest.raises(AirError, match=message):
        air_eval.register_family(name)(family)


def test_a_registered_class_that_transformers_lacks_is_not_taken_from_the_models_folder(tmp_path):
    air_eval.register_family("Own")(Llava)
    config = saved("llava-crop", tmp_path) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"architectures": ["Own"]}))
    with pytest.raises(AirError, match="transformers has no class Own"):
        air_eval.load_pretrained(tmp_path)
