"""A study can be read where it cannot be written, and a command that fails changes nothing."""

import ctypes
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import air_eval
from air_eval import AirError
from air_eval.study.publishing import publish
from tests.core.samples import COMMAND, QUESTIONS, SCENES, snapshot
from tests.core.test_stored_study import FIXTURES

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")


def heed_permissions():
    """Have root give up CAP_DAC_OVERRIDE for the programs that it starts."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(24, 1) == 0


def air(*arguments):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, preexec_fn=heed_permissions)


@pytest.fixture
def protect():
    folders = []

    def make_read_only(folder):
        folders.append(folder)
        subprocess.run(["chmod", "-R", "a-w", folder], check=True)

    yield make_read_only
    for folder in folders:
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)


@pytest.fixture
def scored(study, grids):
    air_eval.score(study, grids, name="m", answers=dict(zip(grids, (0.1, 0.5, 0.7))))
    return study.folder


def test_every_result_can_be_had_from_a_read_only_study(scored, protect, grids, tmp_path):
    (scored / ".lock").unlink()
    protect(scored)
    before = snapshot(scored)
    for command, *rest in (["correlate"], ["show", "77"], ["compare", "m", "center"]):
        done = air(command, scored, *rest)
        assert (done.returncode, "select" in done.stdout, "Wrote" in done.stdout) == (0, True, False), (
            done.stderr
        )
    assert "Give --out" in air("report", scored).stderr
    for command, *rest, out in (["correlate", "r.csv"], ["show", "77", "q.png"], ["report", "report"]):
        assert air(command, scored, *rest, "--out", tmp_path / out).returncode == 0
    assert all((tmp_path / name).is_file() for name in ("r.csv", "q.png", "report/index.html"))
    np.savez(tmp_path / "n.npz", **grids)
    assert (
        air("score", scored, tmp_path / "n.npz").stderr
        == f"error: {scored}: is read-only. Work on a copy of it.\n"
    )
    assert snapshot(scored) == before


def test_a_read_only_study_of_format_1_opens_whole(protect, tmp_path):
    protect(old := shutil.copytree(FIXTURES / "study-v1", tmp_path / "old"))
    before = snapshot(old)
    for command, *rest, out in (["report", "report"], ["export", "--format", "steps", "steps.jsonl"]):
        done = air(command, old, *rest, "--out", tmp_path / out)
        assert done.returncode == 0, done.stderr
    assert "Grid/50%" in (tmp_path / "report/index.html").read_text("utf-8") and snapshot(old) == before


@pytest.mark.parametrize("folder", ["report", "scores", "sources"])
def test_a_command_that_lacks_permission_has_changed_nothing(scored, protect, grids, tmp_path, folder):
    air_eval.report(scored, questions=1)
    np.savez(tmp_path / "n.npz", **grids)
    protect(scored / folder)
    before = snapshot(scored)
    failed = air("report", scored) if folder == "report" else air("score", scored, tmp_path / "n.npz")
    assert failed.returncode == 1
    assert "nothing was changed" in failed.stderr
    assert air("compare", scored, "m", "center").returncode == 0
    assert list(air_eval.open_study(scored).sources) == ["m"]
    assert snapshot(scored) == before


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_at_any_move_takes_back_those_before_it(scored, grids, monkeypatch, error):
    study = air_eval.open_study(scored)
    air_eval.score_baseline(study, "shuffled")
    publish(study, study.manifest, "report", {"a/b.md": b"old"})
    before, entries, move = snapshot(scored), set(scored.rglob("*")), shutil.move
    for allowed in range(100):
        calls = iter(range(1000))

        def failing(*paths, calls=calls, allowed=allowed):
            if next(calls) == allowed:
                raise error
            return move(*paths)

        monkeypatch.setattr(shutil, "move", failing)
        try:
            air_eval.score(study, grids, name="m", replace=True)
            break
        except (AirError, KeyboardInterrupt):
            assert (snapshot(scored), set(scored.rglob("*"))) == (before, entries)
    assert allowed == 8
    assert list(study.sources) == ["m"]


def test_a_report_elsewhere_replaces_its_own_files_and_no_others(scored, grids, tmp_path):
    out = tmp_path / "paper"
    air_eval.score(scored, grids, name="second", group="apart")
    air_eval.report(scored, out=out, questions=1)
    (out / "notes.txt").write_text("mine")
    assert (out / "tables/table-3.md").exists()
    air_eval.remove(scored, "second")
    assert air_eval.report(scored, out=out, questions=1).path == out / "index.html"
    assert not (out / "tables/table-3.md").exists()
    assert (out / "notes.txt").read_text() == "mine"
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(AirError, match="not made by air"):
        air_eval.report(scored, out=tmp_path, questions=1)
    with pytest.raises(AirError, match="belongs to the study"):
        air_eval.correlate(scored, out=scored / "study.json", replace=True)


def test_photos_that_have_moved_can_be_named(grids, tmp_path):
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (100, 60), "red").save(tmp_path / "photos/1.png")
    study = air_eval.decompose(tmp_path / "study", QUESTIONS, SCENES, images=tmp_path / "photos")
    air_eval.score(study, grids)
    moved, before = (tmp_path / "photos").rename(tmp_path / "moved"), snapshot(study.folder)
    page = air_eval.report(study, images=moved, out=tmp_path / "out").files["index.html"].decode()
    data = json.loads(page.partition('id="data">')[2].partition("</script>")[0])
    assert [image_id for image_id, _ in data["photos"]] == ["1"]
    figure = air_eval.show(study.folder, "77", images=moved, out=tmp_path / "q.png").figure
    assert figure.axes[0].images[0].get_array()[0, 0].tolist() == [255, 0, 0]
    assert snapshot(study.folder) == before
