import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import air_eval
from tests.core.samples import QUESTIONS, SCENES, air, write_json

WITHOUT_HEAVY_IMPORTS = """
import sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
from air_cli.main import run
run()
"""


def test_the_four_commands_on_the_real_sample(data, tmp_path):
    gqa, study = data / "gqa", tmp_path / "s"
    inputs = ["--questions", gqa / "questions.json", "--scene-graphs", gqa / "scene_graphs.json"]
    for arguments, said in [
        (
            [
                "decompose",
                *inputs,
                "--cooccurrence",
                gqa / "val_scene_graphs.json.gz",
                "--images",
                gqa / "images",
            ],
            "5,091",
        ),
        (["score", data / "air_d"], "3.434"),
        (
            [
                "score",
                data / "parity/spatial.npz",
                "--name",
                "Grid-Random",
                "--answers",
                gqa / "predictions_gsvqa.json",
            ],
            "643",
        ),
        (
            ["score", data / "parity/object.npz", "--name", "Box-Random", "--boxes", gqa / "boxes36.json"],
            "72 questions",
        ),
        (["correlate"], "Grid-Random"),
        (["report"], "index.html"),
    ]:
        done = air(arguments[0], study, *arguments[1:])
        assert done.returncode == 0, done.stderr
        assert said in done.stdout
    # The two models share a table, and too few questions with the people to share it with them.
    table = (study / "report/tables/table-1.md").read_text()
    assert "65 questions" in table and "Grid-Random" in table and "Box-Random" in table
    assert "Without the humans" in table and "H-Tot" in (study / "report/tables/table-3.md").read_text()


def test_the_main_commands_need_neither_torch_nor_matplotlib(tmp_path, grids):
    np.savez(tmp_path / "m", **grids)
    inputs = ["--questions", write_json(tmp_path / "q.json", QUESTIONS)]
    inputs += ["--scene-graphs", write_json(tmp_path / "g.json", SCENES)]
    for barred, arguments in [
        ("numpy", ["--help"]),
        ("pandas scipy", ["decompose", tmp_path / "s", *inputs]),
        ("pandas scipy", ["score", tmp_path / "s", tmp_path / "m.npz"]),
        ("", ["correlate", tmp_path / "s"]),
    ]:
        command = [sys.executable, "-c", WITHOUT_HEAVY_IMPORTS, f"torch matplotlib {barred}", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr


def test_json_output_and_export(study, grids, expected, tmp_path):
    np.savez(tmp_path / "m", **{i: grid.ravel() for i, grid in grids.items()})
    result = json.loads(air("score", study.path, tmp_path / "m.npz", "--grid", "7x7", "--json").stdout)
    assert (result["sources"][0]["scored"], result["means"][0]["and"]) == (3, None)
    assert result["means"][0]["all"] == pytest.approx(expected.mean())

    air("export", study.path, "m", "--format", "att-score", "--out", tmp_path / "out")
    assert json.loads((tmp_path / "out").read_text())["77"] == [["select", 1, str(round(expected[-1], 3))]]
    with pytest.raises(air_eval.AirError, match="replace=True"):
        air_eval.export(study.path, "m", tmp_path / "out")
    air_eval.export(study.path, "m", tmp_path / "out", replace=True)
    table = pd.read_csv(tmp_path / "out", dtype={"question_id": str})
    assert table["question_id"].unique().tolist() == ["0123", "123", "77"]
    np.testing.assert_allclose(table["air_e"], expected)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing.npz"], "missing.npz: no such file"),
        ([], "Name a file"),
        (["--baseline", "shuffled"], "--source"),
    ],
)
def test_a_mistake_is_a_short_message(study, arguments, said):
    done = air("score", study.path, *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr
    assert len(done.stderr.splitlines()) <= 2
