import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from air_eval import AirError


def points(study, name, metric="air_e"):
    """One point per question and operation, joined on the text ids."""
    means = study.scores(name).groupby(["operation", "question_id"], observed=True)[metric].mean().dropna()
    return means.reset_index().merge(study.answers(name), on="question_id")


@pytest.mark.parametrize(("metric", "sources"), [("air_e", ["A-x", "H-Tot", "B-x"]), ("mass", ["A-x"])])
def test_correlations_equal_scipys_on_one_point_per_question(paper_study, metric, sources, caplog):
    table = air_eval.correlate(paper_study, metric=metric).set_index(["source", "operation"])
    assert table.index.unique("source").tolist() == sources
    assert "no answers: A-y" in caplog.text
    for name in sources:
        for operation, own in points(paper_study, name, metric).groupby("operation", observed=True):
            row, xy = table.loc[name, operation], (own[metric], own["performance"])
            assert row["n"] == len(own)
            assert (row["r"], row["p_independent"]) == pytest.approx(tuple(stats.pearsonr(*xy)))
            assert row["rho"] == pytest.approx(stats.spearmanr(*xy).statistic)
            assert row["low"] < row["r"] < row["high"]
        assert table.loc[(name, "or"), "n"] == 0
        assert np.isnan(table.loc[(name, "or"), "r"])


def test_each_metric_keeps_a_file_of_its_own(paper_study):
    table = air_eval.correlate(paper_study.path)
    air_eval.correlate(paper_study.path, metric="mass")
    written = pd.read_csv(paper_study.path / "correlations.csv")
    assert written.columns[:5].tolist() == ["source", "operation", "n", "r", "p"]
    np.testing.assert_allclose(written["r"], table["r"])
    assert set(pd.read_csv(paper_study.path / "correlations-mass.csv")["metric"]) == {"mass"}


def test_no_answers_give_an_empty_table_and_a_warning(new_study, add_source, caplog):
    study = new_study()
    with pytest.raises(AirError, match="no scores yet"):
        air_eval.correlate(study)
    add_source(study, "A", answered=False)
    assert air_eval.correlate(study).empty
    assert "`answers=`" in caplog.text


def test_compare_pairs_the_steps_that_both_score(paper_study):
    both = paper_study.scores("H-Inc").merge(
        paper_study.scores("B-x"), on=["question_id", "step", "operation"]
    )
    both = both.dropna(subset=["air_e_x", "air_e_y"])
    table = air_eval.compare(paper_study, "H-Inc", "B-x").set_index("operation")
    for operation, own in [*both.groupby("operation", observed=True), ("all", both)]:
        first, second = own["air_e_x"].mean(), own["air_e_y"].mean()
        found = table.loc[operation, ["n", "first", "second", "difference"]].tolist()
        assert found == pytest.approx([len(own), first, second, first - second], abs=1e-6)


def test_compare_finds_the_oracle_better_than_the_unscored_center(paper_study):
    row = air_eval.compare(paper_study, "oracle", "center").set_index("operation").loc["select"]
    assert row["low"] > 0
    assert row["p"] < row["p_holm"] < 0.001


@pytest.mark.parametrize(
    ("second", "metric", "message"),
    [
        ("nobody", "air_e", "It has: A-x, H-Tot"),
        ("A-y", "mass", r'`metrics=\["mass"\]`'),
        ("A-y", "cc", "no metric named"),
    ],
)
def test_compare_names_the_mistake(paper_study, second, metric, message):
    with pytest.raises(AirError, match=message):
        air_eval.compare(paper_study, "A-x", second, metric=metric)


def test_the_commands_print_tables_or_json(paper_study):
    def air(command, *arguments):
        result = CliRunner().invoke(app, [command, str(paper_study.path), *arguments], catch_exceptions=False)
        return result.stdout

    assert "H-Tot (simulated)" in air("correlate")
    assert json.loads(air("correlate", "--json"))[0]["r"] is None
    assert "B-x (supervised) minus center (baseline)" in air("compare", "B-x", "center")
    assert json.loads(air("compare", "A-x", "A-x", "--json"))["operations"][-1]["p"] == 1


def test_correlating_imports_neither_torch_nor_matplotlib(paper_study):
    code = (
        "import sys; from air_cli.main import app; app(['correlate', sys.argv[1]], standalone_mode=False);"
        "assert not {'torch', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, paper_study.path], check=True, capture_output=True)
