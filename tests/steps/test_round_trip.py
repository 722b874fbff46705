"""A study that is written as steps and read again is the same study: GQA is only one producer."""

import shutil

import numpy as np
import pandas as pd
import pytest

import air_eval
from tests.core.samples import air, random_world
from tests.core.test_stored_study import FIXTURES
from tests.steps.test_masks import METRICS, world


def again(study, path):
    air_eval.export(study, out=path, format="steps")
    return air_eval.decompose(None, steps=path)


def assert_the_same(first, second):
    rng, ids = np.random.default_rng(0), first.catalog.ids
    maps = {i: rng.random((5, 6)) * (number != 1) for number, i in enumerate(ids)}
    answers = (
        {i: rng.choice(["yes", "Yes.", "the yes", "no"], p=[0.4, 0.2, 0.05, 0.35]) for i in ids}
        if any(first.catalog.answers)
        else None
    )
    scored = [air_eval.score(s, maps, name="M", metrics=METRICS, answers=answers) for s in (first, second)]
    pd.testing.assert_frame_equal(*(s.scores.astype({"operation": str}) for s in scored), atol=1e-12, rtol=0)
    assert scored[0].sources[0].accuracy == scored[1].sources[0].accuracy
    steps = [s.steps.astype({"operation": str}).drop(columns=["after", "words"]) for s in (first, second)]
    pd.testing.assert_frame_equal(*steps)
    pd.testing.assert_frame_equal(*(s.questions.drop(columns="image") for s in (first, second)))
    pd.testing.assert_frame_equal(first.tags, second.tags)
    assert first.manifest.conventions == second.manifest.conventions


@pytest.mark.parametrize("protocol", ["corrected", "released"])
@pytest.mark.parametrize("seed", [0, 2, 3])
def test_random_programs(tmp_path, protocol, seed):
    questions, scenes = random_world(np.random.default_rng(seed), images=8, questions=80)
    study = air_eval.decompose(
        None, questions, scenes, cooccurrence=scenes, protocol=protocol, synthetic=True
    )
    assert_the_same(study, again(study, tmp_path / "steps.jsonl"))


@pytest.mark.parametrize("protocol", ["corrected", "released"])
def test_the_real_sample(data, tmp_path, protocol):
    inputs, training = data / "gqa", data / "gqa/val_scene_graphs.json.gz"
    paths = inputs / "questions.json", inputs / "scene_graphs.json"
    study = air_eval.decompose(None, *paths, cooccurrence=training, protocol=protocol)
    assert_the_same(study, again(study, tmp_path / "steps.json"))


@pytest.mark.parametrize("seed", range(3))
def test_masks(tmp_path, seed):
    study = world(seed)[1]
    copy = again(study, tmp_path / "first.jsonl")
    assert_the_same(study, copy)
    again(copy, tmp_path / "second.jsonl")
    assert (tmp_path / "first.jsonl").read_bytes() == (tmp_path / "second.jsonl").read_bytes()


def test_a_study_of_format_1_through_the_commands(tmp_path):
    old = shutil.copytree(FIXTURES / "study-v1", tmp_path / "old")
    assert air("export", old, "--format", "steps", "--out", tmp_path / "steps.jsonl").returncode == 0
    assert air("decompose", tmp_path / "new", "--steps", tmp_path / "steps.jsonl").returncode == 0
    assert_the_same(air_eval.open_study(old), air_eval.open_study(tmp_path / "new"))
    (tmp_path / "steps.jsonl").write_text("edited")
    assert (
        "exists already" in air("export", old, "--format", "steps", "--out", tmp_path / "steps.jsonl").stderr
    )
