"""Each way in which the `released` protocol departs from `corrected`, worked out by hand on one scene."""

import numpy as np
import pytest

import air_eval
from tests.core import dense
from tests.core.samples import question, thing

THINGS = {
    "1": thing("cat", 5, 5, 20, 15, "black"),
    "2": thing("cat", 20, 10, 40, 30, "white"),
    "3": thing("dog", 70, 5, 25, 20, "red"),
    "4": thing("table", 10, 42, 80, 15),
}
GRID = np.random.default_rng(5).random((6, 10))
Z = dense.standardise(dense.stretch(GRID, 100, 60))
BLACK, WHITE, DOG, TABLE = (Z[dense.window(one)].mean() for one in THINGS.values())
CAT, NONE = max(BLACK, WHITE), np.nan
CATS, THE_DOG = ("select", "cat (1)"), ("select", "dog (3)")
TRAINING = [
    ["bone", "dog"],
    ["boat", "sea"],
    ["traffic light", "table"],
    ["traffic", "dog"],
    ["cat", "table"],
]


def scene(things):
    return {"width": 100, "height": 60, "objects": things}


def scored(protocol, lines, things=THINGS, training=TRAINING, grid=GRID):
    graphs = {
        str(number): scene({str(i): thing(name, 0, 0, 9, 9) for i, name in enumerate(names)})
        for number, names in enumerate(training)
    }
    questions = {"q": question("i", *lines), "other": question("j", CATS)}
    scenes = {"i": scene(things), "j": scene(THINGS)}
    study = air_eval.decompose(None, questions, scenes, cooccurrence=graphs, protocol=protocol)
    if "q" not in study.catalog.ids:
        return None
    return study.steps.merge(air_eval.score_maps(study, ["q"], [grid])[["question_id", "step", "air_e"]])


# A program, and its last step's score under `corrected` and under `released`.
CASES = {
    "an unknown category": ([("select", "unicorn (-)")], NONE, 1),
    "the scene": ([("select", "scene")], NONE, 1),
    "no stand-in": ([("select", "boat (-)")], NONE, 0),
    "a query on the scene": ([("select", "scene"), ("query", "place", 0)], NONE, 0.5),
    "a constant in a mean": ([CATS, ("relate", "unicorn,near,s (-)", 0)], CAT, (CAT + 1) / 2),
    "dependencies after exist": (
        [THE_DOG, ("exist", "?", 0), ("select", "table (4)"), ("exist", "?", 2), ("and", "", 1, 3)],
        (DOG + TABLE) / 2,
        TABLE,
    ),
    "a name without an id": ([("select", "cat (-)")], CAT, TABLE),
    "two words": ([("select", "traffic light (-)")], TABLE, DOG),
    "a filter on another category": (
        [THE_DOG, ("relate", "cat,near,s (1)", 0), ("filter color", "red", 1)],
        CAT,
        DOG,
    ),
    "a filter with no match": (
        [THE_DOG, ("relate", "cat,near,s (1)", 0), ("filter color", "green", 1)],
        CAT,
        (DOG + CAT) / 2,
    ),
    "a query with nothing handed on": ([CATS, ("filter color", "green", 0), ("query", "name", 1)], CAT, 0),
    "the middle": ([CATS, ("filter hposition", "middle", 0), ("query", "color", 1)], WHITE, 0),
    "a compare with one dependency": (
        [("select", "animal (1,3)"), ("same", "color", 0)],
        (CAT + DOG) / 2,
        max(CAT, DOG),
    ),
}


@pytest.mark.parametrize(("lines", "corrected", "released"), CASES.values(), ids=CASES)
def test_a_steps_score(lines, corrected, released):
    assert not np.isclose(corrected, released)
    scores = [scored(protocol, lines)["air_e"].iloc[-1] for protocol in ("corrected", "released")]
    np.testing.assert_allclose(scores, [corrected, released], atol=1e-9)


def test_depth_follows_the_first_dependency():
    lines = [THE_DOG, CATS, ("filter color", "black", 1), ("same size", "", 0, 2)]
    assert [scored(protocol, lines)["depth"].iloc[-1] for protocol in ("corrected", "released")] == [3, 2]


def test_misfiled_operations():
    lines = [
        CATS,
        ("verify shape", "round", 0),
        ("filter length", "long", 0),
        ("filter brightness", "dim", 0),
    ]
    assert scored("corrected", lines)["operation"].tolist()[1:] == ["verify", "filter", "filter"]
    assert scored("released", lines)["operation"].tolist()[1:] == ["filter", "verify", "verify"]


def test_equal_counts_rank_by_name_or_by_the_files_order():
    # Of 21 partners, the last by name is the table, and the first in the file is the dog.
    training = [["ghost", "dog", *(f"name{number}" for number in range(19)), "table"]]
    lines = [("select", "ghost (-)")]
    scores = [
        scored(protocol, lines, training=training)["air_e"][0] for protocol in ("corrected", "released")
    ]
    np.testing.assert_allclose(scores, [DOG, TABLE])


def test_a_box_with_no_pixels_takes_its_scenes_questions_with_it():
    things = THINGS | {"5": thing("cat", 9, 9, 0, 5)}
    assert scored("corrected", [CATS], things)["air_e"][0] == pytest.approx(CAT)
    assert scored("released", [CATS], things) is None


def test_a_negative_coordinate_counts_from_the_far_edge():
    things = THINGS | {"3": thing("dog", -30, 5, 200, 20)}
    scores = [scored(protocol, [THE_DOG], things)["air_e"][0] for protocol in ("corrected", "released")]
    np.testing.assert_allclose(scores, [Z[5:25].mean(), Z[5:25, 70:].mean()])


def test_an_all_zero_map():
    scores = [scored(protocol, [CATS], grid=0 * GRID)["air_e"][0] for protocol in ("corrected", "released")]
    np.testing.assert_array_equal(scores, [NONE, 0])
