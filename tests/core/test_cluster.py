"""A real scheduler and two worker processes, all on loopback."""

import logging
import os
import signal
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from distributed import LocalCluster
from pandas.testing import assert_frame_equal

import air_eval
from air_eval.formats.arrays import base
from air_eval.formats.journal import lasting_journal
from air_eval.sources.keyed import Request
from air_eval.workflow.adding import add_sources
from air_eval.workflow.attention_files import read_attention
from air_eval.workflow.cluster import Cluster
from air_eval.workflow.score import study_steps
from tests.core.samples import random_world


@pytest.fixture(scope="module")
def scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def job(tmp_path, monkeypatch, caplog):
    """A study, a file of six shards, and its scores on this machine."""
    caplog.set_level(logging.INFO, "air_eval")
    monkeypatch.setattr(base, "BATCH_ITEMS", 8)
    rng = np.random.default_rng(0)
    questions, scenes = random_world(rng, questions=48)
    study = air_eval.decompose(tmp_path / "s", questions, scenes)
    np.save(tmp_path / "m.npy", {i: rng.random((2, 5, 6)) for i in questions})
    air_eval.score(study, tmp_path / "m.npy", name="local")
    return study, tmp_path / "m.npy"


def assert_equals_local(study):
    assert study.scores("m").equals(study.scores("local"))
    assert study.frame_scores("m").equals(study.frame_scores("local"))


def test_step_maps_on_the_cluster(scheduler, job, tmp_path):
    study, rng = job[0], np.random.default_rng(0)
    maps = {i: rng.random((count, 5, 6)) for i, count in zip(study.catalog.ids, study.plan.step_counts)}
    np.savez(tmp_path / "stacks.npz", **maps)
    records = [air_eval.Attended(i, own.mean(axis=0), steps=list(own)) for i, own in maps.items()]
    air_eval.write_bundle(tmp_path / "bundle.npz", records)
    air_eval.score(study, tmp_path / "stacks.npz", frames="steps", name="local", replace=True)
    for name, frames in (("stacks", "steps"), ("bundle", None), ("stacks", "steps")):
        (record,) = air_eval.score(
            study, tmp_path / f"{name}.npz", frames=frames, scheduler=scheduler
        ).sources
        assert_frame_equal(study.scores(name), study.scores("local"), atol=1e-5)
        assert (
            sum(len(block.values) for block in study.step_maps(name)) == record.step_maps == len(study.steps)
        )


def test_results_equal_the_local_run_and_a_rerun_skips_finished_shards(scheduler, job, caplog):
    study, path = job
    air_eval.score(study, path, scheduler=scheduler)
    assert "6 shards scored on the cluster, 0 skipped" in caplog.text
    assert_equals_local(study)
    with lasting_journal(next(study.path.glob(".shards/*"))) as journal:
        journal.forget([min(journal.stored_keys())])
    air_eval.score(study, path, scheduler=scheduler)
    assert "1 shards scored on the cluster, 5 skipped" in caplog.text
    assert_equals_local(study)


def test_a_changed_file_is_scored_again(scheduler, job):
    study, path = job
    folder = path.with_name("m")
    folder.mkdir()
    for sign in (1, -1):
        np.save(folder / "00.npy", sign * np.eye(5))
        air_eval.score(study, folder, name="local", replace=True)
        air_eval.score(study, folder, scheduler=scheduler)
        assert_equals_local(study)
    with lasting_journal(next(study.path.glob(".shards/*"))) as journal:
        assert len(journal.stored_keys()) == 1


def kill_the_worker_once(marker, shard):
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return shard()


def test_a_killed_worker_loses_nothing(scheduler, job, tmp_path):
    study, path = job
    (source,) = read_attention(path, Request(study.catalog, study_steps(study)))
    shards = list(source.shards)
    shards[3] = partial(kill_the_worker_once, tmp_path / "killed", shards[3])
    with Cluster(scheduler, study) as cluster:
        add_sources(study, [replace(source, shards=shards)], cluster=cluster)
    assert (tmp_path / "killed").exists()
    assert_equals_local(study)


def test_a_workers_complaint_reaches_the_user(scheduler, job):
    study, path = job
    np.save(path, {"00": np.full((3, 3), np.log(1 / 9))})
    with pytest.raises(air_eval.AirError, match="logarithms of attention"):
        air_eval.score(study, path, scheduler=scheduler)
