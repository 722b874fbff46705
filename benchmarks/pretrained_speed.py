"""The speed and memory of `attend` beside the usual recipe. benchmarks/pretrained.py runs this.

The usual recipe takes one question at a time, with eager attention and `output_attentions`. Both sides
run in float32 on one thread, each in a process of its own, and are timed in CPU seconds without loading.
"""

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

from air_eval.formats.answers import normalise_answer
from air_eval.formats.photos import list_photos, read_photo
from air_eval.models.pretrained.adapter import MAX_ANSWER_TOKENS
from air_eval.models.pretrained.attend import attend
from air_eval.models.pretrained.blip import Blip
from air_eval.models.pretrained.loading import load_pretrained
from air_eval.models.pretrained.methods import DEFAULT_METHOD
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.study.decompose import decompose
from air_eval.study.score import score

QUESTIONS_PER_IMAGE = 13
USUAL_QUESTIONS = 4
"""The usual recipe shares nothing between questions, so a few give its rate."""


class Run(NamedTuple):
    per_second: float
    gigabytes: float
    answers: list[str]


@torch.inference_mode()
def usual(adapter: Any, photo: Image, question: str) -> tuple[np.ndarray, str]:
    model, options = adapter.model, {"max_new_tokens": MAX_ANSWER_TOKENS, "do_sample": False}
    if isinstance(adapter, Blip):
        inputs, text = adapter.processor(photo, question, return_tensors="pt"), model.config.text_config
        image = model.vision_model(inputs["pixel_values"]).last_hidden_state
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
    return rows.mean(dim=(0, 1, 2)).numpy(), normalise_answer(said)


def run(gqa: Path, model: str, resolution: int | None, is_usual: bool) -> Run:
    torch.set_num_threads(1)
    photos, everything = list_photos(gqa / "images"), json.loads((gqa / "questions.json").read_bytes())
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
        start = time.process_time()
        if is_usual:
            adapter.model.set_attn_implementation("eager")
            photo = read_photo(photos[image_id])
            answers = [usual(adapter, photo, one["question"])[1] for one in asked[:USUAL_QUESTIONS]]
        else:
            out = attend(adapter, study, Path(folder, "maps.npz")).path
        seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if not is_usual:
            score(study, out)
            answers = list(study.extra("maps", "answers").sort_by("question_id")["prediction"].to_pylist())  # type: ignore[union-attr]
    return Run(len(answers) / seconds, peak * 1024 / 1e9, answers)


def speed_table(gqa: Path, models: dict[str, tuple[str, int | None]]) -> Table:
    blocks = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for title, (model, resolution) in models.items():
            theirs, ours = (pool.submit(run, gqa, model, resolution, side).result() for side in (True, False))
            if ours.answers[:USUAL_QUESTIONS] != theirs.answers:
                raise SystemExit(f"{title}: the answers differ: {ours.answers} and {theirs.answers}")
            rows = [
                Row(
                    name,
                    [Cell(one.per_second), Cell(one.per_second / theirs.per_second), Cell(one.gigabytes)],
                )
                for name, one in (("usual recipe", theirs), ("air attend", ours))
            ]
            blocks.append(Block(f"{title} at {resolution} px" if resolution else title, rows))
    return Table(
        f"Speed and peak memory with {QUESTIONS_PER_IMAGE} questions on one photo, in float32 on one thread.",
        "Way",
        ["Questions per CPU second", "Ratio", "Peak memory (GB)"],
        blocks,
        notes=[
            f"The usual recipe is timed on the first {USUAL_QUESTIONS} questions, which both answer alike. "
            f"air attend uses the method {DEFAULT_METHOD}, and also finds the right answer's probability. "
            "Memory is the whole process, with the weights."
        ],
        digits=2,
    )
