"""Our word maps beside TAM's (Li et al. 2025), on one model's descriptions of held-out photos.

    python -m benchmarks.tam GQA_FOLDER NEW_FOLDER COCO_FOLDER reports/words --tam CHECKOUT

CHECKOUT is a copy of xmed-lab/TAM, whose `TAM` makes its maps and whose `evaluate` gives every method's IoU.
They need OpenCV, PyMuPDF, rouge, and NLTK 3.8 with its tagger and WordNet.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image

import air_eval
from air_eval.analysis.statistics import mean_intervals, paired_differences
from air_eval.progress import track
from air_eval.reporting.table import Block, Cell, Row, Table
from air_eval.study.step_names import step_names
from air_eval.text.alignment import mentioning_words
from air_eval.vlm.methods import find_method
from air_eval.vlm.outputs import describe
from air_eval.vlm.passages import as_passage, placing, token_spans
from air_eval.vlm.photos import Photo, gather_photos, step_scores
from air_eval.vlm.shared_prefix import Continuation
from benchmarks.held_out import SMOLVLM, coco_study, gqa_photos, parser_for, write_table
from benchmarks.pretrained import estimate_cell

MAX_TOKENS = 128
OURS = ("contrast", "lens")


def objects_study(arguments: argparse.Namespace) -> air_eval.Study:
    """GQA's photos in COCO's form: a step for each name in the scene graph, with its boxes."""
    scenes, records = json.loads((arguments.new / "scene_graphs.json").read_bytes()), []
    for image in sorted(gqa_photos(arguments)):
        regions: dict[str, list[air_eval.Region]] = {}
        for one in scenes[image]["objects"].values():
            box = one["x"], one["y"], one["x"] + one["w"], one["y"] + one["h"]
            regions.setdefault(one["name"], []).append(air_eval.Region(box))
        steps = [air_eval.Step("find", name, own, category=name) for name, own in regions.items()]
        size = {side: scenes[image][side] for side in ("width", "height")}
        if steps:
            records.append(air_eval.Question(image, image, steps, question="Describe this image.", **size))
    return air_eval.decompose(None, steps=records, images=arguments.new / "images")


@torch.no_grad()
def tam_maps(adapter: Any, image: Any, picture: Image.Image, question: str, reply: list[int]) -> np.ndarray:
    """(tokens, H, W) from 0 to 255. Where the photo is tiled, TAM is given the tiles as one grid."""
    asked = adapter._after_image(question)[0]
    embeddings = adapter.model.get_input_embeddings()(torch.tensor([asked + reply]))
    text = Continuation(image.seen, torch.ones(embeddings.shape[:2], dtype=torch.bool))
    grid = image.layout.views[-1].tokens
    states = [image.seen.image_states[grid.ravel()], text.run(embeddings)[0]]
    logits = adapter.model.lm_head(torch.cat(states))[None]
    tokens = [adapter.model.config.image_token_id] * grid.size + asked + reply
    prompt = grid.size + len(asked)
    rounds = [logits[:, :prompt], *logits[:, prompt:].split(1, dim=1)]
    end = asked.index(adapter.tokenizer.convert_tokens_to_ids("<end_of_utterance>"))
    special = {"img_id": tokens[:1], "prompt_id": [asked[:1], asked[end:]], "answer_id": [asked[end:], -1]}
    tam, earlier = import_module("tam").TAM, list[np.ndarray]()
    return np.array(
        [
            tam(tokens, grid.shape, rounds, special, picture, adapter.processor, "", row, earlier, True)
            for row in range(len(reply))
        ]
    )


def ious(adapter: Any, photo: Photo, maps: np.ndarray, reply: list[int]) -> dict[str, list[float]]:
    """TAM's measure takes one picture of labels, in which a smaller object lies over a larger one."""
    names = [step.category for step in step_names(photo.study, photo.question_ids)[0]]
    masks = [shapes.paint(photo.scene_size) for shapes in photo.study.shapes(photo.question_ids[0])]
    numbers = {name: row for row, name in enumerate(photo.study.manifest.conventions.vocabulary, 1)}
    labels = np.zeros(photo.scene_size[::-1], np.uint8)
    for name, mask in sorted(zip(names, masks), key=lambda pair: -pair[1].sum()):
        labels[mask] = numbers[name]
    with tempfile.NamedTemporaryFile(suffix=".png") as file:
        Image.fromarray(labels).save(file.name)
        found = import_module("eval").evaluate(
            maps, [reply], adapter.processor, ["unused"], file.name, numbers
        )
    return {"Obj-IoU": found[0], "Func-IoU": found[1]}


def on_photo(adapter: Any, photo: Photo, has_masks: bool) -> Iterator[tuple[str, str, str, float]]:
    """The photo, the method, the measure and a value."""
    picture, (question_id,), (question,) = photo.picture(), photo.question_ids, photo.questions
    image = adapter.encode(picture)
    (writing,) = adapter.write(image, [question], find_method("contrast"), MAX_TOKENS)
    places = {name: placing(adapter, image, find_method(name, for_replies=True)) for name in OURS}
    passages = {name: as_passage(writing, adapter.tokenizer, place) for name, place in places.items()}
    reply, tokens = passages[OURS[0]], token_spans(writing.tokens, adapter.tokenizer)
    holds = (tokens[:, 0] < reply.spans[:, 1:]) & (tokens[:, 1] > reply.spans[:, :1])
    by_token = {"TAM": tam_maps(adapter, image, picture, question, writing.tokens)}
    by_word = {"TAM": np.tensordot(holds / holds.sum(axis=1, keepdims=True), by_token["TAM"], 1)}
    for name, passage in passages.items():
        by_word[name] = passage.maps
        by_token[name] = (passage.maps[holds.argmax(axis=0)] / passage.maps.max() * 255).astype(np.uint8)
        by_token[name][~holds.any(axis=0)] = 0
    centre = photo.study.scores("center").query("question_id == @question_id")["air_e"].to_numpy()
    for step, words in enumerate(mentioning_words(reply.text, step_names(photo.study, [question_id])[0])):
        for word in words if np.isfinite(centre[step]) else ():
            yield photo.image_id, "center", "AiR-E", centre[step]
            for name, maps in by_word.items():
                # TAM's map may be zero everywhere, and then counts as a flat one.
                yield (
                    photo.image_id,
                    name,
                    "AiR-E",
                    np.nan_to_num(step_scores(photo.study, question_id, maps[word])[step]),
                )
    for name, maps in by_token.items() if has_masks else ():
        for measure, values in ious(adapter, photo, maps, writing.tokens).items():
            yield from ((photo.image_id, name, measure, 100 * value) for value in values)


def measure(adapter: Any, study: air_eval.Study, has_masks: bool) -> pd.DataFrame:
    air_eval.score_baseline(study, "center", replace=True)
    rows = [
        row
        for photo in track(gather_photos(study)[0], "Describing")
        for row in on_photo(adapter, photo, has_masks)
    ]
    return pd.DataFrame(rows, columns=["image", "method", "measure", "value"])


def block(title: str, found: pd.DataFrame) -> Block:
    groups = dict(list(found.groupby(["method", "measure"])))

    def cells(method: str, measure: str) -> list[Cell]:
        if (method, measure) not in groups:
            return [Cell(None)] * 2
        own, theirs = groups[method, measure], groups["TAM", measure]
        gain = paired_differences(own["value"].to_numpy(), theirs["value"].to_numpy(), own["image"])
        return [
            estimate_cell(mean_intervals(own["value"], own["image"])),
            Cell(None) if method == "TAM" else estimate_cell(gain),
        ]

    def row(method: str) -> Row:
        air_e, objects, function = (cells(method, one) for one in ("AiR-E", "Obj-IoU", "Func-IoU"))
        ratio = Cell(air_e[0].value / groups["TAM", "AiR-E"]["value"].mean())
        f1 = Cell(objects[0].value and 2 / (1 / objects[0].value + 1 / function[0].value))
        return Row(method, [*air_e, ratio, *objects, function[0], f1], apart=method == "center")

    words = groups["TAM", "AiR-E"]
    return Block(
        f"{title}: {len(words)} words on {words['image'].nunique()} photos",
        list(map(row, ("TAM", *OURS, "center"))),
    )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--tam", required=True)
    parser.add_argument("--resolution", type=int, default=512)
    parser.add_argument("--masks-only", action="store_true")
    arguments = parser.parse_args()
    sys.path.append(arguments.tam)
    adapter = air_eval.load_pretrained(SMOLVLM, resolution=arguments.resolution, instruction="", device="cpu")
    blocks = [block("COCO's masks", measure(adapter, coco_study(arguments), has_masks=True))]
    if not arguments.masks_only:
        blocks.append(block("GQA's boxes", measure(adapter, objects_study(arguments), has_masks=False)))
    table = Table(
        "The map of each word that names an object, on that object.",
        "Method",
        ["AiR-E", "minus TAM's", "times TAM's", "Obj-IoU", "Obj-IoU minus TAM's", "Func-IoU", "F1-IoU"],
        blocks,
        notes=[
            f'The first {MAX_TOKENS} tokens of the reply to "Describe this image."',
            "The 95% intervals resample photos.",
            "IoU is in percent, on the words that TAM's own code picks. For it, our maps of a reply are "
            "scaled together to 0–255.",
            describe(adapter.settings),
        ],
        digits=2,
    )
    write_table(table, arguments.out, f"tam-{arguments.resolution}")


if __name__ == "__main__":
    main()
