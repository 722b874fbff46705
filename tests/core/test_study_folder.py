"""A study stays whole, whatever happens to the commands that write it."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import air_eval
from air_eval import AirError
from air_eval.study.publishing import publish
from tests.core.samples import COMMAND, QUESTIONS, SCENES, snapshot

KILLED_AT = """
import os, shutil, signal, sys, pathlib, pyarrow.parquet, air_eval
owner, name, call = eval(sys.argv[1])
real, calls = getattr(owner, name), []
def dying(*arguments):
    calls.append(1)
    return real(*arguments) if len(calls) < call else os.kill(os.getpid(), signal.SIGKILL)
setattr(owner, name, dying)
air_eval.score(sys.argv[2], sys.argv[3:])
"""


@pytest.fixture
def two_files(grids, tmp_path):
    for name in "ab":
        np.savez(tmp_path / name, **grids)
    return [tmp_path / "a.npz", tmp_path / "b.npz"]


@pytest.mark.parametrize(
    ("moment", "sources"),
    [
        ("pyarrow.parquet.ParquetWriter, 'write_table', 2", []),
        ("pathlib.Path, 'rename', 1", []),
        ("shutil, 'move', 2", ["a", "b"]),
        ("shutil, 'rmtree', 1", ["a", "b"]),
    ],
)
def test_a_killed_run_leaves_all_or_nothing(study, two_files, grids, expected, moment, sources):
    killed = subprocess.run([sys.executable, "-c", KILLED_AT, moment, study.path, *two_files], check=False)
    assert killed.returncode == -signal.SIGKILL
    reopened = air_eval.open_study(study.path)
    assert list(reopened.sources) == sources == sorted(path.stem for path in study.path.glob("scores/*"))
    air_eval.score(reopened, grids)
    for name in reopened.sources:
        np.testing.assert_allclose(reopened.scores(name)["air_e"], expected)
    assert {path.name for path in study.path.glob(".*")} <= {".lock"}


def test_runs_at_once_all_land(study, two_files, expected):
    runs = [
        subprocess.Popen([*COMMAND, "score", study.path, two_files[0], "--name", name]) for name in "wxyz"
    ]
    assert [run.wait() for run in runs] == [0] * 4
    reopened = air_eval.open_study(study.path)
    for name in "wxyz":
        np.testing.assert_allclose(reopened.scores(name)["air_e"], expected)


def test_one_bad_file_of_a_sweep_stores_nothing(study, two_files):
    before = snapshot(study.path)
    two_files[1].write_bytes(b"")
    with pytest.raises(AirError):
        air_eval.score(study, two_files)
    assert snapshot(study.path) == before


def test_scores_are_replaced_only_by_a_rerun_or_when_asked(study, two_files):
    air_eval.score(study, two_files[0], answers={"77": "no"})
    air_eval.score(study, two_files[0], replace=True)
    assert study.answers("a") is None
    assert not list(study.path.rglob("answers.parquet"))
    for name, advice in (("a", "replace=True"), ("A", "only in case")):
        with pytest.raises(AirError, match=advice):
            air_eval.score(study, two_files[1], name=name)
    air_eval.score(study, two_files[1], name="a", replace=True)
    assert study.sources["a"].origin.endswith("b.npz")


def test_scores_never_outlive_their_decomposition(study, grids, tmp_path):
    air_eval.score(study, grids, name="m")
    publish(study, study.manifest, "report", {"index.html": b"old"})
    (study.path / "report/mine.txt").write_text("notes")
    assert list(air_eval.decompose(study.path, QUESTIONS, SCENES).sources) == ["m"]
    with pytest.raises(AirError, match="replace=True"):
        air_eval.decompose(study.path, QUESTIONS, SCENES, protocol="released")

    shutil.copy(study.path / "scores/m.parquet", tmp_path / "old.parquet")
    fresh = air_eval.decompose(study.path, QUESTIONS, SCENES, protocol="released", replace=True)
    assert [path.name for path in study.path.glob("*/*")] == ["mine.txt"]
    with pytest.raises(AirError, match="decomposed again"):
        publish(study, study.manifest, "report", {"index.html": b"late"})
    air_eval.score(fresh, grids, name="m")
    shutil.copy(tmp_path / "old.parquet", study.path / "scores/m.parquet")
    with pytest.raises(AirError, match="another decomposition"):
        fresh.scores("m")


def test_a_users_files_are_never_overwritten(study, tmp_path):
    (study.path / "correlations.csv").write_text("mine")
    with pytest.raises(AirError, match="not made by air"):
        publish(study, study.manifest, "", {"correlations.csv": b"ours"})
    (tmp_path / "steps.parquet").write_text("mine")
    with pytest.raises(AirError, match="not a study"):
        air_eval.decompose(tmp_path, QUESTIONS, SCENES)


@pytest.mark.parametrize("name", ["../../up", "..", ".", "a/b\\c", "=1+1", "<b>&%_", "%2E", "é:*?"])
def test_any_name_stays_inside_the_study(study, grids, expected, tmp_path, name):
    air_eval.score(study, grids, name=name)
    assert all(path.is_relative_to(study.path) for path in snapshot(tmp_path))
    assert len(list(study.path.glob("scores/*.parquet"))) == len(list(study.path.glob("sources/*/*"))) == 1
    np.testing.assert_allclose(air_eval.open_study(study.path).scores(name)["air_e"], expected)


def test_a_study_of_a_later_format_is_refused(study):
    (study.path / "study.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(AirError, match="later air-eval"):
        air_eval.open_study(study.path)


def test_the_scores_file_follows_the_contract(study, grids, expected):
    air_eval.score(study, grids | {"77": np.zeros((2, 2))}, name="m")
    stored = pd.read_parquet(study.path / "scores/m.parquet")
    assert stored.iloc[-1, :3].tolist() == ["77", 0, "select"]
    np.testing.assert_allclose(stored["air_e"], [*expected[:-1], np.nan])


def test_maps_are_kept_exactly_within_the_budget(study, grids, caplog):
    air_eval.score(study, grids, name="all")
    (kept,) = study.maps("all", ["123"])
    np.testing.assert_array_equal(kept.values, [grids["123"]])
    air_eval.score(study, grids | {"77": np.ones((2, 2))}, name="some", keep_maps=1e-6)
    assert (study.sources["some"].scored, study.sources["some"].maps_kept) == (3, 2)
    assert "only 2 maps were kept" in caplog.text
