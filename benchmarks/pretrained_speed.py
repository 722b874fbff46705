"""The speed and peak memory of `attend` beside the usual recipe.

    python benchmarks/pretrained_speed.py GQA_FOLDER MODEL [--resolution PIXELS]

The usual recipe takes one question at a time, with eager attention and `output_attentions`. Both sides
run in float32 on the CPU, each in a process of its own, and are timed without loading the model.
"""

import argparse
import json
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL.Image import Image

from air_eval.attending import attend
from air_eval.formats.photos import Photos, read_photo
from air_eval.grading.rules import normalise_answer
from air_eval.vlm.blip import Blip
from air_eval.vlm.loading import load_pretrained
from air_eval.vlm.replies import MAX_REPLY_TOKENS
from air_eval.workflow.decompose import decompose
from air_eval.workflow.score import score

QUESTIONS_PER_IMAGE = 13


class Run(NamedTuple):
    per_second: float
    gigabytes: float
    answers: list[str]


@torch.inference_mode()
def usual(adapter: Any, photo: Image, question: str) -> tuple[np.ndarray, str]:
    model, options = adapter.model, {"max_new_tokens": MAX_REPLY_TOKENS, "do_sample": False}
    if isinstance(adapter, Blip):
        inputs, text = adapter.processor(photo, question, return_tensors="pt"), model.config.text_config
        # The model's forward pass hands output_attentions to both of these, but returns only the first's.
        image = model.vision_model(inputs["pixel_values"], output_attentions=True).last_hidden_state
        encoded = model.text_encoder(inputs["input_ids"], encoder_hidden_states=image, output_attentions=True)
        rows = torch.cat(encoded.cross_attentions)
        answer = model.text_decoder.generate(
            input_ids=torch.tensor([[text.bos_token_id]]),
            encoder_hidden_states=encoded.last_hidden_state,
            eos_token_id=text.sep_token_id,
            **options,
        )[0, 1:]
    else:
        inputs = adapter.process(photo, question)
        output = model.generate(**inputs, output_attentions=True, return_dict_in_generate=True, **options)
        rows = torch.cat([layer[:, :, -1:] for layer in output.attentions[0]])
        answer = output.sequences[0, inputs["input_ids"].shape[1] :]
    said = adapter.tokenizer.decode(answer, skip_special_tokens=True)
    return rows.mean(dim=(0, 1, 2)).float().cpu().numpy(), normalise_answer(said)


def run(gqa: Path, model: str, resolution: int | None, is_usual: bool) -> Run:
    photos = {path.stem: path for path in Photos(gqa / "images").paths()}
    everything = json.loads((gqa / "questions.json").read_bytes())
    asked = [one for one in everything.values() if one.get("question") and one["imageId"] in photos]
    image_id = asked[0]["imageId"]
    # Real questions, all put to the first one's photo.
    questions = {
        f"q{n:02}": asked[0] | {"question": asked[n]["question"]} for n in range(QUESTIONS_PER_IMAGE)
    }
    scenes = gqa / "scene_graphs.json"
    study = decompose(None, questions, scenes, cooccurrence=scenes, images=gqa / "images")
    adapter = load_pretrained(model, device="cpu", resolution=resolution)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        if is_usual:
            adapter.model.set_attn_implementation("eager")
            photo = read_photo(photos[image_id])
            answers = [usual(adapter, photo, one["question"])[1] for one in questions.values()]
        else:
            out = attend(adapter, study, Path(folder, "maps.npz")).path
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if not is_usual:
            score(study, out)
            answers = study.answers("maps").sort_values("question_id")["prediction"].tolist()
    return Run(len(answers) / seconds, peak * 1024 / 1e9, answers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gqa", type=Path)
    parser.add_argument("model")
    parser.add_argument("--resolution", type=int)
    options = vars(parser.parse_args())
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        theirs, ours = (pool.submit(run, **options, is_usual=side).result() for side in (True, False))
    if ours.answers != theirs.answers:
        raise SystemExit(f"The answers differ: {ours.answers} and {theirs.answers}")
    for name, one in (("usual recipe", theirs), ("air attend", ours)):
        print(f"{name}: {one.per_second:.2f} questions/s, {one.gigabytes:.2f} GB at the peak")
    print(f"{ours.per_second / theirs.per_second:.1f}× as fast, with the same {len(ours.answers)} answers")


if __name__ == "__main__":
    main()
