import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from air_eval.analysis import bootstrap
from air_eval.analysis.statistics import (
    correlations,
    holm,
    mean_intervals,
    paired_differences,
)
from benchmarks.coverage import simulate


@pytest.fixture
def sample():
    rng = np.random.default_rng(1)
    images = rng.integers(60, size=300)
    x = rng.normal(size=60)[images] + rng.normal(size=300)
    return x, 0.5 * x + rng.normal(size=300), images


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(-20, 20), st.integers(0, 3)), min_size=3, max_size=40))
def test_correlations_equal_scipys_with_ties(points):
    x, y = np.array(points, float).T
    row = correlations(x, y, np.arange(len(x))).loc["all"]
    if np.ptp(x) == 0 or np.ptp(y) == 0:
        assert row[["r", "p_independent", "rho"]].isna().all()
    else:
        assert (row["r"], row["p_independent"]) == pytest.approx(tuple(stats.pearsonr(x, y)), abs=1e-7)
        assert row["rho"] == pytest.approx(stats.spearmanr(x, y).statistic, abs=1e-7)


def test_on_even_images_p_is_students_test_of_their_mean_products(sample):
    x, y = sample[0], sample[1] - 0.4 * sample[0]
    row = correlations(x, y, np.arange(300) // 5).loc["all"]
    for column, (a, b) in {"p": (x, y), "rho_p": (stats.rankdata(x), stats.rankdata(y))}.items():
        products = (stats.zscore(a) * stats.zscore(b)).reshape(60, 5).mean(axis=1)
        assert row[column] == pytest.approx(stats.ttest_1samp(products, 0).pvalue)


def test_repeating_an_images_questions_lowers_only_the_independent_p(sample):
    once, often = correlations(*sample), correlations(*(np.tile(values, 9) for values in sample))
    assert often["p"].item() == pytest.approx(once["p"].item())
    assert often["p_independent"].item() < once["p_independent"].item() / 1e6


def test_a_perfect_correlation_on_four_images_has_no_p():
    row = correlations(np.arange(40), np.arange(40), np.arange(40) % 4).loc["all"]
    assert row["r"] == pytest.approx(1)
    assert row[["p", "p_holm", "rho_p"]].isna().all()


def test_tiny_p_values_keep_their_digits(sample):
    x, y, _ = sample
    p = correlations(x, y, np.arange(len(x))).loc["all", "p_independent"]
    assert p == pytest.approx(stats.pearsonr(x, y).pvalue, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("x", "y"),
    [([], []), ([1, 2], [3, 5]), ([0.1 + 0.2, 0.3, 0.3, 0.3], [1, 2, 3, 4]), ([1, 2, 3], [0, 0, 0])],
    ids=["empty", "two points", "rounding noise", "constant"],
)
def test_an_undefined_correlation_has_no_value(x, y):
    row = correlations(x, y, np.arange(len(x))).loc["all"]
    assert row["n"] == len(x)
    assert row.drop(["n", "images"]).isna().all()


def test_holm_on_a_worked_example():
    adjusted = holm([0.01, 0.04, np.nan, 0.03, 0.005, 0.6])
    np.testing.assert_allclose(adjusted, [0.04, 0.09, np.nan, 0.09, 0.025, 0.6])
    assert holm([0.7, 0.9]).tolist() == [1, 1]


def test_the_matrix_product_equals_resampling_the_items_one_by_one(sample, monkeypatch):
    monkeypatch.setattr(bootstrap, "_BLOCK_CELLS", 7 * bootstrap.RESAMPLES)
    x, y, images = sample
    members = [np.flatnonzero(images == image) for image in np.unique(images)]
    rng, means, rs = np.random.default_rng(3), [], []
    for _ in range(1000):
        items = np.concatenate([members[i] for i in rng.integers(len(members), size=len(members))])
        means.append(x[items].mean())
        rs.append(np.corrcoef(x[items], y[items])[0, 1])
    n = len(x) ** 2 / sum(len(items) ** 2 for items in members)
    tail = stats.norm.cdf(np.sqrt(n / (n - 1)) * stats.t.ppf(0.025, n - 1))
    for table, estimates in (
        (mean_intervals(x, images, seed=3), means),
        (correlations(x, y, images, seed=3), rs),
    ):
        expected = np.quantile(estimates, [tail, 1 - tail], method="weibull")
        np.testing.assert_allclose(table.loc["all", ["low", "high"]].astype(float), expected)


def test_intervals_depend_on_the_seed_but_not_on_order_or_offset(sample):
    x, y, images = sample
    table = correlations(x, y, images)
    pd.testing.assert_frame_equal(table, correlations(x[::-1] + 1e6, y[::-1], images[::-1]))
    assert table["low"].item() != correlations(x, y, images, seed=1)["low"].item()


def test_repeating_an_images_questions_does_not_narrow_the_interval(sample):
    x, _, images = sample
    once, often = mean_intervals(x, images), mean_intervals(np.tile(x, 9), np.tile(images, 9))
    pd.testing.assert_frame_equal(once.drop(columns="n"), often.drop(columns="n"))


def test_groups_that_are_empty_small_or_unanimous_get_no_interval():
    groups = pd.Categorical(["few"] * 4 + ["same"] * 6 + ["fine"] * 7, ["none", "few", "same", "fine"])
    values = [1, 2, 3, 4, *[1] * 6, 0, 1, 0, 1, 1, 0, np.nan]
    table = mean_intervals(values, [f"image {i}" for i in range(17)], groups, total=True)
    assert table["n"].to_dict() == {"none": 0, "few": 4, "same": 6, "fine": 6, "all": 16}
    np.testing.assert_allclose(table["mean"], [np.nan, 2.5, 1, 0.5, 19 / 16])
    assert table["low"].notna().tolist() == [False, False, False, True, True]


def test_with_one_item_an_image_the_paired_test_is_students(sample):
    x, y, _ = sample
    row = paired_differences(x[:25], y[:25], np.arange(25)).loc["all"]
    assert row["p"] == pytest.approx(stats.ttest_rel(x[:25], y[:25]).pvalue)
    assert row["low"] < row["difference"] == pytest.approx((x - y)[:25].mean())


def test_a_source_does_not_differ_from_itself(sample):
    x, _, images = sample
    row = paired_differences(x, x, images).loc["all"]
    assert row[["difference", "p"]].tolist() == [0, 1]


def test_six_hits_against_six_misses_are_no_certainty():
    row = paired_differences(np.ones(6), np.zeros(6), np.arange(6)).loc["all"]
    assert row["difference"] == 1
    assert row[["low", "high", "p"]].isna().all()


@pytest.mark.parametrize(("wrong", "has_interval"), [(1, False), (2, False), (6, True)])
def test_r_that_rests_on_a_wrong_answer_or_two_gets_no_interval(sample, wrong, has_interval):
    row = correlations(sample[0], np.arange(300) >= wrong, np.arange(300)).loc["all"]
    assert np.isfinite(row["r"])
    assert np.isfinite(row["low"]) == has_interval


@pytest.mark.parametrize(("n_images", "seed"), [(20, 1), (100, 0)])
def test_intervals_cover_about_95_percent_and_the_test_rejects_about_5(n_images, seed):
    shares = simulate(n_images, studies=800, seed=seed)
    for statistic in ("mean", "skewed mean", "accuracy", "r", "r with 0/1"):
        assert 0.91 <= shares[statistic] <= 0.985, statistic
    for test in ("paired test", "r", "r with 0/1", "rho"):
        assert 0.03 <= shares[f"{test} rejects"] <= 0.075, test
    assert shares["p_independent rejects"] > 0.09
    assert shares["mean, images ignored"] < 0.88
