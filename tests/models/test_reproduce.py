import json
import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

import air_eval as air
from air_cli.main import app
from air_eval.models.experiments import runs
from air_eval.models.experiments.plan import TABLE_5, TABLE_6
from air_eval.models.experiments.tables import Tables, runs_frame

QUICK = {"epochs": 1, "human_epochs": 1}


def test_files_in_gqas_formats_give_both_tables_and_the_figure(world, study, tmp_path, monkeypatch):
    air.score_gaze(study, world.scanpaths("val"), simulated=True)
    files = {
        "features": world.features("object"),
        "human": study.path,
        "test-questions": shutil.copy(world.questions("train"), tmp_path / "test.json"),
    }
    for split in ("train", "val"):
        files |= {
            f"{split}-questions": world.questions(split),
            f"{split}-scene-graphs": world.scene_graphs(split),
        }
    arguments = ["reproduce", str(tmp_path / "work"), "--seeds=1", "--preset=small", "--json"]
    arguments += [f"--{name}={path}" for name, path in files.items()]
    arguments += [f"--set={key}={value}" for key, value in QUICK.items()]
    printed = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)

    measured, report = pd.DataFrame(printed["runs"]).set_index("run"), tmp_path / "work/report"
    assert set(measured.index) == {variant.run(0) for variant in TABLE_5 + TABLE_6}
    run = tmp_path / "work/runs/updown-air-m-phi-10-seed0"
    assert air.load_checkpoint(run).card.settings["phi"] == 10
    for column, split in (("val_accuracy", "val"), ("test_accuracy", "train")):
        assert measured.loc[run.name, column] == pytest.approx(
            100 * air.predict(run, world.questions(split)).accuracy
        )
    assert all(
        note in (report / "table-5.md").read_text() for note in ("simulated obs", "8 of the validation")
    )
    scored = air.open_study(tmp_path / "work/study").frame_scores(run.name)
    own = [
        step[step["frame"] <= step["step"]]["air_e"].iloc[-1]
        for _, step in scored.sort_values("frame").groupby("row")
    ]
    assert len(own) == len(study.steps)
    assert measured.loc[run.name, "own_step_air_e"] == pytest.approx(pd.Series(own).mean())
    assert (report / "figure-2.png").stat().st_size > 10_000

    monkeypatch.setattr(runs, "train", None)  # finished runs are not trained again
    assert json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout) == printed
    monkeypatch.undo()
    shutil.rmtree(run)  # but one that was deleted is
    assert json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout) == printed
    assert air.load_checkpoint(run).card.finished
    with pytest.raises(air.AirError, match="epochs '1', not '2'"):
        CliRunner().invoke(app, [*arguments, "--set=epochs=2"], catch_exceptions=False)
    question = {"imageId": "0000000", "question": "Is it red?"}
    for changed, message in ((question, "has no answers"), (question | {"answer": "no"}, "with test data")):
        (tmp_path / "test.json").write_text(json.dumps({"1": changed}))
        with pytest.raises(air.AirError, match=message):
            CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_a_cell_is_the_mean_and_the_sample_deviation_of_its_seeds():
    results = {
        variant.run(seed): runs.Result(accuracy + 10 * (variant.label == "0.1"))
        for variant in TABLE_5 + TABLE_6
        for seed, accuracy in enumerate((50, 52, 57))
    }
    table = Tables(runs_frame(results, range(3)), range(3), [], False, "").all()["table-6"]
    cells = [(row.label, row.cells[0].value, row.cells[0].bold) for row in table.blocks[0].rows]
    assert cells[:2] == [("0.01", "53.0 ± 3.6", False), ("0.1", "63.0 ± 3.6", True)]


@pytest.mark.parametrize(
    ("settings", "message"), [({"phi": 1}, "varies phi"), ({"epoch": 1}, "Did you mean epochs")]
)
def test_a_wrong_setting_is_refused_before_any_work(tmp_path, settings, message):
    with pytest.raises(air.AirError, match=message):
        air.reproduce(tmp_path / "work", settings=settings)
    assert not (tmp_path / "work").exists()


def test_torchrun_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(air.AirError, match="without torchrun"):
        air.reproduce(tmp_path)
