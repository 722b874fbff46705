"""Time a model of Qwen2-VL-7B's sizes, with random weights, beside the usual recipe. It downloads nothing.

    python -m benchmarks.large_model [--device cuda] [--layers 28]

Random weights never stop, so each reply runs to the token limit. The default method's prompt is included.
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import transformers as hf
import typer
from PIL import Image

from air_cli.output import print_table
from air_eval.runtime.devices import pick_device
from air_eval.vlm.adapter import Adapter
from air_eval.vlm.loading import adapt, images_only
from benchmarks.pretrained_speed import QUESTIONS_PER_IMAGE, usual
from tests.pretrained import tiny

RNG = np.random.default_rng(0)
PHOTO = Image.fromarray(RNG.integers(256, size=(480, 640, 3), dtype=np.uint8))
QUESTIONS = [" ".join(RNG.choice(tiny.WORDS[:16], RNG.integers(5, 14))) for _ in range(QUESTIONS_PER_IMAGE)]


def build(layers: int, device: torch.device) -> Adapter:
    config = tiny.build("qwen2-vl")[0].config.to_dict()
    text = {"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28, "vocab_size": 152064}
    rotation = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    text |= {"num_hidden_layers": layers, "num_key_value_heads": 4, "rope_parameters": rotation}
    with device:
        model = hf.Qwen2VLForConditionalGeneration(
            hf.Qwen2VLConfig(
                text_config=tiny.TEXT | text | {"initializer_range": 0.02},
                vision_config={"hidden_size": 3584, "depth": min(32, 4 * layers)},
                **{name: value for name, value in config.items() if name.endswith("_token_id")},
            )
        )
    parts = tiny.chat_parts("<|vision_start|><|image_pad|><|vision_end|>")
    return adapt(model, images_only("Qwen2VLProcessor")(hf.Qwen2VLImageProcessorPil(), **parts))


def ours(adapter: Adapter) -> np.ndarray:
    readings = adapter.read(adapter.encode(PHOTO), QUESTIONS, ["yes"] * len(QUESTIONS), ["generic"])
    return np.array([reading.heads.mean(axis=(0, 1)) for reading in readings])


def theirs(adapter: Adapter) -> None:
    adapter.model.set_attn_implementation("eager")
    for question in QUESTIONS:
        usual(adapter, PHOTO, question)
    adapter.model.set_attn_implementation("sdpa")


def cost(job: Callable[[], object], device: torch.device) -> tuple[float, float]:
    """Questions a second, from the best of three runs, and the GPU's peak in GB."""
    times = []
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    for _ in range(3):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    peak = torch.cuda.max_memory_allocated() / 1e9 if device.type == "cuda" else np.nan
    return len(QUESTIONS) / min(times), peak


def main(device: str = "auto", layers: int = 28) -> None:
    torch.manual_seed(0)
    target = pick_device(device)
    adapter, rows = build(layers, target), []
    exact = ours(adapter)
    for dtype in (torch.float32, torch.bfloat16):
        for weight in adapter.model.parameters():  # Loading leaves the rotation's frequencies in float32.
            weight.data = weight.data.to(dtype)
        (slow, more), (fast, less) = (cost(partial(job, adapter), target) for job in (theirs, ours))
        agreement = min(np.corrcoef(pair)[0, 1] for pair in zip(exact, ours(adapter)))
        rows.append(
            {"precision": dtype, "usual, questions/s": slow, "ours": fast, "ratio": fast / slow}
            | {"usual, GB": more, "ours, GB": less, "lowest r with float32's maps": agreement}
        )
    print_table(rows, f"{adapter.model.num_parameters() / 1e9:.1f} billion parameters on {target}")


if __name__ == "__main__":
    typer.run(main)
