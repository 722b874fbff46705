"""Differences within strata, and whether they vary between them."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import air_eval
from air_eval import AirError, Question, Region, Step
from air_eval.analysis import variation as strata_tests
from air_eval.analysis.statistics import holm, paired_differences
from air_eval.analysis.variation import variation, within_strata
from air_eval.reporting.comparison import comparison_table
from benchmarks.variation import rejected, rejected_within, simulated


def tags(number):
    own = {
        "type": "ab"[number % 2],
        "size": "SL"[number % 3 == 0],
        "score": str(number / 8),
        "id": f"x{number}",
    }
    return own | ({"kind": "all" if number < 20 else "some"} if number < 36 else {})


@pytest.fixture
def study(new_study, add_grids):
    study = new_study(48, tags)
    add_grids(study, "A", (8, 8))
    add_grids(study, "B", (4, 4), range(4, 48))
    return study


def test_each_stratum_has_its_own_paired_test(study):
    steps = study.steps.join(study.scores("A").set_index("row")["air_e"].rename("a"))
    steps = steps.join(study.scores("B").set_index("row")["air_e"].rename("b"), how="inner")
    strata = {
        "size": pd.cut(steps["region_area"], [0, 0.01, 0.05, 0.2, 2], right=False).cat.codes,
        "depth": steps["depth"],
        "type": steps["question"] % 2,
        "tag:size": steps["question"] % 3 > 0,
    }
    plain = air_eval.compare(study, "A", "B").iloc[-1, 1:]
    for by, groups in strata.items():
        table = air_eval.compare(study, "A", "B", by=by)
        expected = paired_differences(steps["a"], steps["b"], steps["image_id"], groups)
        gaps, groups = (steps["a"] - steps["b"]).to_numpy(), pd.Categorical(groups)
        tests = within_strata(gaps, steps["image_id"], groups)
        expected = expected.reset_index()[["n", "images", "difference"]].join(tests)
        assert expected["p"].notna().equals(expected["images"] >= 10)
        columns = list(expected)
        np.testing.assert_allclose(table[columns][:-1], expected[columns], atol=1e-6)
        np.testing.assert_allclose(table["matched_p_holm"][:-1], holm(table["matched_p"][:-1]))
        np.testing.assert_allclose(table.iloc[-1, 1:].astype(float), plain.astype(float))
        test = variation(gaps, steps["image_id"], groups)
        assert table.attrs["variation"] == pytest.approx(test, abs=1e-5)
        assert 0 < table.attrs["matched_variation"]["p"] != test["p"]


def test_a_tag_with_a_reserved_name_is_pointed_to(study):
    assert "tag:size" in " ".join(air_eval.compare(study, "A", "B", by="size").attrs["notes"])
    with pytest.raises(AirError, match=r"operation, type, .*tag:size"):
        air_eval.compare(study, "A", "B", by="colour")


def test_steps_without_the_tag_are_counted_and_no_value_passes_for_the_total(study):
    table = air_eval.compare(study, "A", "B", by="kind")
    assert dict(zip(table["stratum"], table["n"])) == {'"all"': 48, "some": 48, "all": 132}
    assert "36 of 132 steps, as their questions have no kind" in table.attrs["notes"][0]


def test_many_numbers_become_quarters_and_many_words_the_commonest(study):
    table = air_eval.compare(study, "A", "B", by="score")
    assert table["stratum"].tolist()[:2] == ["0.5 to 1.75", "1.875 to 3.125"]
    assert table["n"].tolist() == [33] * 4 + [132]
    table = air_eval.compare(study, "A", "B", by="id")
    assert table["n"].tolist() == [3] * 30 + [132]
    assert "42 of 132 steps, as their id is not among the 30 commonest of 44" in table.attrs["notes"][0]
    assert np.isnan(table.attrs["variation"]["p"])


def test_position_is_the_mean_way_to_the_border(add_grids):
    def at(x, y):
        return Region(box=(x - 5, y - 5, x + 5, y + 5))

    places = {
        "centre": [[at(150, 50)], [at(195, 65)]],
        "between": [[at(150, 70)], [at(90, 50)], [at(150, 50), at(290, 50)]],
        "border": [[at(150, 90)], [at(10, 10), at(290, 90)], [at(40, 50)], [at(260, 60)]],
    }
    steps = [Step(name, regions=regions) for name, own in places.items() for regions in own]
    study = air_eval.decompose(None, steps=[Question("0", "i", steps, width=300, height=100)])
    add_grids(study, "A", (4, 4))
    table = air_eval.compare(study, "A", "center", by="position").set_index("stratum")
    expected = air_eval.compare(study, "A", "center").set_index("operation").loc[table.index]
    assert table["n"].tolist() == [2, 3, 4, 9]
    assert table["difference"].tolist() == pytest.approx(expected["difference"].tolist())
    with pytest.raises(AirError, match="their questions have no type"):
        air_eval.compare(study, "A", "center", by="type")


def test_a_stratum_of_under_ten_images_has_no_test_and_the_table_says_so(new_study, add_grids):
    study = new_study(48, lambda number: {"kind": "few" if number < 18 else "more"})
    add_grids(study, "A", (4, 4))
    table = air_eval.compare(study, "A", "center", by="kind")
    assert table["images"].tolist() == [9, 15, 24]
    assert table[["low", "high", "p"]].notna().sum(axis=1).tolist() == [0, 3, 3]
    assert "A stratum needs 10 images" in comparison_table(table).notes[-1]


def of_one_stratum(values):
    return within_strata(values, np.arange(len(values)), pd.Categorical([0] * len(values))).iloc[0]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_stratum_has_the_t_test_except_towards_its_longer_tail(sign):
    values = sign * np.random.default_rng(0).exponential(size=25)
    ours, plain = of_one_stratum(values), stats.ttest_1samp(values, 0)
    near, far = sign * ours[["low", "high"]].to_numpy()[::sign]
    t_near, t_far = sign * np.array(plain.confidence_interval())[::sign]
    assert [ours["p"], near] == pytest.approx([plain.pvalue, t_near])
    assert far > 1.05 * t_far
    assert [of_one_stratum(values - ours[end])["p"] for end in ("low", "high")] == pytest.approx([0.05] * 2)


@pytest.fixture
def nothing_raised(monkeypatch):
    for name in ("_SKEW_FACTOR", "_BORROWED_IMAGES"):
        monkeypatch.setattr(strata_tests, name, 0)


def test_two_strata_on_their_own_images_give_welchs_test(nothing_raised):
    rng = np.random.default_rng(0)
    a, b = rng.normal(1, 3, 11), rng.normal(size=25)
    ours = variation(np.r_[a, b], np.arange(36), pd.Categorical([0] * 11 + [1] * 25))
    welch = stats.ttest_ind(a, b, equal_var=False)
    assert [ours["f"], ours["df2"], ours["p"]] == pytest.approx([welch.statistic**2, welch.df, welch.pvalue])


def test_strata_on_the_same_images_give_hotellings_test(nothing_raised):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(12, 4)) * [1, 2, 3, 1] + 5 * rng.normal(size=(12, 1))
    ours = variation(values.ravel(), np.arange(48) // 4, pd.Categorical(np.arange(48) % 4))
    gaps = values[:, 1:] - values[:, :1]
    squared = 12 * gaps.mean(axis=0) @ np.linalg.inv(np.cov(gaps.T)) @ gaps.mean(axis=0)
    assert ours["p"] == pytest.approx(stats.f.sf(squared * 9 / (3 * 11), 3, 9))


@pytest.mark.parametrize(
    "values", [np.zeros(40), np.full(40, 0.1), np.arange(40.0) // 2, np.full(40, np.nan)]
)
def test_there_is_no_test_without_variance(values):
    assert np.isnan(variation(values, np.arange(40) // 2, pd.Categorical(np.arange(40) % 2))["p"])


@pytest.mark.parametrize("options", [{"of_images": True}, {"strata": 20}], ids=["of images", "many"])
def test_variation_keeps_its_level_on_skewed_scores(options):
    assert rejected(partial(simulated, **options), 100, 400) < 0.06


def test_variation_is_found():
    assert rejected(simulated, 100, 100, lift=2) > 0.8


def test_small_strata_keep_their_level_on_skewed_scores():
    smallest = rejected_within(partial(simulated, strata=20), 400).iloc[0]
    assert smallest["own"] < 0.07 < smallest["plain"]
