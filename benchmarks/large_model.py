"""Time `attend` with a model of Qwen2-VL-7B's sizes and random weights, in bfloat16. It downloads nothing.

    python -m benchmarks.large_model [--device cuda] [--photos 32] [--tokens 48] [--tiny]

The photos are noise of four sizes, with one or two questions each. Random weights never stop, so each short
answer runs to eleven tokens. Times are the least of `--turns`. `--tiny` only tries the command.
"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
import transformers as hf
import typer
from PIL import Image

import air_eval
from air_cli.output import print_table
from air_eval.errors import log
from air_eval.runtime.devices import pick_device
from air_eval.vlm.loading import images_only
from air_eval.vlm.photos import BATCH_SIZE, Photo, gather_photos, read_photos
from air_eval.vlm.qwen import Qwen2
from benchmarks.timing import least_seconds
from benchmarks.usual_ways import answers_alone, floor, one_at_a_time
from tests.pretrained import tiny as tiny_models

SIZES = [(640, 480), (500, 375), (640, 427), (640, 480), (500, 333)]
FEW = 4
"""Photos, for the ways that take one at a time."""


class DigestedOnce(Qwen2):
    """The digest of the weights belongs with loading them, so it is timed apart."""

    @cached_property
    def settings(self) -> dict[str, str]:
        return super().settings


def build(device: torch.device, tiny: bool) -> DigestedOnce:
    config = tiny_models.build("qwen2-vl")[0].config.to_dict()
    text = {"hidden_size": 3584, "intermediate_size": 18944, "num_attention_heads": 28, "vocab_size": 152064}
    rotation = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
    text |= {"num_hidden_layers": 28, "num_key_value_heads": 4, "rope_parameters": rotation}
    vision = {"depth": 32}
    if tiny:
        text |= {"hidden_size": 256, "intermediate_size": 64, "vocab_size": 200, "num_hidden_layers": 2}
        text |= {"num_attention_heads": 2, "num_key_value_heads": 1}
        vision = {"depth": 1, "embed_dim": 32, "num_heads": 1}
    with device:
        model = hf.Qwen2VLForConditionalGeneration(
            hf.Qwen2VLConfig(
                text_config=tiny_models.TEXT | text | {"initializer_range": 0.02},
                vision_config=vision | {"hidden_size": text["hidden_size"]},
                **{name: value for name, value in config.items() if name.endswith("_token_id")},
            )
        )
    first_word = len(tiny_models.SPECIAL)
    model.lm_head.weight.data[:first_word] = 0  # so that it writes only words that the tokenizer has
    model.lm_head.weight.data[first_word + len(tiny_models.WORDS) :] = 0
    model.generation_config.repetition_penalty = 1.05  # as Qwen2.5-VL's checkpoints have
    parts = tiny_models.chat_parts("<|vision_start|><|image_pad|><|vision_end|>")
    processor = images_only("Qwen2VLProcessor")(hf.Qwen2VLImageProcessorPil(), **parts)
    return DigestedOnce(model.requires_grad_(False), processor)


def make_study(folder: Path, photos: int, most_questions: int) -> air_eval.Study:
    rng, records = np.random.default_rng(0), []
    for number in range(photos):
        pixels = rng.integers(256, size=(*SIZES[number % len(SIZES)][::-1], 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number:04}.jpg")
        for one in range(1 + number % most_questions):
            words = rng.choice(tiny_models.WORDS[:16], rng.integers(5, 14)).tolist()
            steps = [{"operation": "find", "words": words[0], "regions": [{"box": [0, 0, 99, 99]}]}]
            record = {"question_id": f"{number:04}-{one}", "image": f"{number:04}.jpg", "steps": steps}
            records.append(record | {"question": " ".join(words), "answer": "yes"})
    return air_eval.decompose(None, steps=records, images=folder)


def count(photos: list[Photo]) -> int:
    return sum(len(photo.questions) for photo in photos)


def mean_maps(adapter: Qwen2, photos: list[Photo]) -> list[np.ndarray]:
    alone = (read_photos(adapter, [one], [adapter.encode(one.picture())], (), BATCH_SIZE) for one in photos)
    return [one.heads.mean(axis=(0, 1)) for (readings,) in alone for one in readings]


def main(
    device: str = "auto", photos: int = 32, tokens: int = 48, turns: int = 2, tiny: bool = False
) -> None:
    torch.manual_seed(0)
    log.setLevel("ERROR")  # No reply holds an answer.
    target, rows = pick_device(device), list[dict[str, object]]()

    def timed(way: str, questions: int, job: Callable[[], object], repeats: int = turns) -> float:
        if target.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        seconds = least_seconds(job, repeats)
        peak = torch.cuda.max_memory_allocated() / 1e9 if target.type == "cuda" else np.nan
        rows.append(
            {"way": way, "questions": questions, "s": seconds, "a second": questions / seconds, "GB": peak}
        )
        return seconds

    with tempfile.TemporaryDirectory() as name:
        folder, adapter = Path(name), build(target, tiny)
        os.environ["AIR_CACHE"] = name
        study, singles = make_study(folder, photos, 2), make_study(folder, BATCH_SIZE, 1)
        every, alone = gather_photos(study)[0], gather_photos(singles)[0]
        exact = mean_maps(adapter, every[:2])
        for weight in adapter.model.parameters():  # Loading leaves the rotation's frequencies in float32.
            weight.data = weight.data.bfloat16()
        agreement = min(np.corrcoef(pair)[0, 1] for pair in zip(exact, mean_maps(adapter, every[:2])))
        started = time.perf_counter()
        assert adapter.settings
        digest = time.perf_counter() - started
        attend = partial(air_eval.attend, adapter, out=folder / "maps.npz", cache=0, replace=True)

        few, asked = count(every[:FEW]), count(every)
        timed("usual recipe", few, partial(one_at_a_time, adapter, every[:FEW]), 1)
        timed("attend, batches of 2", few, partial(attend, study, batch_size=2, limit=few), 1)
        timed("generate, a question a photo", photos, floor(adapter, every, BATCH_SIZE))
        answers = timed("our answers alone", asked, partial(answers_alone, adapter, every))
        ratios = {"attend / our answers alone": timed("attend", asked, partial(attend, study)) / answers}
        timed("attend, batches of 48", asked, partial(attend, study, batch_size=48), 1)
        timed("attend, features kept", asked, partial(attend, study, cache=2048), 2)

        writer = adapter.for_writing("")

        def generate(some: list[Photo]) -> object:
            """From the photos' files, as ours."""
            return floor(writer, some, len(some), tokens + 1)()

        for size in (1, BATCH_SIZE):
            theirs = timed(f"generate {tokens} tokens", size, partial(generate, alone[:size]))
            ours = partial(air_eval.attend, writer, singles, **attend.keywords, limit=size)
            seconds = timed("with each word's map", size, partial(ours, generate=True, max_tokens=tokens))
            ratios[f"words' maps / generate, {size} at a time"] = seconds / theirs

    print_table(rows, f"{adapter.model.num_parameters() / 1e9:.1f} billion parameters on {target}")
    for what, ratio in ratios.items():
        print(f"{what}: {ratio:.2f}×")
    print(f"Lowest r with float32's maps: {agreement:.4f}. The weights' digest, once a run: {digest:.1f} s.")


if __name__ == "__main__":
    typer.run(main)
