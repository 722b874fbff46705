"""Adapters, several devices, quantisation, and refusals that cost no loading."""

import json
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import air_eval
from air_eval.errors import AirError
from air_eval.vlm import loading
from air_eval.vlm.loading import Blueprint, adapt, choose_dtype, load_pretrained
from air_eval.vlm.methods import METHODS
from air_eval.vlm.quantising import warn_of_rounded_biases
from tests.pretrained import tiny
from tests.pretrained.test_attend import air, saved

peft = pytest.importorskip("peft")

PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 255, (60, 100, 3), dtype=np.uint8))
QUESTIONS = ["What color is the cup?", "Is there a dog on the left of the table?"]
GPUS = torch.cuda.device_count()


def output(adapter):
    """Every kind of map and the probabilities, as one vector each."""
    extras = ["generic", "gradient", "rollout"]
    readings = adapter.read(adapter.encode(PHOTO), QUESTIONS, ["red", "yes"], extras)
    names = ["heads", "probability", *extras]
    return {name: np.ravel([getattr(one, name) for one in readings]) for name in names}


def assert_same(actual, expected, tolerance=1e-3):
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=tolerance * values.max(), err_msg=name)


def likeness(first, second):
    return np.corrcoef(first["heads"], second["heads"])[0, 1]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def lora(**options):
    return peft.LoraConfig(**{"r": 2, "target_modules": ["q_proj", "k_proj", "down_proj"]} | options)


def tuned(tmp_path, config=None, name="idefics3-tiles", **saving):
    """A `PeftModel` with random weights and its processor. It is saved in `tuned`, and its base in `base`."""
    base = load_pretrained(saved(name, tmp_path / "base"), device="cpu")
    model = peft.get_peft_model(base.model, config or lora())
    with torch.no_grad():
        for weight in model.parameters():
            if weight.requires_grad:
                weight += 0.1 * torch.randn_like(weight)
    model.save_pretrained(tmp_path / "tuned", save_embedding_layers=False, **saving)
    return model, base.processor


@pytest.fixture
def no_loading(monkeypatch):
    return lambda: monkeypatch.setattr(loading, "load_weights", lambda *_, **__: pytest.fail("loaded"))


ADAPTERS = {
    "lora": ("qwen2.5-vl", lora(lora_alpha=5)),
    "dora": ("llava-crop", lora(use_dora=True)),
    "pissa": ("llava-crop", lora(init_lora_weights="pissa")),
    "whole-modules": ("idefics3-tiles", lora(modules_to_save=["modality_projection"], use_rslora=True)),
    "blip": ("blip", lora(target_modules=["query", "key"])),
    "ia3": ("llava-crop", peft.IA3Config(target_modules=["k_proj", "v_proj"], feedforward_modules=[])),
    "loha": ("llava-crop", peft.LoHaConfig(r=2, target_modules=["q_proj"])),
    "lokr": ("llava-crop", peft.LoKrConfig(r=2, target_modules=["q_proj"])),
}


@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_gives_what_its_merged_model_does(kind, tmp_path):
    name, config = ADAPTERS[kind]
    model, processor = tuned(tmp_path, config, name)
    in_memory, from_folder = output(adapt(model, processor)), output(load_pretrained(tmp_path / "tuned"))
    merged = output(adapt(model.merge_and_unload(), processor))
    assert_same(in_memory, merged)
    assert_same(from_folder, merged)
    assert likeness(merged, output(load_pretrained(tmp_path / "base"))) < 0.999


@pytest.mark.parametrize(
    ("name", "renamed"),
    [
        ("qwen2-vl", {"model.language_model.": "model."}),
        (
            "llava-crop",
            {
                "model.language_model.": "language_model.model.",
                "model.vision_tower.": "vision_tower.vision_model.",
            },
        ),
    ],
)
@pytest.mark.parametrize("has_full_paths", [False, True])
def test_an_adapter_from_before_transformers_renamed_the_layers(name, renamed, has_full_paths, tmp_path):
    layer = "model.language_model.layers.0.self_attn"
    config = lora(alpha_pattern={f"{layer}.q_proj": 64}, rank_pattern={f"{layer}.k_proj": 3})
    model, processor = tuned(tmp_path, config, name)
    expected, settings = output(adapt(model, processor)), tmp_path / "tuned" / "adapter_config.json"
    if has_full_paths:
        edit(settings, target_modules=model.targeted_module_names)
    weights = load_file(file := tmp_path / "tuned" / "adapter_model.safetensors")
    for new, old in renamed.items():
        assert any(new in key for key in weights)
        weights = {key.replace(new, old): one for key, one in weights.items()}
        settings.write_text(settings.read_text().replace(new, old))
    save_file(weights, file)
    assert_same(output(load_pretrained(tmp_path / "tuned")), expected)


def test_an_adapter_that_carries_the_embeddings_too(tmp_path):
    model, processor = tuned(tmp_path, lora(target_modules=["q_proj", "embed_tokens", "lm_head"]))
    with torch.no_grad():
        model.get_input_embeddings().base_layer.weight += 0.1
    model.save_pretrained(tmp_path / "tuned", save_embedding_layers=True)
    assert_same(output(load_pretrained(tmp_path / "tuned")), output(adapt(model, processor)))


def test_the_settings_tell_an_adapter_from_its_base_and_from_itself_at_another_strength(study, tmp_path):
    model, processor = tuned(tmp_path)
    air("attend", tmp_path / "tuned", study.path, "--out", tmp_path / "a.npz", "--limit", 1)
    settings = air_eval.score(study, tmp_path / "a.npz").sources[0].info.settings
    base = load_pretrained(tmp_path / "base").settings
    assert (settings["model"], settings["adapter"].split()[0]) == ("base", "tuned")
    assert settings["weights"] != base["weights"] and "adapter" not in base
    edit(tmp_path / "tuned" / "adapter_config.json", lora_alpha=1)
    assert load_pretrained(tmp_path / "tuned").settings["adapter"] != settings["adapter"]
    with model.disable_adapter():
        off = adapt(model, processor).settings
    assert off["adapter"] != adapt(model, processor).settings["adapter"]


def test_an_adapter_brings_its_own_processor(tmp_path):
    _, processor = tuned(tmp_path)
    processor.chat_template += " dog"
    processor.save_pretrained(tmp_path / "tuned")
    assert load_pretrained(tmp_path / "tuned").processor.chat_template.endswith(" dog")


@pytest.mark.parametrize("name", ["qwen2-vl", "llava-crop", "mistral3"])
@pytest.mark.parametrize("part", ["tokenizer", "image_processor"])
def test_an_adapter_brings_only_a_part_of_its_processor(part, name, tmp_path):
    _, processor = tuned(tmp_path, name=name)
    template, words = processor.chat_template, len(processor.tokenizer)
    mean = list(processor.image_processor.image_mean)
    processor.tokenizer.chat_template = template + " dog"
    processor.tokenizer.add_tokens(["zebra"])
    processor.image_processor.image_mean = [0.1, 0.2, 0.3]
    getattr(processor, part).save_pretrained(tmp_path / "tuned")
    loaded = Blueprint(tmp_path / "tuned").shell.processor
    expected = (
        (template + " dog", words + 1, mean) if part == "tokenizer" else (template, words, [0.1, 0.2, 0.3])
    )
    assert (loaded.chat_template, len(loaded.tokenizer), list(loaded.image_processor.image_mean)) == expected
    assert getattr(loaded, "patch_size", None) == getattr(processor, "patch_size", None)


def test_a_tokenizers_unchanged_template_for_text_does_not_replace_the_processors(tmp_path):
    _, processor = tuned(tmp_path, name="llava-crop")
    (tmp_path / "base" / "chat_template.jinja").unlink()
    (tmp_path / "base" / "chat_template.json").write_text(
        json.dumps({"chat_template": processor.chat_template})
    )
    edit(tmp_path / "base" / "tokenizer_config.json", chat_template="text alone")
    Blueprint(tmp_path / "base").shell.tokenizer.save_pretrained(tmp_path / "tuned")
    assert (tmp_path / "tuned" / "chat_template.jinja").read_text() == "text alone"
    assert Blueprint(tmp_path / "tuned").shell.processor.chat_template == processor.chat_template


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target_modules": ["q_proj"]}, r"k_proj\.lora_A.*have no place|down_proj\.lora_A.*have no place"),
        ({"target_modules": ["q_proj", "k_proj", "down_proj", "up_proj"]}, "lacks 6 weights"),
        ({"target_modules": ["nowhere"]}, "nowhere"),
        ({"r": 3}, r"another shape.*\(2, 32\), not \(3, 32\)"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"base_model_name_or_path": "/moved/away/base"}, "(?s)the base that its.*/moved/away/base"),
        ({"init_lora_weights": "pissa_niter_4"}, "cannot be repeated"),
        ({"peft_type": "PREFIX_TUNING"}, "kind PREFIX_TUNING"),
        ({"megatron_config": {"a": 1}, "megatron_core": "this"}, "names code to import"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused_before_its_base_loads(
    changes, message, tmp_path, no_loading
):
    tuned(tmp_path)
    edit(tmp_path / "tuned" / "adapter_config.json", **changes)
    no_loading()
    with pytest.raises(AirError, match=message):
        load_pretrained(tmp_path / "tuned")


def test_a_learnt_prompt_is_not_dropped_in_silence():
    model, processor = tiny.build("llava-crop")
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(AirError, match="kind PROMPT_TUNING"):
        adapt(peft.get_peft_model(model, config), processor)


def test_a_folder_with_a_model_and_an_adapter_is_ambiguous(tmp_path):
    tuned(tmp_path)[0].save_pretrained(tmp_path / "base", save_embedding_layers=False)
    with pytest.raises(AirError, match="both a whole model and an adapter"):
        load_pretrained(tmp_path / "base")
    with pytest.raises(AirError, match="holds an adapter itself"):
        load_pretrained(tmp_path / "tuned")


def test_no_layer_is_replaced_by_code_from_the_hub(tmp_path):
    assert not load_pretrained(saved("idefics3-tiles", tmp_path / "base")).model.use_kernels


def test_a_pickled_adapter_is_read_but_never_run(tmp_path):
    class Code:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    expected = output(adapt(*tuned(tmp_path, safe_serialization=False)))
    assert_same(output(load_pretrained(tmp_path / "tuned")), expected)
    torch.save({"weight": Code()}, tmp_path / "tuned" / "adapter_model.bin")
    with pytest.raises(AirError, match="could run code"):
        load_pretrained(tmp_path / "tuned")
    assert not (tmp_path / "ran").exists()


def spread(model, first, second):
    """A device map with the language model's layer 1 and its head on `second`."""
    layer = next(name for name, one in model.named_modules() if one is model.get_decoder().layers[1])
    places, parts = {"lm_head": second, layer: second}, layer.split(".")
    for parent in (".".join(parts[:depth]) for depth in range(1, len(parts))):
        module = model.get_submodule(parent)
        for name, _ in [*module.named_children(), *module.named_parameters(recurse=False)]:
            if not f"{layer}.".startswith(f"{parent}.{name}."):
                places[f"{parent}.{name}"] = first
    if model.lm_head.weight is model.get_input_embeddings().weight:
        places[f"{'.'.join(parts[:-2])}.embed_tokens"] = second
    return places


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["llava-next", "mistral3"])  # The second has tied weights.
def test_a_model_that_is_partly_on_disk_gives_the_same(name, precision, tmp_path, caplog):
    whole = load_pretrained(saved(name, tmp_path), device="cpu", precision=precision)
    parted = load_pretrained(tmp_path, device_map=spread(whole.model, "cpu", "disk"), precision=precision)
    assert parted.model.lm_head.weight.is_meta and "fetched for each pass" in caplog.text
    assert_same(output(parted), output(whole), 1e-5)
    first, second = (
        one.write(one.encode(PHOTO), QUESTIONS, METHODS["contrast"], 4)[1] for one in (parted, whole)
    )
    np.testing.assert_allclose(first.rows, second.rows, atol=1e-6)
    assert parted.settings == whole.settings


@pytest.mark.parametrize(("kind", "least"), [("8bit", 0.95), ("4bit", 0.5)])
def test_quantising_on_loading_and_a_checkpoint_that_is_quantised(kind, least, tmp_path, monkeypatch):
    bnb = pytest.importorskip("bitsandbytes")
    monkeypatch.setattr(bnb.nn.modules, "has_avx512bf16", lambda: True)  # where it would repack its layers
    plain = load_pretrained(saved("llava-crop", tmp_path / "plain"), device="cpu")
    small = load_pretrained(tmp_path / "plain", quantise=kind, device="cpu")
    kinds = bnb.nn.Linear4bit | bnb.nn.Linear8bitLt
    quantised = [name for name, one in small.model.named_modules() if isinstance(one, kinds)]
    assert len(quantised) == 3 * 7 and all("language_model" in name for name in quantised)
    for part in (small.model, small.processor):
        part.save_pretrained(tmp_path / "small")
    before, stored = small.settings, load_pretrained(tmp_path / "small", device="cpu")
    assert least < likeness(output(small), output(plain)) < 1
    assert_same(output(stored), output(small))
    assert small.settings == before
    assert kind in before["quantisation"] and before["weights"] != plain.settings["weights"]
    assert Blueprint(tmp_path / "small").settings["quantisation"] == stored.settings["quantisation"]
    with pytest.raises(AirError, match="quantised already"):
        load_pretrained(tmp_path / "small", quantise=kind)


def test_an_adapter_on_a_quantised_base_is_what_peft_makes_of_it(tmp_path):
    pytest.importorskip("bitsandbytes")
    tuned(tmp_path, name="llava-crop")
    base = load_pretrained(tmp_path / "base", quantise="4bit", device="cpu")
    without = output(base)
    expected = output(adapt(peft.PeftModel.from_pretrained(base.model, tmp_path / "tuned"), base.processor))
    assert_same(output(load_pretrained(tmp_path / "tuned", quantise="4bit", device="cpu")), expected)
    assert likeness(expected, without) < 0.999


@pytest.mark.parametrize("name", ["qwen3-vl", "qwen3-vl-moe", "qwen3.5-moe"])
def test_experts_that_stay_unquantised_get_a_warning_before_any_weights_load(name, tmp_path, caplog):
    pytest.importorskip("bitsandbytes")
    Blueprint(saved(name, tmp_path), quantise="4bit")
    assert ("leaves its experts" in caplog.text) == name.endswith("moe")


@pytest.mark.parametrize(("name", "has_biases"), [("qwen2-vl", True), ("llava-crop", False)])
def test_biases_that_a_quantiser_rounds_get_a_warning(name, has_biases, caplog):
    warn_of_rounded_biases(name, tiny.build(name)[0], {"quant_method": "awq"}, torch.float16)
    assert ("can blur" in caplog.text) == has_biases


def test_the_default_precision_is_the_checkpoints_own_only_on_a_gpu(tmp_path):
    model, processor = tiny.build("llava-crop")
    for part in (model.half(), processor):
        part.save_pretrained(tmp_path)
    assert load_pretrained(tmp_path, device="cpu").settings["precision"] == "float32"
    config, gpu = Blueprint(tmp_path).shell.model.config, torch.device("cuda")
    assert choose_dtype("auto", gpu, config) == torch.float16
    assert choose_dtype("float32", gpu, config) == choose_dtype("mixed", gpu, config) == torch.float32


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("blip", {"generate": True}, "does not look at the photo while it writes"),
        ("blip", {"resolution": 512}, "fix their resolution"),
        ("blip", {"method": "heads", "heads": 13}, "has 12 heads"),
        ("qwen2-vl", {"resolution": 0}, "number of pixels"),
        ("qwen2-vl", {"batch_size": 0}, "at least 1"),
        ("qwen2-vl", {"quantise": "3bit"}, "8bit, 4bit"),
        ("qwen2-vl", {"device_map": "all"}, "no device map 'all'"),
        ("qwen2-vl", {"device_map": {"": 99}}, "no device 'cuda:99'"),
        ("qwen2-vl", {"device_map": "auto", "device": "cpu"}, "not both"),
    ],
)
def test_options_are_refused_before_any_weights_load(name, options, message, study, tmp_path, no_loading):
    no_loading()
    with pytest.raises(AirError, match=message):
        air_eval.attend(saved(name, tmp_path / "model"), study, tmp_path / "a.npz", **options)


def test_processes_on_one_machine_do_not_each_take_all_its_gpus(tmp_path, no_loading, monkeypatch):
    for name, value in {"RANK": 0, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "TORCHELASTIC_RUN_ID": 1}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(AirError, match="one process on each machine"):
        load_pretrained(saved("qwen2-vl", tmp_path), device_map="auto")


def test_variants_are_refused_before_any_weights_load(tmp_path, no_loading, monkeypatch):
    no_loading()
    file = saved("llava-crop", tmp_path) / "config.json"
    with monkeypatch.context() as without, pytest.raises(AirError, match=r"air-eval\[quantise\]"):
        without.setitem(sys.modules, "bitsandbytes", None)
        load_pretrained(tmp_path, quantise="4bit")
    edit(file, quantization_config={"quant_method": "homemade"})
    with pytest.raises(AirError, match=r"quantisation cannot run here.*homemade"):
        load_pretrained(tmp_path)
    edit(file, quantization_config=None, vision_config={**tiny.VISION, "model_type": "dinov2"})
    with pytest.raises(AirError, match="dinov2"):
        load_pretrained(tmp_path)


@pytest.mark.skipif(not GPUS, reason="needs a CUDA GPU")
def test_on_a_gpu_with_its_own_precision_offloaded_and_quantised(tmp_path):
    model, processor = tiny.build("qwen3-vl")
    for part in (model.bfloat16(), processor):
        part.save_pretrained(tmp_path)
    expected, own = output(load_pretrained(tmp_path, device="cpu")), load_pretrained(tmp_path)
    assert own.settings["precision"] == "bfloat16" and likeness(output(own), expected) > 0.95
    offloaded = load_pretrained(tmp_path, device_map=spread(model, 0, "cpu"), precision="float32")
    assert_same(output(offloaded), expected)
    assert likeness(output(load_pretrained(tmp_path, quantise="8bit")), expected) > 0.9


@pytest.mark.skipif(GPUS < 2, reason="needs two CUDA GPUs")
@pytest.mark.parametrize("name", ["idefics3-tiles", "llava-next", "qwen3-vl"])
def test_across_two_gpus(name, tmp_path):
    places = spread(tiny.build(name)[0], 0, 1)
    expected = output(adapt(*tuned(tmp_path, name=name)))
    assert_same(output(load_pretrained(tmp_path / "tuned", device_map=places)), expected)
