"""The photos that step and word maps are reported on. They were designed on those with even ids."""

import argparse
import json
from collections.abc import Collection
from pathlib import Path

import air_eval
from air_eval.formats.photos import Photos
from air_eval.reporting.table import Table
from air_eval.reporting.text import to_csv, to_markdown
from air_eval.vlm.outputs import write_into

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("gqa", type=Path, help="the sample that `contrast` was chosen on")
    parser.add_argument("new", type=Path, help="other questions.json, scene_graphs.json and images/")
    parser.add_argument("coco", type=Path, help="instances.json and images/")
    parser.add_argument("out", type=Path)
    parser.add_argument("--even", action="store_true", help="run on the photos for design instead")
    return parser


def gqa_photos(arguments: argparse.Namespace) -> set[str]:
    new, used = (
        {path.stem for path in Photos(one / "images").paths()} for one in (arguments.new, arguments.gqa)
    )
    return (
        {one for one in new if int(one) % 2 == 0}
        if arguments.even
        else {one for one in new - used if int(one) % 2}
    )


def gqa_study(arguments: argparse.Namespace, photos: Collection[str]) -> air_eval.Study:
    questions = json.loads((arguments.new / "questions.json").read_bytes())
    return air_eval.decompose(
        None,
        {key: one for key, one in questions.items() if one["imageId"] in photos},
        arguments.new / "scene_graphs.json",
        cooccurrence=arguments.gqa / "val_scene_graphs.json.gz",
        images=arguments.new / "images",
    )


def coco_study(arguments: argparse.Namespace) -> air_eval.Study:
    file = arguments.coco / "instances.json"
    ids = [image["id"] for image in json.loads(file.read_bytes())["images"]]
    chosen = [str(one) for one in ids if (one % 2 == 0) == arguments.even]
    return air_eval.decompose(None, file, dataset="coco", images=arguments.coco / "images", only=chosen)


def write_table(table: Table, out: Path, stem: str) -> None:
    texts = {f"{stem}.md": to_markdown(table, intervals=True), f"{stem}.csv": to_csv(table)}
    write_into(out, {name: text.encode() for name, text in texts.items()})
    print(texts[f"{stem}.md"])
