import json
from pathlib import Path

import jsonschema
import pytest

import air_eval
from data_schemas import generate
from tests.core.samples import QUESTIONS, SCENES

FOLDER = Path(generate.__file__).parent


def validate(content, name):
    jsonschema.validate(content, json.loads((FOLDER / f"{name}.json").read_text()))


def canonical(text):
    """Versions of msgspec differ in the order of a union, and in how they indent a description."""

    def alike(node):
        description = str(node.get("description")).split()
        return node | {"anyOf": sorted(map(str, node.get("anyOf", ()))), "description": description}

    return json.loads(text, object_hook=alike)


def test_the_schemas_are_current():
    stored = {path.name: canonical(path.read_bytes()) for path in FOLDER.glob("*.json")}
    current = {name: canonical(content) for name, content in generate.schema_files().items()}
    assert stored == current, "Run python data_schemas/generate.py"


def test_they_accept_what_is_read_and_stored(study, grids):
    air_eval.score(study, grids, answers={"77": "no"})
    validate(json.loads((study.folder / "study.json").read_text()), "study")
    validate(QUESTIONS, "questions")
    validate(SCENES, "scene_graphs")
    with pytest.raises(jsonschema.ValidationError):
        validate(SCENES, "questions")
