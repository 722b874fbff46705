"""`0123` and `123` through the commands, from every kind of input to every file written."""

import csv
import json

import numpy as np
import pyarrow.parquet as pq
from typer.testing import CliRunner

from air_cli.main import app
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, dense_scores, write_json


def test_leading_zeros_survive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grids = {"0123": np.eye(7), "123": np.tri(7)}
    np.savez("m.npz", **grids)
    write_json(tmp_path / "q.json", QUESTIONS), write_json(tmp_path / "g.json", SCENES)
    (tmp_path / "a.csv").write_text("Run 1\n\nQuestion ID;Probability\n0123;0,25\n123;0,5\n", "utf-8-sig")
    for command in (
        "decompose s --questions q.json --scene-graphs g.json",
        "score s m.npz --answers a.csv",
        "export s m --out out.csv",
        "export s m --out out.json --format att-score",
    ):
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0

    ids = ["0123"] * 3 + ["123"] * 2
    asked = {i: QUESTIONS[i] for i in grids}
    expected = dense_scores(asked, SCENES, lambda i, *size: dense.stretch(grids[i], *size))
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["question_id"] for row in rows] == ids
    assert [float(row["performance"]) for row in rows] == [0.25] * 3 + [0.5] * 2
    np.testing.assert_allclose([float(row["air_e"]) for row in rows], expected)
    assert [i for i, steps in json.loads((tmp_path / "out.json").read_text()).items() for _ in steps] == ids
    assert pq.read_table("s/scores/m.parquet")["question_id"].to_pylist() == ids
