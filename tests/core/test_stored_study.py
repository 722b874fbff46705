"""Stored studies of each format, made from synthetic data, that every later version must open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import air_eval
from air_eval.study import decomposition_writer
from tests.core.samples import QUESTIONS, SCENES, snapshot

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORDED = json.loads((FIXTURES / "study-v1.json").read_text())


@pytest.fixture
def stored(tmp_path):
    return air_eval.open_study(shutil.copytree(FIXTURES / "study-v1", tmp_path / "study"))


def test_its_tables_are_as_recorded(stored):
    assert stored.questions["question_id"].tolist() == RECORDED["question_ids"]
    assert stored.steps["operation"].tolist() == RECORDED["operations"]
    assert list(stored.sources) == list(RECORDED["sources"])
    for name, recorded in RECORDED["sources"].items():
        answers = stored.answers(name)
        np.testing.assert_array_equal(stored.scores(name)["air_e"], np.array(recorded["air_e"], float))
        np.testing.assert_array_equal(stored.frame_scores(name)["air_e"], np.array(recorded["frames"], float))
        assert ([] if answers is None else answers["performance"].tolist()) == recorded["performance"]


@pytest.mark.parametrize("name", ["H-Tot", "Grid/50%", "Boxes"])
def test_its_kept_maps_give_its_scores_again(stored, name):
    scores = stored.scores(name).set_index("question_id")["air_e"]
    blocks = list(stored.maps(name))
    assert sum(len(maps.question_ids) for maps in blocks) == stored.source(name).scored
    for maps in blocks:
        boxes = None if maps.boxes is None else maps.boxes[maps.box_set]
        again = air_eval.score_maps(stored, maps.question_ids, maps.values, boxes)
        np.testing.assert_allclose(again["air_e"], scores[maps.question_ids], atol=1e-5)


def test_work_goes_on_in_it(stored):
    air_eval.score_baseline(stored, "shuffled", source="Grid/50%")
    assert {"H-Tot", "Grid/50%", "Boxes"} <= set(air_eval.correlate(stored)["source"])
    assert air_eval.similarity(stored, "Boxes").questions["NSS"].notna().any()
    assert "Grid/50%" in air_eval.report(stored).path.read_text()


def test_reading_changes_nothing_and_the_first_change_makes_it_format_2(stored):
    def seen(study):
        chosen = {name: record.all_were_right for name, record in study.sources.items()}
        return study.signature, study.manifest.conventions, study.tags.to_dict(), chosen

    before, files = seen(stored), snapshot(stored.folder)
    air_eval.compare(stored, "H-Cor", "H-Inc")
    assert snapshot(stored.folder) == files
    assert "|protocol:corrected|co-occurrence:" in stored.signature and stored.catalog.grading == "exact"
    assert [before[3][name] for name in ("H-Tot", "H-Cor", "H-Inc")] == [None, True, False]
    assert stored.plan.takes_max.tolist() == [name == "or" for name in RECORDED["operations"]]

    air_eval.remove(air_eval.score_baseline(stored, "uniform").study, "uniform")
    assert json.loads((stored.folder / "study.json").read_bytes())["format_version"] == 2
    assert seen(air_eval.open_study(stored.folder)) == before
    test_its_tables_are_as_recorded(air_eval.open_study(stored.folder))


def test_scores_outlast_a_change_in_how_the_digest_is_made(tmp_path, grids, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(decomposition_writer.Digest, "of", lambda *_: "of format 1")
        scored = air_eval.score(air_eval.decompose(tmp_path, QUESTIONS, SCENES), grids, name="M").scores
    for _ in range(2):
        again = air_eval.decompose(tmp_path, QUESTIONS, SCENES)
        assert again.scores("M")["air_e"].equals(scored["air_e"])


def test_format_2_opens_with_its_masks_tags_and_accepted_answers(tmp_path):
    study = air_eval.open_study(shutil.copytree(FIXTURES / "study-v2", tmp_path / "study"))
    scores, (whole,) = study.scores("stepwise"), study.maps("stepwise")
    np.testing.assert_allclose(scores["own_step"][:3], [-0.103242, -0.725771, -0.580825], atol=1e-5)
    again = air_eval.score_maps(study, whole.question_ids, whole.values, metrics=["mass"])
    np.testing.assert_allclose(again[["air_e", "mass"]], scores[["air_e", "mass"]], atol=1e-5)
    assert study.tags["kind"].tolist() == ["near", "far"] * 2
    assert study.answers("stepwise")["correct"].tolist() == [1, 1, 0, 1]
    assert [maps.step for maps in study.step_maps("stepwise")] == [0, 1, 2]


def test_format_3_opens_with_its_fit_step_maps_and_replies(tmp_path):
    study = air_eval.open_study(shutil.copytree(FIXTURES / "study-v3", tmp_path / "study"))
    scores, (whole,) = study.scores("padded"), study.maps("padded")
    np.testing.assert_allclose(scores["specificity"], [1.815509, 1.992025, -0.215031, -0.708199], atol=1e-5)
    again = air_eval.score_maps(study, whole.question_ids, whole.values, fit="pad")
    np.testing.assert_allclose(again["air_e"], scores["air_e"], atol=2e-3)
    assert [maps.step for maps in study.step_maps("padded")] == [0, 1]
    assert study.objects("writer")["object"].tolist() == ["cup", "dog"] * 2
    assert air_eval.replies(study).mentioned["n"].max() == 4
    air_eval.report(study)


def test_format_4_opens_with_its_groups_token_grids_and_left_out_ids(tmp_path):
    study = air_eval.open_study(shutil.copytree(FIXTURES / "study-v4", tmp_path / "study"))
    assert {record.info.group for record in study.sources.values()} == {"ours"}
    (whole,) = study.maps("resampled")
    assert whole.token_grid == (2, 4)
    again = air_eval.score_maps(study, whole.question_ids, whole.values, fit="stretch")
    np.testing.assert_allclose(again["air_e"], study.scores("resampled")["air_e"], atol=1e-6)
    assert air_eval.compare(study, "plain", "resampled")["matched_difference"].iloc[-1] == pytest.approx(
        -0.766975, abs=1e-5
    )
    assert b"stray" in air_eval.report(study).files["sources/left-out-ids.csv"]


@pytest.mark.parametrize("codes", [[], [0], [-1, 0, 0], [2, 1]])
def test_the_steps_of_some_questions_are_read_from_their_row_groups(study, codes):
    path, codes = study.folder / "steps.parquet", np.array(codes, int) % len(study.questions)
    expected = study.steps.iloc[study.plan.step_rows(codes)].reset_index(drop=True)
    pq.write_table(pq.read_table(path), path, row_group_size=2)
    pd.testing.assert_frame_equal(study.steps_of(codes), expected, check_categorical=False)
