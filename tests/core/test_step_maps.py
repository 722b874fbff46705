"""A map for each step, from every way in, against the dense version."""

import numpy as np
import pytest

import air_eval
from air_eval.study.step_keys import steps_keys
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, dense_scores, random_world
from tests.core.step_world import (
    HEIGHT,
    PROPOSALS,
    WIDTH,
    expected_scores,
    on_steps,
    random_maps,
    random_questions,
    stacked,
)

COLUMNS = ["air_e", "own_step", "specificity"]
GRID = (4, 5)


def world(seed=0, shape=GRID, masks=False, count=12, folder=None):
    rng = np.random.default_rng(seed)
    questions = random_questions(rng, count, masks)
    return air_eval.decompose(folder, steps=questions), questions, random_maps(rng, questions, shape)


def assert_scores(table, expected):
    np.testing.assert_allclose(table[COLUMNS], expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("masks", [False, True], ids=["boxes", "masks"])
@pytest.mark.parametrize("shape", [GRID, (len(PROPOSALS),)], ids=["grids", "proposals"])
def test_every_way_in_gives_the_dense_scores(seed, masks, shape, tmp_path):
    study, questions, maps = world(seed, shape, masks)
    expected, ids = expected_scores(questions, maps), list(maps)
    assert np.isfinite(expected[:, 2]).any() and np.isnan(expected[:, 2]).any()
    has_boxes = len(shape) == 1
    boxes = dict.fromkeys(study.catalog.image_names, PROPOSALS) if has_boxes else None
    for blank, slots in ((0, None), (0, 6), (np.nan, 6)):
        arrays = stacked(maps, shape, blank, slots)
        assert_scores(
            air_eval.score(study, arrays, boxes=boxes, frames="steps", replace=True).scores, expected
        )
        each = np.tile(PROPOSALS, (len(ids), 1, 1)) if has_boxes else None
        assert_scores(air_eval.score_maps(study, ids, list(arrays.values()), each, frames="steps"), expected)

    fractions = PROPOSALS / [WIDTH, HEIGHT, WIDTH, HEIGHT] if has_boxes else None
    wholes = [stack.mean(axis=0) for stack in stacked(maps, shape).values()]
    records = [
        air_eval.Attended(i, whole, boxes=fractions, steps=maps[i], steps_key=key)
        for i, whole, key in zip(ids, wholes, steps_keys(study, ids))
    ]
    stranger = air_eval.Attended("stranger", wholes[0], boxes=fractions, steps=[np.ones(shape)])
    air_eval.write_bundle(tmp_path / "m.npz", [stranger, *records[::-1]])
    assert_scores(air_eval.score(study, tmp_path / "m.npz").scores, expected)


@pytest.mark.parametrize("seed", range(3))
def test_own_step_on_gqas_programs(seed):
    rng = np.random.default_rng(seed)
    questions, scenes = random_world(rng, longest=40)
    study = air_eval.decompose(None, questions, scenes, cooccurrence=scenes)
    counts = dict(zip(study.catalog.ids, study.plan.step_counts))
    maps = {i: rng.random((count, 3, 4)) for i, count in counts.items()}
    scores = air_eval.score(study, maps, frames="steps").scores
    for step in range(max(counts.values())):
        expected = dense_scores(
            questions, scenes, lambda i, *size, step=step: dense.stretch(maps[i][step % counts[i]], *size)
        )
        own = scores["step"] == step
        np.testing.assert_allclose(scores["own_step"][own], expected[own], atol=1e-5)
    as_frames = air_eval.score(study, maps, grid="stored", name="frames").scores
    np.testing.assert_array_equal(scores["air_e"], as_frames["air_e"])


def test_the_study_keeps_each_map_its_scores_and_the_counts():
    study, questions, maps = world()
    (record,) = air_eval.score(study, stacked(maps, GRID), frames="steps", name="m", metrics=["mass"]).sources
    given = {(i, step): one for i, own in maps.items() for step, one in enumerate(own) if one is not None}
    assert (record.step_maps, record.frames, record.metrics) == (len(given), 0, ("mass", *COLUMNS[1:]))
    kept = {(i, b.step): one for b in study.step_maps("m") for i, one in zip(b.question_ids, b.values)}
    assert kept.keys() == given.keys() and all(np.array_equal(kept[key], given[key]) for key in given)
    assert {i for block in study.step_maps("m", ["q1"]) for i in block.question_ids} == {"q1"}
    assert all(block.step is None for block in study.maps("m", frames=True)) and study.frame_scores("m").empty

    crossed = study.step_map_scores("m")
    assert list(crossed) == ["row", "question", "step", "frame", "air_e", "mass"]
    assert crossed.groupby(["question", "frame"]).ngroups == len(given)
    for (code, step), own in crossed.groupby(["question", "frame"]):
        expected = on_steps(questions[code]["steps"], given[f"q{code}", step])
        np.testing.assert_allclose(own["air_e"], expected, atol=1e-5)

    scores = study.scores("m")
    assert (
        sum(n for why, n in record.left_out.items() if "no own_step" in why)
        == scores["own_step"].isna().sum()
    )
    assert sum(n for why, n in record.left_out.items() if why.startswith("steps")) == (
        scores["specificity"].isna().sum()
    )


def test_the_summary_has_air_e_on_the_same_steps():
    study, questions, maps = world()
    summary = air_eval.score(study, stacked(maps, GRID), frames="steps").summary.set_index("metric")
    whole, own, specificity = expected_scores(questions, maps).T
    columns = [whole, whole[np.isfinite(own)], own, specificity]
    assert list(summary.index) == ["air_e", "air_e_on_own_steps", "own_step", "specificity"]
    np.testing.assert_allclose(summary["all"], list(map(np.nanmean, columns)), atol=1e-5)
    assert summary["steps"].tolist() == [np.isfinite(column).sum() for column in columns]


@pytest.mark.parametrize("protocol", ["corrected", "released"])
def test_one_map_for_all_steps_has_its_air_e_and_no_specificity(protocol):
    rng = np.random.default_rng(0)
    questions, scenes = random_world(rng, questions=40)
    study = air_eval.decompose(None, questions, scenes, cooccurrence=scenes, protocol=protocol)
    maps = [np.tile(rng.random((40, 40), np.float32), (count, 1, 1)) for count in study.plan.step_counts]
    scores = air_eval.score_maps(study, study.catalog.ids, maps, frames="steps")
    np.testing.assert_allclose(scores["own_step"], scores["air_e"], atol=1e-5)
    assert set(scores["specificity"].dropna()) == {0}


def test_two_objects_with_one_box_are_one_region():
    objects = SCENES["2"]["objects"]
    scenes = {"2": SCENES["2"] | {"objects": objects | {"23": objects["21"] | {"name": "pet"}}}}
    lines = [
        {"operation": "select", "argument": name, "dependencies": []} for name in ("dog (21)", "pet (23)")
    ]
    study = air_eval.decompose(
        None, {"1": QUESTIONS["123"] | {"semantic": lines}}, scenes, cooccurrence=scenes
    )
    scores = air_eval.score_maps(study, ["1"], np.random.default_rng(0).random((1, 2, 4, 4)), frames="steps")
    assert scores["own_step"].notna().all() and scores["specificity"].isna().all()


def test_weights_on_boxes_without_pixels_are_no_map(study):
    boxes = np.array([[[0, 0, 40, 60], [20, 20, 48, 80], [0, 0, 0, 0]]])
    scores = air_eval.score_maps(study, ["123"], [[[0, 0, 1], [1, 2, 0]]], boxes, frames="steps")
    assert scores["own_step"].notna().tolist() == [False, True]
