"""Write the JSON Schemas in this folder from the types that read and write those files."""

from pathlib import Path

import msgspec

from air_eval.datasets.gqa.programs import GqaQuestion
from air_eval.datasets.gqa.scenes import SceneGraph
from air_eval.formats.arrays.json_lists import AttentionRecord
from air_eval.formats.bundle import BundleIndex
from air_eval.gaze.scanpaths import Scanpath
from air_eval.models.checkpoint import Card
from air_eval.steps.question import Question
from air_eval.study.manifest import Manifest

SCHEMAS = {
    "questions": ("GQA's questions, by id", dict[str, GqaQuestion]),
    "steps": ("A question of a steps file", Question),
    "scene_graphs": ("GQA's scene graphs, by image id", dict[str, SceneGraph]),
    "attention": ("Attention as GQA's evaluation takes it", list[AttentionRecord]),
    "scanpaths": ("Scanpaths: a record for each trial", list[Scanpath]),
    "bundle": ("The index within a file from `air attend`", BundleIndex),
    "study": ("A study's study.json", Manifest),
    "checkpoint": ("The card in a checkpoint's safetensors metadata", Card),
}


def schema_files() -> dict[str, bytes]:
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.json": msgspec.json.format(
            msgspec.json.encode(head | {"title": title} | msgspec.json.schema(kind))
        )
        + b"\n"
        for name, (title, kind) in SCHEMAS.items()
    }


if __name__ == "__main__":
    for name, content in schema_files().items():
        Path(__file__).with_name(name).write_bytes(content)
