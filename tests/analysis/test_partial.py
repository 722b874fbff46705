import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.interpolate import CubicSpline

from air_eval.analysis.confounds import size_terms
from air_eval.analysis.partial import Adjustment
from benchmarks.coverage import half_by_image, simulate_adjusted


def sample(n_images, n_types, slope=0.1):
    rng = np.random.default_rng(n_images)
    sizes = 1 + rng.poisson(2, n_images)
    size, center, own, noise = (half_by_image(rng, sizes) for _ in range(4))
    types = rng.integers(n_types, size=len(size))
    common = size + center + rng.normal(size=n_types)[types]
    covariates = {"size": size_terms(np.exp(size)), "center": center}
    return common + own, common + slope * own + noise, np.repeat(range(n_images), sizes), covariates, types


def adjusted(x, y, images, covariates, types=None):
    return Adjustment(images, covariates=covariates, types=types).correlations(x, y).loc["all"]


def model(x, y, covariates, types):
    return sm.OLS(y, np.column_stack([x, np.vstack(list(covariates.values())).T, pd.get_dummies(types)]))


@pytest.mark.parametrize(("n_images", "n_types"), [(12, 1), (40, 5), (60, 100)])
def test_r_is_that_of_statsmodels_regression(n_images, n_types):
    x, y, images, covariates, types = sample(n_images, n_types)
    fit, row = model(x, y, covariates, types).fit(), adjusted(x, y, images, covariates, types)
    assert row["r"] == pytest.approx(fit.tvalues[0] / np.sqrt(fit.tvalues[0] ** 2 + fit.df_resid))
    assert row["n"] == pd.Series(types).duplicated(keep=False).sum()
    assert row["held_fixed"] == "size, center" + ", type" * (n_types > 1)


def test_on_many_images_p_and_the_interval_are_near_statsmodels_clustered_ones():
    x, y, images, covariates, types = sample(2000, 20, slope=0.03)
    regression, row = model(x, y, covariates, types), adjusted(x, y, images, covariates, types)
    fit = regression.fit(cov_type="cluster", cov_kwds={"groups": images}, use_t=True)
    assert row["p"] == pytest.approx(fit.pvalues[0], rel=0.05)
    assert row["p"] != pytest.approx(regression.fit().pvalues[0], rel=0.2)
    bounds = fit.conf_int()[0] * row["r"] / fit.params[0]
    assert [row["low"], row["high"]] == pytest.approx(bounds, abs=0.001)


@pytest.mark.parametrize("n_images", [8, 20, 60])
def test_the_interval_excludes_zero_where_p_is_significant(n_images):
    for slope in np.linspace(-1, 1, 21):
        row = adjusted(*sample(n_images, 3, slope))
        assert -1 <= row["low"] < row["r"] < row["high"] <= 1
        assert (row["p"] < 0.05) == (row["low"] * row["high"] > 0)


def test_constant_and_collinear_covariates_change_nothing():
    x, y, images, covariates, types = sample(30, 4)
    idle = {"flat": np.full(len(x), 0.1), "zero": 0 * x, "again": 1e6 * covariates["center"] + types}
    plain, padded = (
        adjusted(x, y, images, covariates, types),
        adjusted(x, y, images, covariates | idle, types),
    )
    assert padded["held_fixed"] == "size, center, again, type"
    assert padded.drop("held_fixed").tolist() == pytest.approx(plain.drop("held_fixed").tolist())
    nothing = adjusted(x, y, images, {"flat": idle["flat"]})
    assert (nothing["r"], nothing["held_fixed"]) == (pytest.approx(np.corrcoef(x, y)[0, 1]), "")


def test_items_that_the_model_fits_exactly_change_nothing():
    x, y, images, covariates, types = sample(30, 4)
    covariates["odd"] = np.arange(len(x)) == 0
    types[1] = 9
    rest = {name: rows[..., 2:] for name, rows in covariates.items()}
    whole, cut = (
        adjusted(x, y, images, covariates, types),
        adjusted(x[2:], y[2:], images[2:], rest, types[2:]),
    )
    numbers = ["r", "low", "high", "p"]
    assert whole[numbers].tolist() == pytest.approx(cut[numbers].tolist())


def test_there_is_no_r_where_nothing_is_left():
    x, y, images, covariates, types = sample(30, 4)
    assert np.isnan(adjusted(covariates["center"].astype(np.float32), y, images, covariates, types)["r"])
    assert np.isnan(adjusted(x, types == 2, images, covariates, types)["r"])
    alone = adjusted(x, y, images, covariates, np.arange(len(x)))
    assert alone["n"] == 0
    assert np.isnan(alone["r"])


def test_four_images_give_r_but_no_test_and_a_perfect_r_is_its_own_interval():
    x, y, images, covariates, types = sample(30, 4)
    few = adjusted(x, y, images % 4, covariates, types)
    assert np.isfinite(few["r"])
    assert few[["low", "high", "p"]].isna().all()
    perfect = adjusted(x, covariates["center"] - x, images, covariates, types)
    assert perfect[["r", "low", "high"]].tolist() == pytest.approx([-1, -1, -1], abs=1e-6)


def test_the_size_terms_span_scipys_natural_splines():
    logs = np.random.default_rng(0).normal(-4, size=200)
    knots = np.quantile(logs, [0.05, 0.275, 0.5, 0.725, 0.95])
    spline, inside = CubicSpline(knots, [3, -1, 2, 0, 5], bc_type="natural"), logs.clip(knots[0], knots[-1])
    curve = spline(inside) + spline(inside, 1) * (logs - inside)
    assert sm.OLS(curve, sm.add_constant(size_terms(np.exp(logs)).T)).fit().ssr < 1e-12


@pytest.mark.parametrize("areas", [[0.1] * 4, [np.nan] * 4, [0.1, 0.1, 0, np.nan], [0.1, 0.2, 0.2, 0.1]])
def test_the_size_terms_tell_apart_just_the_sizes_that_differ(areas):
    terms = size_terms(np.array(areas))
    assert np.isfinite(terms).all()
    assert len(np.unique(terms.T, axis=0)) == len(np.unique(np.nan_to_num(areas)))


def test_under_confounding_the_test_rejects_about_5_percent_and_the_interval_covers_about_95():
    shares = simulate_adjusted(40, studies=400, seed=0)
    assert shares["plain r rejects"] > 0.95
    for types in ("5 types", "100 types"):
        assert 0.92 <= shares[f"{types}: covers"] <= 0.98
        assert 0.02 <= shares[f"{types}: rejects"] <= 0.08
        assert 0.02 <= shares[f"{types}: rejects with 0/1"] <= 0.08
        assert shares[f"{types}: power"] > 0.15
