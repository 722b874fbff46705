"""Small made-up inputs in GQA's formats."""

import json
import subprocess
import sys

import numpy as np

from tests.core import dense

NAMES = ["cat", "dog", "table", "lamp", "traffic light", "cup"]
COMMAND = [sys.executable, "-m", "air_cli"]


def thing(name, x, y, w, h, *attributes):
    return {"name": name, "x": x, "y": y, "w": w, "h": h, "attributes": list(attributes), "relations": []}


def program(*lines):
    return [{"operation": o, "argument": a, "dependencies": list(d)} for o, a, *d in lines]


def question(image_id, *lines, answer="yes"):
    return {"imageId": image_id, "question": "Is it?", "answer": answer, "semantic": program(*lines)}


SCENES = {
    "1": {
        "width": 100,
        "height": 60,
        "objects": {
            "11": thing("cat", 5, 5, 30, 20, "black"),
            "12": thing("cat", 60, 30, 30, 25, "white"),
            "13": thing("table", 20, 35, 90, 40),
        },
    },
    "2": {
        "width": 48,
        "height": 80,
        "objects": {"21": thing("dog", 4, 40, 20, 30), "22": thing("table", 10, 5, 30, 20)},
    },
}
QUESTIONS = {
    "0123": question(
        "1", ("select", "cat (11)"), ("filter color", "white", 0), ("query", "name", 1), answer="cat"
    ),
    "123": question("2", ("select", "dog (21)"), ("verify rel", "table,near,o (22)", 0)),
    "77": question("1", ("select", "dog (-)"), ("exist", "?", 0), answer="no"),
}


def random_scene(rng, longest=90):
    width, height = rng.integers(1, longest, 2).tolist()
    objects = {}
    for number in range(rng.integers(1, 8)):
        box = rng.integers([-3, -3, 0, 0], [width, height, width + 4, height + 4]).tolist()
        objects[str(100 + number)] = thing(str(rng.choice(NAMES)), *box, str(rng.choice(["red", "blue"])))
    objects["99"] = thing(str(rng.choice(NAMES)), 0, 0, max(width // 2, 1), height)
    return {"width": width, "height": height, "objects": objects}


def random_question(rng, image_id, scene):
    lines = []

    def add(*line):
        lines.append(line)
        return len(lines) - 1

    def subject():
        if rng.random() < 0.3:
            return str(rng.choice([*NAMES, "unicorn"])), "(-)"
        return "thing", f"({','.join(rng.choice(list(scene['objects']), rng.integers(1, 3)))})"

    def chain():
        last = add("select", "scene" if rng.random() < 0.1 else " ".join(subject()))
        for _ in range(rng.integers(0, 4)):
            if rng.random() < 0.5:
                last = add("relate", "{},near,s {}".format(*subject()), last)
            else:
                attribute = rng.choice(["red", "not(red)", "left", "top", "middle", "not(bottom)", "blue "])
                last = add("filter", str(attribute), last)
        return last

    kind = rng.choice(["query", "same", "same color", "and", "or"])
    if kind in ("query", "same"):
        add(str(kind), "type", chain())
    elif kind == "same color":
        add("same color", "", chain(), chain())
    else:
        add(str(kind), "", add("exist", "?", chain()), add("verify color", "red", chain()))
    return question(image_id, *lines)


def random_world(rng, images=4, questions=12, longest=90):
    scenes = {str(number): random_scene(rng, longest) for number in range(images)}
    chosen = rng.choice(list(scenes), questions).tolist()
    return {f"0{n}": random_question(rng, i, scenes[i]) for n, i in enumerate(chosen)}, scenes


def dense_scores(questions, scenes, picture_of, training=None):
    """Every step's score in the questions' order. `picture_of(id, width, height)` gives a full-size map."""
    top, scores = dense.partners(training or scenes), []
    for question_id, asked in questions.items():
        scene = scenes[asked["imageId"]]
        picture = picture_of(question_id, scene["width"], scene["height"])
        scores += [score for *_, score in dense.step_scores(asked, scene, picture, top)]
    return np.array(scores)


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def air(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}
