"""Lower precision, devices without float64, and devices without memory."""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from air_eval.attending import attend
from air_eval.errors import AirError
from air_eval.vlm import loading
from air_eval.vlm.causal import causal_check
from air_eval.vlm.loading import adapt, load_pretrained
from air_eval.vlm.precision import float32_projections
from air_eval.vlm.sweep import sweep_heads
from tests.pretrained import tiny, usual
from tests.pretrained.test_attend import saved
from tests.pretrained.test_reading import ANSWERS, PHOTO, QUESTIONS, all_extras, assert_same_maps

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def read(adapter):
    return adapter.read(adapter.encode(PHOTO), QUESTIONS, ANSWERS, all_extras(adapter))[1]


def correlation(first, second):
    return np.corrcoef(np.ravel(first.tolist()), np.ravel(second.tolist()))[0, 1]


@torch.no_grad()
def with_large_biases(name):
    """Large biases, as a real Qwen has, that leave attention spread. Like its weights, all fit bfloat16."""
    model, processor = tiny.build(name)
    if name == "blip":
        for layer in model.text_encoder.encoder.layer:
            layer.attention.self.key.bias += 300
            layer.crossattention.self.key.bias += 300
    else:
        language = model.get_decoder()
        for layer in language.layers:
            # Of each head's eight dimensions, 3 and 7 turn slowest with the position.
            layer.self_attn.q_proj.bias[3::8] = 4
            layer.self_attn.k_proj.bias[3::4] = 300
        model.config.text_config.rope_parameters["rope_theta"] = 1e6
        language.rotary_emb = type(language.rotary_emb)(language.config)
    for weight in model.parameters():
        weight.copy_(weight.bfloat16())
    return model, processor


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["blip", "qwen2-vl", "qwen2.5-vl", "llava-siglip"])
def test_large_biases_do_not_spoil_the_map_in_bfloat16(name, device, tmp_path):
    model, processor = with_large_biases(name)
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    recipe = usual.blip if name == "blip" else usual.decoder
    exact = recipe(adapt(model, processor), PHOTO, QUESTIONS[1], ANSWERS[1])
    rounded = read(load_pretrained(tmp_path, precision="bfloat16", device=device))
    assert correlation(rounded.heads, exact.heads) > 0.995
    assert correlation(rounded.rollout, exact.rollout) > 0.995


@pytest.mark.parametrize("kind", ["lora", "dora", "loha", "lokr", "ia3", "blip", "4bit", "8bit", "qlora"])
def test_nor_do_they_under_an_adapter_or_quantised(kind, tmp_path):
    peft = pytest.importorskip("peft")
    quantise = {"4bit": "4bit", "8bit": "8bit", "qlora": "4bit"}.get(kind)
    if quantise:
        pytest.importorskip("bitsandbytes")
    for part in with_large_biases("blip" if kind == "blip" else "qwen2.5-vl"):
        part.save_pretrained(folder := tmp_path / "base")
    base = load_pretrained(folder, device="cpu", quantise=kind if kind == quantise else None)
    if kind == quantise:
        parts = [base.model, base.processor]
    else:
        kinds = {"loha": peft.LoHaConfig, "lokr": peft.LoKrConfig, "ia3": peft.IA3Config}
        options = {"ia3": {"feedforward_modules": []}, "dora": {"use_dora": True}}.get(kind, {})
        targets = ["query", "key"] if kind == "blip" else ["q_proj", "k_proj"]
        config = kinds.get(kind, peft.LoraConfig)(target_modules=targets, **options)
        parts = [peft.get_peft_model(base.model, config)]
        for weight in parts[0].parameters():
            if weight.requires_grad:
                weight.data = (weight.data + 0.02 * torch.randn_like(weight)).bfloat16().float()
    for part in parts:
        part.save_pretrained(folder := tmp_path / "changed")
    options = {"device": "cpu", "quantise": quantise if kind == "qlora" else None}
    exact, rounded = (load_pretrained(folder, precision=one, **options) for one in ("float32", "bfloat16"))
    before, expected = rounded.settings, read(exact).heads
    assert correlation(read(rounded).heads, expected) > 0.99
    assert rounded.settings == before
    if not quantise:
        assert correlation(read(adapt(parts[0].bfloat16(), base.processor)).heads, expected) > 0.99


@pytest.mark.parametrize("stop", [KeyboardInterrupt, RuntimeError])
def test_a_pass_that_stops_leaves_a_quantised_layer_its_bias(stop):
    class Quantised(torch.nn.Linear):
        def forward(self, _):
            raise stop

    bias = (layer := Quantised(2, 2)).bias
    with pytest.raises(stop), float32_projections([layer]):
        layer(torch.ones(2))
    assert layer.bias is bias


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["blip", "qwen2-vl"])
def test_a_callers_autocast_changes_nothing(name, device):
    model, processor = with_large_biases(name)
    adapter = adapt(model.to(device), processor)
    with torch.autocast(device, torch.bfloat16):
        inside = read(adapter)
    assert_same_maps(inside, read(adapter), 1e-4)


def test_a_lora_on_the_queries_still_counts():
    class Lora(torch.nn.Module):
        def __init__(self, base):
            super().__init__()
            self.base, self.added = base, torch.nn.Linear(32, 32, bias=False)

        def forward(self, states):
            return self.base(states) + 3 * self.added(states)

    model, processor = tiny.build("llava-crop")
    for layer in model.get_decoder().layers:
        layer.self_attn.q_proj = Lora(layer.self_attn.q_proj)
    exact = usual.decoder(adapt(model, processor), PHOTO, QUESTIONS[1], ANSWERS[1])
    assert correlation(read(adapt(model.bfloat16(), processor)).heads, exact.heads) > 0.99


@needs_gpu
@pytest.mark.parametrize("precision", ["mixed", "bfloat16"])
@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_lower_precision_on_a_gpu_stays_close_to_the_cpus_float32(name, precision, tmp_path):
    rounded = read(load_pretrained(saved(name, tmp_path), precision=precision, device="cuda"))
    assert correlation(rounded.heads, read(adapt(*tiny.build(name))).heads) > 0.99
    assert 0 < rounded.probability < 1


class WithoutFloat64(TorchFunctionMode):
    """As on Apple's GPUs, only a tensor that has gone to the CPU can become float64."""

    def __init__(self):
        super().__init__()
        self.on_cpu = WeakIdKeyDictionary()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            if function is torch.Tensor.cpu:
                result = result.clone()
            elif not any(isinstance(one, torch.Tensor) and one in self.on_cpu for one in args):
                assert result.dtype != torch.float64, f"{function} makes float64 on the device"
                return result
            self.on_cpu[result] = True
        return result


@pytest.mark.parametrize("name", tiny.BUILDERS)
def test_a_device_without_float64(name):
    adapter = adapt(*tiny.build(name))
    with WithoutFloat64():
        with pytest.raises(AssertionError, match="float64"):
            torch.ones(1).double().cpu()
        reading = read(adapter)
        alone = adapter.probability(adapter.encode(PHOTO), QUESTIONS[1], ANSWERS[1])
    assert alone == pytest.approx(reading.probability, rel=1e-3)


def out_of_memory(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize("verb", [attend, sweep_heads, causal_check])
@pytest.mark.parametrize(
    ("part", "advice"), [("vision_model", "`resolution=`"), ("text_decoder", "`batch_size=`")]
)
def test_running_out_of_memory_gives_advice(verb, part, advice, study, tmp_path):
    adapter = adapt(*tiny.build("blip"))
    getattr(adapter.model, part).register_forward_pre_hook(out_of_memory)
    with pytest.raises(AirError, match=f"out of memory.*{advice}"):
        verb(adapter, study, tmp_path / "out.npz")


def test_running_out_of_memory_in_loading_and_in_a_probability(tmp_path, monkeypatch):
    adapter = adapt(*tiny.build("blip"))
    adapter.model.text_decoder.register_forward_pre_hook(out_of_memory)
    with pytest.raises(AirError, match="out of memory"):
        adapter.probability(adapter.encode(PHOTO), QUESTIONS[0], ANSWERS[0])
    monkeypatch.setattr(loading, "load_weights", out_of_memory)
    with pytest.raises(AirError, match=r"out of memory.*`precision="):
        load_pretrained(saved("blip", tmp_path))


def test_convolutions_are_in_true_float32():
    adapter, seen = adapt(*tiny.build("blip")), []
    adapter.model.vision_model.register_forward_pre_hook(
        lambda *_: seen.append(torch.backends.cudnn.conv.fp32_precision)
    )
    adapter.encode(PHOTO)
    assert seen == ["ieee"]
