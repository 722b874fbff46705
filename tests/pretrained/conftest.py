import numpy as np
import pytest
from PIL import Image

from air_eval.workflow.decompose import decompose

pytest.importorskip("transformers")

CUPS = [(10, 10), (120, 20), (60, 70), (150, 80), (20, 60), (90, 6)]


def step(operation, argument, *dependencies):
    return {"operation": operation, "argument": argument, "dependencies": list(dependencies)}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("AIR_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def study(tmp_path):
    return write_study(tmp_path)


def write_study(tmp_path):
    """Six scenes of 200 × 120 with a red cup each; their photos are half that size.

    Each has a question on the cup and one on the table. Beside them: a question without regions, one
    without text and one without a photo.
    """
    rng, scenes, questions = np.random.default_rng(0), {}, {}
    (tmp_path / "photos").mkdir()
    for image, (x, y) in enumerate([*CUPS, (0, 0)]):
        objects = {"1": ("cup", x, y, 40, 30), "2": ("table", 0, 112, 200, 8)}
        scenes[f"i{image}"] = {
            "width": 200,
            "height": 120,
            "objects": {
                key: dict(zip(("name", "x", "y", "w", "h"), values), attributes=[], relations=[])
                for key, values in objects.items()
            },
        }
        if image < len(CUPS):
            pixels = rng.integers(0, 120, (60, 100, 3), dtype=np.uint8)
            pixels[y // 2 : y // 2 + 15, x // 2 : x // 2 + 20] = (255, 0, 0)
            Image.fromarray(pixels).save(tmp_path / "photos" / f"i{image}.png")
    for key, name, text in (
        ("1", "cup", "What color is the cup?"),
        ("2", "table", "Is the table red or blue?"),
    ):
        program = [step("select", f"{name} ({key})"), step("query", "color", 0)]
        for image in range(len(CUPS)):
            question = {"imageId": f"i{image}", "question": text, "answer": "red", "semantic": program}
            questions[f"0{name}{image}"] = question
    questions["scene"] = question | {"semantic": [step("select", "scene"), step("query", "place", 0)]}
    questions["textless"] = question | {"question": ""}
    questions["photoless"] = question | {"imageId": f"i{len(CUPS)}"}
    return decompose(tmp_path / "study", questions, scenes, cooccurrence=scenes, images=tmp_path / "photos")
