"""Simulated inputs that are large along one axis. Each function makes one, and gives the commands to time."""

import json
from pathlib import Path

import gaze_speed
import numpy as np
from timing import air

import air_eval
from air_eval.text.passage import Passage
from air_eval.text.words import word_spans

Commands = dict[str, list[object]]
PHOTO = 4000, 3000
THINGS = ("cup", "table", "dog", "chair", "plate", "car", "man", "bottle", "lamp", "book", "horse", "kite")
OTHER_WORDS = "the a is are on near with and of red large small sitting left behind there picture shows it"


def random_boxes(rng: np.random.Generator, count: int, size: tuple[int, int], longest: float) -> np.ndarray:
    """Their sides are at most `longest` of the image's."""
    sides = 2 + rng.random((count, 2)) * size * longest
    corners = rng.random((count, 2)) * (size - sides)
    return np.hstack([corners, corners + sides]).astype(int)


def write_maps(path: Path, ids: list[str], side: int, rng: np.random.Generator) -> Path:
    """Grids, and beside them the probabilities of the right answers."""
    np.save(path, np.array(dict(zip(ids, rng.random((len(ids), side, side), np.float32)))))
    path.with_suffix(".json").write_text(json.dumps(dict(zip(ids, rng.random(len(ids)).tolist()))))
    return path


def plain_study(folder: Path, questions: int, per_image: int, rng: np.random.Generator) -> air_eval.Study:
    """In GQA's layout: three steps a question, and twelve objects a scene."""
    scenes = {}
    for image in range(-(-questions // per_image)):
        boxes = random_boxes(rng, len(THINGS), (640, 480), 0.5).tolist()
        objects = {
            str(number): {"name": name, "x": x, "y": y, "w": right - x, "h": bottom - y, "attributes": []}
            for number, (name, (x, y, right, bottom)) in enumerate(zip(THINGS, boxes))
        }
        scenes[str(image)] = {"width": 640, "height": 480, "objects": objects}
    programs = [
        json.dumps(
            [
                {"operation": "select", "argument": f"{first} ({a})", "dependencies": []},
                {"operation": "relate", "argument": f"{second},near,s ({b})", "dependencies": [0]},
                {"operation": "query", "argument": "color", "dependencies": [1]},
            ]
        )
        for a, first in enumerate(THINGS)
        for b, second in enumerate(THINGS)
    ]
    records = (
        f'"{number}":{{"imageId":"{number % len(scenes)}","question":"What color is it?","answer":"red",'
        f'"semantic":{programs[program]}}}'
        for number, program in enumerate(rng.integers(len(programs), size=questions).tolist())
    )
    (path := folder / "questions.json").write_text("{" + ",".join(records) + "}")
    (graphs := folder / "scenes.json").write_text(json.dumps(scenes))
    return air_eval.decompose(folder / "study", path, graphs, cooccurrence=graphs)


def study_of_boxes(folder: Path, regions: int, rng: np.random.Generator) -> air_eval.Study:
    """13 questions on one large photo. Their three steps have tiny, small and large regions."""
    steps = [
        {"operation": "find", "regions": [{"box": box} for box in boxes.tolist()]}
        for boxes in (random_boxes(rng, regions, PHOTO, longest) for longest in (0.01, 0.05, 0.5))
    ]
    question = {"image": "photo", "width": PHOTO[0], "height": PHOTO[1], "steps": steps}
    return air_eval.decompose(folder / "study", steps=[question | {"question_id": n} for n in range(13)])


def objects(folder: Path, count: int, rng: np.random.Generator) -> Commands:
    study = study_of_boxes(folder, count, rng)
    maps = write_maps(folder / "maps.npy", study.catalog.ids, 24, rng)
    return {
        "score, with mass": air("score", study.path, maps, "--metric=mass"),
        "score --baseline oracle": air("score", study.path, "--baseline=oracle"),
    }


def proposals(folder: Path, count: int, rng: np.random.Generator) -> Commands:
    study, boxes = study_of_boxes(folder, 3, rng), random_boxes(rng, count, PHOTO, 0.3) / np.tile(PHOTO, 2)
    attended = (air_eval.Attended(i, rng.random(count), boxes=boxes) for i in study.catalog.ids)
    air_eval.write_bundle(maps := folder / "maps.npz", attended)
    return {
        f"score, with {metric}": air("score", study.path, maps, f"--metric={metric}", "--replace")
        for metric in ("pointing", "normalised")
    }


def frames(folder: Path, count: int, rng: np.random.Generator) -> Commands:
    study, maps = plain_study(folder, 13, 13, rng), folder / "maps.npz"
    stacks = {i: rng.random((count, 7, 7)) for i in study.catalog.ids}
    air_eval.write_bundle(maps, (air_eval.Attended(i, own.mean(axis=0), own) for i, own in stacks.items()))
    return {
        "score": air("score", study.path, maps),
        "show --animate": air("show", study.path, "0", "--animate"),
        "report": air("report", study.path),
    }


def gaze(folder: Path, count: int, rng: np.random.Generator) -> Commands:
    study = plain_study(folder, count, 1, rng)
    air_eval.score(study, write_maps(folder / "model.npy", study.catalog.ids, 7, rng))
    gaze_speed.write_fixations(fixations := folder / "fixations", study.catalog.ids, rng)
    return {"gaze": air("gaze", study.path, fixations), "similarity": air("similarity", study.path, "model")}


def coco_study(folder: Path, count: int, rng: np.random.Generator) -> air_eval.Study:
    """Three objects a photo."""
    categories = rng.integers(len(THINGS), size=3 * count).tolist()
    annotations = [
        {"id": n, "image_id": n // 3, "category_id": category, "bbox": [x, y, right - x, bottom - y]}
        for n, (category, (x, y, right, bottom)) in enumerate(
            zip(categories, random_boxes(rng, 3 * count, (640, 480), 0.5).tolist())
        )
    ]
    content = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480} for n in range(count)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(THINGS)],
        "annotations": annotations,
    }
    (path := folder / "instances.json").write_text(json.dumps(content))
    return air_eval.decompose(folder / "study", path, dataset="coco")


def replies(folder: Path, count: int, rng: np.random.Generator) -> Commands:
    """Descriptions of 60 words, each of another photo."""
    study, words = coco_study(folder, count, rng), np.array([*THINGS, *OTHER_WORDS.split() * 3])

    def attended(question_id: str) -> air_eval.Attended:
        text = ". ".join(map(" ".join, rng.choice(words, (5, 12)).tolist())) + "."
        grids = rng.random((len(spans := word_spans(text)), 7, 7), np.float32)
        return air_eval.Attended(question_id, grids[0], reply=Passage(text, spans, grids, grids[:, 0, 0]))

    air_eval.write_bundle(maps := folder / "maps.npz", map(attended, study.catalog.ids))
    return {"score": air("score", study.path, maps), "replies": air("replies", study.path)}


def steps_file(folder: Path, count: int, rng: np.random.Generator) -> Commands:
    study, path = plain_study(folder, count, 13, rng), folder / "steps.jsonl"
    return {
        "export --format steps": air("export", study.path, "--format=steps", "--out", path, "--replace"),
        "decompose --steps": air("decompose", folder / "again", "--steps", path),
    }


def _analyses(folder: Path, study: air_eval.Study, count: int, rng: np.random.Generator) -> Commands:
    """On so many sources with answers, which are 7×7 and 5×5 grids by turns."""
    for number in range(count):
        maps = write_maps(folder / f"model-{number}.npy", study.catalog.ids, 7 - number % 2 * 2, rng)
        air_eval.score(study, maps, answers=maps.with_suffix(".json"))
    pair = study.path, "model-0", "model-1"
    return {
        "correlate": air("correlate", study.path),
        "report": air("report", study.path),
        "compare --by size": air("compare", *pair, "--by=size"),
        "power": air("power", *pair, "--difference=0.01"),
        "show": air("show", study.path, "0"),
    }


def questions(folder: Path, count: int, rng: np.random.Generator) -> Commands:
    study = plain_study(folder, count, 130, rng)
    export = air("export", study.path, "model-0", "--out", folder / "scores.csv", "--replace")
    return _analyses(folder, study, 2, rng) | {"export": export}


def sources(folder: Path, count: int, rng: np.random.Generator) -> Commands:
    return _analyses(folder, plain_study(folder, 2000, 4, rng), count, rng)


def images(folder: Path, count: int, rng: np.random.Generator) -> Commands:
    return _analyses(folder, coco_study(folder, count, rng), 2, rng)


def steps(folder: Path, count: int, rng: np.random.Generator) -> Commands:
    """Each step of 2,000 questions has its own operation, and each question its own value of a tag."""

    def question(number: int) -> dict[str, object]:
        boxes = random_boxes(rng, count, (640, 480), 0.5).tolist()
        own = [{"operation": f"find {at}", "regions": [{"box": box}]} for at, box in enumerate(boxes)]
        about = {"question_id": number, "image": str(number), "tags": {"kind": f"kind {number}"}}
        return about | {"width": 640, "height": 480, "steps": own}

    study = air_eval.decompose(folder / "study", steps=map(question, range(2000)))
    commands = _analyses(folder, study, 2, rng)
    stacks = {i: rng.random((count, 7, 7), np.float32) for i in study.catalog.ids}
    np.save(maps := folder / "stepwise.npy", np.array(stacks))
    return commands | {"score --frames steps": air("score", study.path, maps, "--frames=steps")}
