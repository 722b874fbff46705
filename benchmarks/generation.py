"""What a map for every generated word costs, beside the model's own `generate`.

    python -m benchmarks.generation PHOTO [--model NAME] [--resolution PIXELS] [--tokens N]

Each way describes the photo in exactly N tokens, in float32 on the CPU and with the same kernels. Times are
the least of some turns, taken in rotation, from the picture to the text. Memory is the peak of a process of
its own above what it held with the model loaded.
"""

import argparse
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import psutil
import torch
from PIL.Image import Image

from air_eval.formats.photos import read_photo
from air_eval.runtime.linear import through_onednn
from air_eval.vlm.loading import load_pretrained
from air_eval.vlm.methods import find_method
from air_eval.vlm.passages import as_passage, placing
from benchmarks.held_out import SMOLVLM

REQUEST = "Describe this image."
WAYS = ("generate", "contrast", "lens", "output_attentions")


@torch.no_grad()
def describe(adapter: Any, picture: Image, tokens: int, way: str) -> str:
    if way in ("contrast", "lens"):
        image, method = adapter.encode(picture), find_method(way, for_replies=True)
        (writing,) = adapter.write(image, [REQUEST], method, tokens)
        return as_passage(writing, adapter.tokenizer, placing(adapter, image, method)).text
    keeps = way == "output_attentions"
    # Only the language model, so that the vision tower's matrices do not count against the usual way.
    adapter.model.set_attn_implementation({"text_config": "eager" if keeps else "sdpa"})
    inputs = adapter.process(picture, REQUEST)
    with through_onednn(adapter.model):
        output = adapter.model.generate(
            **inputs,
            max_new_tokens=tokens,
            do_sample=False,
            output_attentions=keeps,
            return_dict_in_generate=True,
        )
    return adapter.tokenizer.decode(output.sequences[0, -tokens:], skip_special_tokens=True)


def prepared(options: argparse.Namespace) -> tuple[Any, Image]:
    adapter = load_pretrained(options.model, device="cpu", resolution=options.resolution, instruction="")
    adapter.model.generation_config.min_new_tokens = options.tokens
    return adapter, read_photo(options.photo)


def megabytes(options: argparse.Namespace, way: str) -> float:
    (adapter, picture), process, ended = prepared(options), psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not ended.wait(0.005):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    describe(adapter, picture, options.tokens, way)
    ended.set()
    return (max(sizes) - sizes[0]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photo")
    parser.add_argument("--model", default=SMOLVLM)
    parser.add_argument("--resolution", type=int, default=512)
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        memory = {way: pool.submit(megabytes, options, way).result() for way in WAYS}
    (adapter, picture), seconds, texts = prepared(options), dict.fromkeys(WAYS, float("inf")), set()
    for way in WAYS * options.turns:
        start = time.perf_counter()
        texts.add(describe(adapter, picture, options.tokens, way))
        seconds[way] = min(seconds[way], time.perf_counter() - start)
    if len(texts) > 1:
        raise SystemExit(f"The texts differ: {texts}")
    for way in WAYS:
        ratio, added = seconds[way] / seconds["generate"], memory[way] - memory["generate"]
        print(f"{way}: {seconds[way]:.1f} s ({ratio:.2f}×), {memory[way]:.0f} MB ({added:+.0f})")


if __name__ == "__main__":
    main()
