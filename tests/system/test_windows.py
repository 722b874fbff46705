"""Windows cannot rename, replace or delete a file that is open or mapped, nor a folder around one."""

import os
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import air_eval
from air_eval import AirError, ImageFeatures
from air_eval.models.attend import attend_checkpoint
from air_eval.models.train import Session
from tests.core.samples import QUESTIONS, SCENES, random_world, write_json
from tests.core.test_attention_files import WRITERS
from tests.models.conftest import training, world  # noqa: F401
from tests.models.test_training import small

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="imitates Windows through Linux's /proc")


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    """Fails the call as Windows would, and the test too in case that error is ignored."""
    refused = []

    def guarded(call):
        def guard(*paths, **options):
            process = psutil.Process()
            held = [Path(file.path) for file in process.open_files() + process.memory_maps()]
            folder = f"/proc/self/fd/{options['dir_fd']}" if options.get("dir_fd") else "."
            # filelock deletes a lock that it holds, and has other code for Windows.
            if "filelock" not in sys._getframe(1).f_code.co_filename + sys._getframe(2).f_code.co_filename:
                for path in (Path(folder, path).resolve() for path in paths):
                    if any(file.is_relative_to(path) for file in held):
                        refused.append(path)
                        raise PermissionError(13, "The file is being used by another process", str(path))
            return call(*paths, **options)

        return guard

    for name in ("rename", "replace", "unlink", "remove", "rmdir"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))
    yield refused
    assert not refused


def test_the_imitation_refuses_an_open_or_mapped_file(tmp_path, windows):
    np.save(tmp_path / "a.npy", np.ones(9))
    for hold in (lambda path: path.open("rb"), lambda path: memoryview(np.load(path, "r"))):
        with hold(tmp_path / "a.npy"), pytest.raises(PermissionError):
            tmp_path.rename(f"{tmp_path}-moved")
    windows.clear()


def test_a_study_from_its_start_to_its_replacement(tmp_path):
    rng, folder = np.random.default_rng(0), tmp_path / "s"
    questions, scenes = random_world(rng)
    study = air_eval.decompose(folder, questions, scenes)
    in_use = []
    for _ in range(2):
        records = (
            air_eval.Attended(i, rng.random((5, 5)), rng.random((2, 5, 5)), answer="no") for i in questions
        )
        air_eval.write_bundle(tmp_path / "m.npz", records)
        in_use.append(air_eval.score(study, tmp_path / "m.npz", replace=True))
        in_use.append(air_eval.score_baseline(study, "shuffled", replace=True))
        in_use += [next(study.maps("m")), study.plan, study.steps, study.scores("m"), study.frame_scores("m")]
        in_use.append(air_eval.report(study))
    air_eval.remove(study, "m")
    air_eval.decompose(folder, questions, scenes)
    air_eval.decompose(folder, QUESTIONS, SCENES, replace=True)


def test_a_failed_decomposition_leaves_nothing(tmp_path):
    (tmp_path / "q").mkdir()
    for name in ("1.json", "2.json"):
        write_json(tmp_path / "q" / name, QUESTIONS)
    with pytest.raises(AirError, match="twice"):
        air_eval.decompose(tmp_path / "s", tmp_path / "q", SCENES)
    assert not (tmp_path / "s").exists()


def test_scored_files_can_be_deleted(tmp_path):
    study = air_eval.decompose(None, QUESTIONS, SCENES)
    names = ["plain.npz", "bf16.safetensors", "datasets.h5", "bf16.pt", "nested.parquet", "pickled.npy"]
    for name in names:
        WRITERS[name](tmp_path / name, dict.fromkeys(QUESTIONS, np.eye(7, dtype=np.float32)))
    scored = air_eval.score(study, [tmp_path / name for name in ("plain.npz", *names[2:])])
    scored = scored, air_eval.score(study, tmp_path / names[1], name="other")
    for name in names:
        (tmp_path / name).unlink()


def test_a_store_in_use_can_be_replaced_and_is_then_not_misread(tmp_path):
    old = air_eval.write_features(tmp_path / "f", [ImageFeatures("1", np.ones((2, 2, 3)))])
    in_use = old.read(["1"]), old.boxes("1")
    new = air_eval.write_features(tmp_path / "f", [ImageFeatures("1", np.full((2, 2, 3), 2))])
    assert (in_use[0].features == 1).all() and (new["1"].features == 2).all()
    with pytest.raises(AirError, match="has changed"):
        old.read(["1"])


def test_training_resuming_and_attending(world, training, tmp_path, monkeypatch):  # noqa: F811
    def stop_in_the_second_epoch(self, row):
        if row["epoch"] == 2:
            raise KeyboardInterrupt
        end_epoch(self, row)

    end_epoch, folder = Session._end_epoch, tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Session, "_end_epoch", stop_in_the_second_epoch)
        small("updown-air-m", training, folder, {"epochs": 2})
    in_use = air_eval.load_checkpoint(folder)
    run = small("updown-air-m", training, folder, {"epochs": 2}, resume=True)
    assert not in_use.card.finished and air_eval.load_checkpoint(folder).card.finished
    study = air_eval.decompose(None, world.questions("val"), world.scene_graphs("val"))
    for _ in range(2):
        attended = attend_checkpoint(run.checkpoint, study, tmp_path / "m.npz", device="cpu", replace=True)
        air_eval.score(study, attended.path, replace=True)
