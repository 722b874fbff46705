import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from air_eval import AirError
from air_eval.analysis.confounds import size_terms
from air_eval.analysis.statistics import holm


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


def test_all_has_a_point_for_each_question_and_is_not_of_holms_family(paper_study):
    table = air_eval.correlate(paper_study).query("source == 'B-x'").set_index("operation")
    means = paper_study.scores("B-x").groupby("question_id", observed=True)["air_e"].mean().dropna()
    own = means.reset_index().merge(paper_study.answers("B-x"), on="question_id")
    assert table.loc["all", ["n", "r"]].tolist() == pytest.approx(
        [len(own), own["air_e"].corr(own["performance"])]
    )
    for prefix in ("", "adjusted_"):
        np.testing.assert_allclose(table[f"{prefix}p_holm"], [*holm(table[f"{prefix}p"].iloc[:-1]), np.nan])


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("metric", ["air_e", "mass"])
def test_the_adjusted_r_is_that_of_a_regression_on_the_scored_steps(new_study, add_source, metric):
    study = new_study()
    add_source(study, "A", metrics=["mass"])
    add_source(study, "B", range(7, 55), metrics=["mass"])
    add_source(study, "C", metrics=["mass"], answers={f"{n:03}": n % 7 / 7 for n in range(50)})
    air_eval.score_baseline(study, "center", metrics=["mass"])
    table = air_eval.correlate(study, metric=metric).set_index(["source", "operation"])
    size = pd.DataFrame(size_terms(study.steps["region_area"].to_numpy()).T).add_prefix("z")
    center = study.scores("center").set_index("row")[list({"air_e", metric})].add_prefix("z")
    types = pd.get_dummies(study.tags["type"], dtype=float).set_axis(study.questions["question_id"])
    for name in "ABC":
        steps = study.scores(name).dropna(subset=metric).join(size, on="row").join(center, on="row")
        steps = steps.merge(study.answers(name)[["question_id", "performance"]].dropna())
        for operation, own in {"select": steps.query("operation == 'select'"), "all": steps}.items():
            columns = ["performance", metric, *size, *center]
            means = own.groupby("question_id", observed=True)[columns].mean().astype(float).join(types)
            fit = sm.OLS(means["performance"], means.drop(columns="performance")).fit()
            t, row = fit.tvalues[metric], table.loc[name, operation]
            assert row["adjusted_r"] == pytest.approx(t / np.sqrt(t * t + fit.df_resid), abs=1e-4)
            assert (row["adjusted_n"], row["held_fixed"]) == (len(means), "size, center, type")
    assert table.loc[("A", "query"), "held_fixed"] == "center"


def test_a_source_that_is_the_centre_has_no_adjusted_r(tmp_path):
    """Every region has one size, and no question a type."""
    rng = np.random.default_rng(0)
    records = [
        {"question_id": f"q{n}", "image": f"i{n}", "width": 40, "height": 40}
        | {"regions": [{"box": [x, y, x + 8, y + 8]}]}
        for n, (x, y) in enumerate(rng.integers(32, size=(30, 2)).tolist())
    ]
    study = air_eval.decompose(tmp_path / "study", steps=records)
    bell = stats.norm.pdf(np.arange(40) + 0.5, 20, 10)
    answers = {f"q{n}": rng.random() for n in range(30)}
    air_eval.score(study, dict.fromkeys(answers, np.outer(bell, bell)), name="middle", answers=answers)
    row = air_eval.correlate(study).iloc[-1]
    assert np.isfinite(row["r"])
    assert np.isnan(row["adjusted_r"])
    assert row["held_fixed"] == "center"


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
