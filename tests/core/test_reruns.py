"""Scoring again, removing, and keeping a study open while others change it."""

import shutil

import numpy as np
import pytest

import air_eval
from air_eval import AirError
from tests.core.samples import QUESTIONS, SCENES, air, snapshot, write_json


def test_a_rerun_does_not_lose_answers_or_metrics(study, grids, tmp_path):
    np.savez(path := tmp_path / "m.npz", **grids)
    air_eval.score(study, path, answers={"77": "no"}, metrics="mass")
    before = snapshot(study.folder)
    with pytest.raises(AirError, match=r"`answers=` and `metrics=.*mass"):
        air_eval.score(study, path)
    assert snapshot(study.folder) == before
    (record,) = air_eval.score(study, path, answers={"77": "yes"}, metrics=["mass", "pointing"]).sources
    assert (record.mean_performance, record.read_as) == (0, "7×7 grids")


def test_groups_that_gaze_no_longer_gives_are_removed(study, tmp_path):
    trials = [
        {"question_id": "77", "subject": person, "X": [20], "Y": [30], "subject_answer": said}
        for person, said in enumerate(["no", "no", "yes"])
    ]
    air_eval.score_gaze(study, write_json(tmp_path / "gaze.json", trials))
    assert list(study.sources) == ["H-Tot", "H-Cor", "H-Inc"]
    air_eval.score_gaze(study, write_json(tmp_path / "gaze.json", trials[:2]))
    assert list(study.sources) == ["H-Tot"]
    assert [path.name for path in (study.folder / "scores").iterdir()] == ["H-Tot.parquet"]


def test_remove_leaves_the_study_as_before_the_source(study, grids):
    air_eval.score(study, grids, name="kept")
    before = snapshot(study.folder)
    air_eval.score(study, grids, name="a/b", answers={"77": "no"})
    assert "has no source 'c'" in air("remove", study.folder, "a/b", "c").stderr
    assert air("remove", study.folder, "a/b").returncode == 0
    assert snapshot(study.folder) == before


def test_an_open_study_catches_up(study, grids, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    opened = air_eval.open_study("study")
    monkeypatch.chdir("/")
    air_eval.score(study, grids, name="m", answers=dict.fromkeys(grids, 0.4))
    assert set(air_eval.correlate(opened)["source"]) == {"m"}

    unread = air_eval.open_study(study.folder)
    fewer = {"123": QUESTIONS["123"]}
    again = air_eval.decompose(study.folder, fewer, SCENES, protocol="released", replace=True)
    with pytest.raises(AirError, match="decomposed again"):
        unread.regions("123")
    batch = ["123"], grids["123"][None]
    assert air_eval.score_maps(opened, *batch).equals(air_eval.score_maps(again, *batch))
    assert opened.signature == again.signature


def test_a_result_never_shows_later_scores(study, grids):
    first = air_eval.score(study, grids, name="m")
    air_eval.score(study, {"77": grids["123"]}, name="m", replace=True)
    with pytest.raises(AirError, match="replaced"):
        len(first.scores)


def test_photos_that_have_moved(tmp_path, caplog):
    (tmp_path / "photos").mkdir()
    study = air_eval.decompose(tmp_path / "s", QUESTIONS, SCENES, images=tmp_path / "photos")
    (tmp_path / "photos").rmdir()
    assert study.photo("1") is None
    assert "photos are gone" in caplog.text


def test_a_sweep_takes_answers_by_stem(study, grids, tmp_path):
    (tmp_path / "answers").mkdir()
    for epoch in (1, 2):
        np.savez(tmp_path / f"e{epoch}.npz", **grids)
        write_json(tmp_path / f"answers/e{epoch}.json", {"77": epoch / 10})
    scored = air_eval.score(study, sorted(tmp_path.glob("*.npz")), answers=tmp_path / "answers")
    assert {record.name: record.mean_performance for record in scored.sources} == {"e1": 0.1, "e2": 0.2}


def test_missing_time_bins_are_counted(real, data, tmp_path):
    study = shutil.copytree(real["corrected"].folder, tmp_path / "study")
    maps = shutil.copytree(data / "air_d", tmp_path / "air_d", ignore=shutil.ignore_patterns("fixmaps_1s"))
    everyone = air_eval.score(study, maps, replace=True).sources[0]
    assert everyone.left_out["questions with no map for 1–2 s"] == everyone.scored == 26
