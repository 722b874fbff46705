import json
import re
from collections import Counter, defaultdict

import numpy as np
import pytest
from PIL import Image, ImageColor

from air_eval.errors import AirError
from air_eval.formats.features.store import open_features
from air_eval.synthetic.icons import COLORS, ICONS
from air_eval.synthetic.workload import write_workload
from air_eval.synthetic.world import WorldSize, write_world

SMALL = WorldSize(train_scenes=2, val_scenes=3, observed=4)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    size = WorldSize(train_scenes=5, val_scenes=100, questions_per_scene=30, observed=150)
    return write_world(tmp_path_factory.mktemp("world"), size, seed=3)


def load(path):
    return json.loads(path.read_text())


VALUES = {"color": set(COLORS), "size": {"small", "large"}, "pattern": {"plain", "striped"}}


def is_related(a, relation, b):
    return {
        "to the left of": a["x"] + a["w"] <= b["x"],
        "to the right of": b["x"] + b["w"] <= a["x"],
        "above": a["y"] + a["h"] <= b["y"],
        "below": b["y"] + b["h"] <= a["y"],
    }[relation]


def execute(program, graph):
    """Answer from the names, attributes and boxes alone, never from the ids in the arguments."""
    objects, results = list(graph["objects"].values()), []

    def value(things, kind):
        (thing,) = things
        if kind == "name":
            return thing["name"]
        if kind == "hposition":
            return "left" if thing["x"] + thing["w"] / 2 < graph["width"] / 2 else "right"
        (found,) = VALUES[kind] & set(thing["attributes"])
        return found

    for step in program:
        operation, _, kind = step["operation"].partition(" ")
        argument, given = step["argument"].split(" (")[0], [results[n] for n in step["dependencies"]]
        if operation == "select":
            result = [thing for thing in objects if argument in (thing["name"], "object")]
        elif operation == "relate" or kind == "rel":
            (name, relation, role), (anchor,) = argument.split(","), given[0]
            pairs = {"s": lambda thing, a=anchor: (thing, a), "o": lambda thing, a=anchor: (a, thing)}[role]
            named = [thing for thing in objects if thing["name"] == name]
            result = [thing for thing in named if is_related(pairs(thing)[0], relation, pairs(thing)[1])]
            result = bool(result) if kind == "rel" else result
        elif operation == "filter":
            result = [thing for thing in given[0] if argument in thing["attributes"]]
        elif operation in ("query", "choose"):
            result = value(given[0], kind or argument)
        elif operation == "verify":
            result = value(given[0], kind) == argument
        elif operation == "same":
            result = value(given[0], kind or argument) == value(given[1], kind or argument)
        else:
            result = {"exist": any, "or": any, "and": all}[operation](given)
        results.append(result)
    return {True: "yes", False: "no"}.get(results[-1], results[-1])


def test_answers_follow_from_the_scenes(world):
    graphs, questions = load(world.scene_graphs("val")), load(world.questions("val"))
    assert len(questions) == 3000 and next(iter(questions)) == "300000000"
    for question in questions.values():
        assert execute(question["semantic"], graphs[question["imageId"]]) == question["answer"], question


def test_arguments_are_in_the_text_and_their_ids_in_the_scene(world):
    graphs, absent = load(world.scene_graphs("val")), 0
    for question in load(world.questions("val")).values():
        objects = graphs[question["imageId"]]["objects"]
        for step in question["semantic"]:
            argument, _, ids = step["argument"].partition(" (")
            words = re.split("[,|]", argument)[:2]
            if step["operation"] not in ("query", "exist"):
                assert all(word in question["question"] for word in words)
            assert all(words[0] in (objects[n]["name"], "object") for n in re.findall(r"\d+", ids))
            absent += ids == "-)"
    assert absent > 100


def test_the_wording_does_not_tell_yes_from_no(world):
    answers = defaultdict(list)
    for question in load(world.questions("val")).values():
        if question["answer"] in ("yes", "no"):
            shape = tuple(step["operation"].split()[0] for step in question["semantic"])
            answers[shape].append(question["answer"] == "yes")
    assert len(answers) == 8
    for said in answers.values():
        assert abs(np.mean(said) - 0.5) < 1.5 / len(said) ** 0.5


def test_relations_and_company_mean_something(world):
    together = Counter()
    for graph in load(world.scene_graphs("val")).values():
        objects = graph["objects"]
        for thing in objects.values():
            assert thing["relations"]
            assert all(is_related(thing, r["name"], objects[r["object"]]) for r in thing["relations"])
            together.update((thing["name"], other["name"]) for other in objects.values())
    assert together["cup", "teapot"] > 5 and together["cup", "boat"] == 0


def test_pictures_and_features_show_the_scene_graph(world):
    objects, grids = (open_features(world.features(kind)) for kind in ("object", "grid"))
    assert (len(objects), objects.regions, grids.grid) == (105, 18, (7, 7))
    palette, sizes, seen = np.array([ImageColor.getrgb(color) for color in COLORS.values()]), set(), []
    for image_id, graph in load(world.scene_graphs("val")).items():
        picture, stored = Image.open(world.images / f"{image_id}.jpg"), objects[image_id]
        sizes.add(picture.size)
        assert picture.size == (graph["width"], graph["height"])
        proposals = np.load(world.boxes / f"{image_id}.npy")
        assert stored.boxes * (picture.size * 2) == pytest.approx(proposals, abs=1e-3)
        for thing in graph["objects"].values():
            box = (thing["x"], thing["y"], thing["x"] + thing["w"], thing["y"] + thing["h"])
            pixels = np.asarray(picture.crop(box)).reshape(-1, 1, 3)[::7]
            drawn = (np.abs(pixels - palette).max(axis=2) < 25).sum(axis=0).argmax()
            assert list(COLORS)[drawn] in thing["attributes"]
            nearest = stored.features[np.abs(proposals - box).sum(axis=1).argmin()]
            kind, color = nearest[: len(ICONS)].argmax(), nearest[len(ICONS) :][: len(COLORS)].argmax()
            seen.append(list(ICONS)[kind] == thing["name"] and color == drawn)
            cell = grids[image_id].features[
                (box[1] + box[3]) * 7 // (2 * picture.height), (box[0] + box[2]) * 7 // (2 * picture.width)
            ]
            assert cell[list(ICONS).index(thing["name"])] > 0
    assert np.mean(seen) > 0.99
    assert len(sizes) > 3 and all(width != height for width, height in sizes)


def test_observers_are_called_simulated_and_those_who_look_answer_better(world):
    graphs, questions = load(world.scene_graphs("val")), load(world.questions("val"))
    records, on_target = load(world.scanpaths("val")), {True: [], False: []}
    assert set(Counter(record["question_id"] for record in records).values()) == {10}
    assert len(records) == 1500
    for record in records:
        assert record["subject"].startswith("simulated")
        assert record["T_start"][0] == 0 and 2950 < record["T_end"][-1] <= 3000
        question, x, y = questions[record["question_id"]], np.array(record["X"]), np.array(record["Y"])
        objects, hits = graphs[question["imageId"]]["objects"], np.zeros(len(x), bool)
        for thing in (objects[n] for n in re.findall(r"\d{7}", question["semanticStr"])):
            dx, dy = x - thing["x"], y - thing["y"]
            hits |= (dx >= 0) & (dx < thing["w"]) & (dy >= 0) & (dy < thing["h"])
        on_target[record["subject_answer"] == question["answer"]].append(hits.mean())
    assert 150 < len(on_target[False]) < 600
    assert np.mean(on_target[True]) > np.mean(on_target[False]) + 0.05


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}


def test_a_seed_fixes_every_file(tmp_path):
    first, again, other = (
        contents(write_world(tmp_path / name, SMALL, seed=seed).folder)
        for name, seed in zip("abc", (1, 1, 2))
    )
    assert first == again
    assert set(first.values()).isdisjoint(other.values())


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(AirError, match="not an empty folder"):
        write_world(tmp_path, SMALL)
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]
    with pytest.raises(AirError, match="val_scenes must be at least 1"):
        WorldSize(val_scenes=0)


def test_a_workload_has_attention_for_every_question(tmp_path):
    write_workload(tmp_path, questions=30, train_graphs=4, pngs=5, images=True)
    questions = load(tmp_path / "questions/val_balanced_questions.json")
    graphs = load(tmp_path / "scene_graphs/val_sceneGraphs.json")
    assert len(questions) == 30 and len(load(tmp_path / "scene_graphs/train_sceneGraphs.json")) == 4
    spatial, boxed = (np.load(tmp_path / f"{n}.npy", allow_pickle=True).item() for n in ("spatial", "object"))
    for question_id, question in questions.items():
        assert execute(question["semantic"], graphs[question["imageId"]]) == question["answer"]
        assert spatial[question_id].shape == (49,)
        assert np.load(tmp_path / f"boxes/{question['imageId']}.npy").shape == (len(boxed[question_id]), 4)
        assert (tmp_path / f"images/{question['imageId']}.jpg").is_file()
    assert [Image.open(path).size for path in (tmp_path / "human").iterdir()] == [(256, 256)] * 5
