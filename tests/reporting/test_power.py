import json

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from air_eval import AirError


def test_the_pilot_is_the_steps_that_compare_tests(paper_study):
    table = air_eval.power(paper_study, "H-Inc", "B-x", difference=0.05)
    compared = air_eval.compare(paper_study, "H-Inc", "B-x")
    assert table["operation"].tolist() == compared["operation"].tolist()
    np.testing.assert_allclose(table[["n", "images", "observed"]], compared[["n", "images", "difference"]])
    assert table.attrs["images"] == 10
    assert "may miss" in " ".join(table.attrs["notes"])


def test_the_pilots_own_size_is_needed_for_what_it_can_detect(paper_study):
    detectable = air_eval.power(paper_study, "A-x", "center", difference=1)["detectable"].iloc[-1]
    assert air_eval.power(paper_study, "A-x", "center", difference=detectable)["needed"].iloc[-1] == 20


def test_compare_just_rejects_a_difference_that_is_found_half_of_the_time(paper_study):
    row = air_eval.power(paper_study, "A-x", "B-x", difference=1, power=0.5).iloc[-1]
    p = air_eval.compare(paper_study, "A-x", "B-x")["p"].iloc[-1]
    error = abs(row["observed"]) / stats.t.isf(p / 2, row["images"] - 1)
    assert row["detectable"] / error == pytest.approx(stats.t.isf(0.025, row["images"] - 1), rel=0.03)


@pytest.mark.parametrize(
    "mistake", [{"difference": 0}, {"difference": np.nan}, {"power": 80}, {"power": 0.05}, {"alpha": 5}]
)
def test_a_bad_number_is_named(paper_study, mistake):
    with pytest.raises(AirError, match=f"`{next(iter(mistake))}="):
        air_eval.power(paper_study, "A-x", "center", **{"difference": 0.1} | mistake)


def test_sources_that_share_no_step_are_refused(new_study, add_source):
    add_source(study := new_study(), "A", range(9))
    add_source(study, "B", range(9, 18))
    with pytest.raises(AirError, match="share no step"):
        air_eval.power(study, "A", "B", difference=0.1)


def test_the_command_prints_a_table_or_json(paper_study):
    def air(*arguments):
        command = ["power", str(paper_study.path), "B-x", "center", "--difference", "0.01", *arguments]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout

    rows = {row["operation"]: row for row in json.loads(air("--json"))["operations"]}
    assert rows["or"]["needed"] is None
    text = air()
    assert "B-x (supervised) and center (baseline), with 80% power at p < 0.05" in text
    assert f"[{rows['all']['needed_low']:,}, {rows['all']['needed_high']:,}]" in text
