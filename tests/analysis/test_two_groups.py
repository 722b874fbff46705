import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from air_eval.analysis.shuffling import partners_elsewhere
from air_eval.analysis.two_groups import auroc, mean_difference
from benchmarks.two_groups import simulate, simulated


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans(), st.integers(0, 2)), max_size=40))
def test_auroc_is_mann_whitneys_u_with_ties_and_strata(items):
    values, is_first, strata = np.array(items, int).reshape(-1, 3).T
    for given_strata in (None, strata):
        wins = pairs = 0
        for own in [strata >= 0] if given_strata is None else [strata == s for s in range(3)]:
            first, second = values[own & (is_first == 1)], values[own & (is_first == 0)]
            if len(first) and len(second):
                wins += stats.mannwhitneyu(first, second, method="asymptotic").statistic
                pairs += len(first) * len(second)
        found = auroc(values, is_first, np.arange(len(values)), given_strata)
        assert found.auroc == pytest.approx(wins / pairs if pairs else np.nan, nan_ok=True)
        assert (found.n_first, found.n_second) == (is_first.sum(), len(values) - is_first.sum())


@pytest.mark.parametrize("stratified", [False, True])
def test_aurocs_interval_is_that_of_ranking_each_resample_again(stratified):
    rng = np.random.default_rng(0)
    values, is_first, images = simulated(rng, 200, 0.7)
    strata = rng.integers(3 if stratified else 1, size=len(values))
    paired = (strata[is_first, None] == strata[~is_first]).astype(float)
    wins = paired * (values[is_first, None] > values[~is_first])
    weights = rng.multinomial(200, np.full(200, 1 / 200), 4000)[:, images]
    won, total = (((weights[:, is_first] @ m) * weights[:, ~is_first]).sum(axis=1) for m in (wins, paired))
    found = auroc(values, is_first, images, strata)
    assert (found.low, found.high) == pytest.approx(np.quantile(won / total, [0.025, 0.975]), abs=0.012)


def test_strata_take_away_what_the_stratum_alone_tells():
    rng = np.random.default_rng(1)
    strata = rng.integers(2, size=2000)
    values, is_first = strata + rng.random(2000), rng.random(2000) < 0.2 + 0.6 * strata
    assert auroc(values, is_first, np.arange(2000)).low > 0.75
    within = auroc(values, is_first, np.arange(2000), strata)
    assert within.low < 0.5 < within.high


@pytest.mark.parametrize(("n_images", "most"), [(20, 1), (150, 0.985)])
def test_intervals_cover_the_truth_and_on_few_images_err_wide(n_images, most):
    shares = simulate(n_images, 400)
    assert 0.015 <= shares.pop("p rejects") <= 0.085
    assert all(0.915 <= share <= most for share in shares.values()), shares


def test_with_an_item_an_image_p_is_welchs():
    rng = np.random.default_rng(2)
    first, second = rng.normal(0.8, 1, 9), rng.normal(0, 3, 23)
    found = mean_difference([*first, np.nan, *second], np.arange(33) < 10, np.arange(33))
    assert found.p == pytest.approx(stats.ttest_ind(first, second, equal_var=False).pvalue)
    assert found[:6] == pytest.approx((9, 23, 32, first.mean(), second.mean(), first.mean() - second.mean()))


@pytest.mark.parametrize("statistic", [auroc, mean_difference])
def test_repeating_an_images_items_narrows_nothing(statistic):
    sample = simulated(np.random.default_rng(3), 40, 0.5)
    assert statistic(*(np.tile(part, 7) for part in sample))[2:] == pytest.approx(statistic(*sample)[2:])


@pytest.mark.parametrize("statistic", [auroc, mean_difference])
def test_there_is_no_interval_on_too_little(statistic):
    values, images = np.random.default_rng(4).normal(size=60), np.arange(60) // 3
    assert np.isfinite(statistic(values, images >= 5, images).low)
    assert np.isnan(statistic(values, images >= 4, images).low)
    assert np.isnan(statistic(values, images >= 0, images).low)
    assert np.isnan(statistic(np.full(60, 0.1), images >= 10, images).low)
    assert np.isnan(statistic(images >= 10, images >= 10, images).low)
    assert statistic([], [], [])[:3] == (0, 0, 0)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(0, 5), max_size=20))
def test_partners_are_on_other_images_wherever_that_can_be(images):
    images = np.array(images, int)
    partners = partners_elsewhere(images, np.random.default_rng(0))
    assert sorted(partners) == list(range(len(images)))
    if 2 * np.bincount(images).max(initial=0) <= len(images):
        assert (images[partners] != images).all()
