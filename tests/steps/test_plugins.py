"""Another package adds a metric and a data set, with no change to this one."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import air_eval
from air_eval import AirError
from tests.core import dense
from tests.core.samples import air

PLUGIN = """
import numpy as np
import air_eval
from air_eval import LeftOut, Question, Region, Step
from air_eval.analysis.steps import aggregate
from air_eval.attention.field import areas


@air_eval.register_metric("lift", "Lift over the mean")
def lift(field, plan):
    above = field.deviations(plan.box_counts, plan.boxes) / areas(plan.boxes)
    return aggregate(plan, 1 + above / np.repeat(field.mean, plan.box_counts))


@air_eval.register_dataset("dots", grading="exact")
def dots(questions):
    for number, line in enumerate(questions.read_text().splitlines()):
        if not line:
            yield LeftOut("an empty line")
            continue
        x, y = map(int, line.split())
        step = Step("spot", regions=[Region(box=(x, y, x + 5, y + 5))])
        yield Question(number, f"dot{number}", [step], answer="yes", width=40, height=30)
"""
PROJECT = """
[project]
name = "air-dots"
version = "1"
[project.entry-points."air_eval.metrics"]
lift = "air_dots"
[project.entry-points."air_eval.datasets"]
dots = "air_dots"
"""


def test_an_installed_package_goes_through_the_commands_to_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (package := tmp_path / "package").mkdir()
    (package / "air_dots.py").write_text(PLUGIN)
    (package / "pyproject.toml").write_text(PROJECT)
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.check_call(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", "site", package]
    )
    paths = [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, paths)))
    rng = np.random.default_rng(0)
    dots, grids = rng.integers(25, size=(8, 2)), rng.random((8, 3, 4))
    (tmp_path / "dots.txt").write_text("".join(f"{x} {y}\n" for x, y in dots) + "\n")
    np.savez("model.npz", **{str(number): grid for number, grid in enumerate(grids)})

    made = air("decompose", "study", "--dataset", "dots", "--questions", "dots.txt", "--json")
    assert json.loads(made.stdout)["summary"]["left_out"] == {"an empty line": 1}
    for command in (("score", "study", "model.npz", "--metric", "lift"), ("report", "study")):
        done = air(*command)
        assert done.returncode == 0, done.stderr
    pictures = [dense.stretch(grid, 40, 30) for grid in grids]
    expected = np.mean([p[y : y + 5, x : x + 5].mean() / p.mean() for p, (x, y) in zip(pictures, dots)])
    table = pd.read_csv("study/report/tables/metric-lift.csv").set_index("Attention")
    assert table.loc["model", "spot"] == pytest.approx(expected, abs=1e-3)
    assert "Lift over the mean" in (tmp_path / "study/report/index.html").read_text("utf-8")

    (tmp_path / "site/air_dots.py").write_text(PLUGIN.replace('"dots"', '"COCO"'))
    taken = air("decompose", "other", "--dataset", "dots", "--questions", "dots.txt").stderr
    assert "air_dots, which adds a data set, cannot be loaded ('COCO' is a built-in data set." in taken


@pytest.mark.parametrize("name", ["gqa", "Visual_CoT"])
def test_a_built_in_data_set_keeps_its_name(name):
    with pytest.raises(AirError, match="built-in data set"):
        air_eval.register_dataset(name)(list)
