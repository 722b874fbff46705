import pytest

from air_eval import decompose

SIZES = {"wide": (400, 200), "tall": (100, 200)}
ASKED = {"0123": ("wide", "red"), "123": ("tall", "blue"), "7": ("wide", "red")}


def gqa(asked):
    """Questions about a cup in the top left quarter of each scene."""
    program = [
        {"operation": "select", "argument": "cup (1)", "dependencies": []},
        {"operation": "query", "argument": "color", "dependencies": [0]},
    ]
    questions = {
        key: {"imageId": image, "question": "What color is the cup?", "answer": answer, "semantic": program}
        for key, (image, answer) in asked.items()
    }
    scenes = {}
    for image, _ in asked.values():
        width, height = SIZES.get(image, SIZES["wide"])
        cup = {"name": "cup", "x": 0, "y": 0, "w": width // 2, "h": height // 2, "attributes": []}
        scenes[image] = {"width": width, "height": height, "objects": {"1": cup}}
    return questions, scenes


@pytest.fixture
def make_study():
    def make(asked=ASKED, path=None):
        questions, scenes = gqa(asked)
        return decompose(path, questions, scenes, cooccurrence=scenes)

    return make


@pytest.fixture
def study(make_study):
    return make_study()


@pytest.fixture
def catalog(study):
    return study.catalog
