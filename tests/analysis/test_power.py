import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.power import TTestPower

from air_eval import AirError
from air_eval.analysis.power import images_needed
from benchmarks.coverage import check_power, simulated_steps

GAPS = np.random.default_rng(0).normal(size=40)
IMAGES = np.arange(40)


@pytest.mark.parametrize("difference", [1, 0.3, -0.05])
@pytest.mark.parametrize(("power", "alpha"), [(0.8, 0.05), (0.95, 0.005)])
def test_with_one_step_an_image_it_is_statsmodels_paired_t_test(difference, power, alpha):
    row = images_needed(GAPS, IMAGES, difference=difference, power=power, alpha=alpha).loc["all"]
    spread, test = GAPS.std(ddof=1), TTestPower()
    exact = test.solve_power(abs(difference) / spread, power=power, alpha=alpha)
    assert row["needed"] == pytest.approx(np.ceil(exact), abs=1)
    assert test.power(row["detectable"] / spread, 40, alpha) == pytest.approx(power, abs=0.002)
    assert row["needed_low"] < row["needed"] < row["needed_high"]
    assert row["observed"] == pytest.approx(GAPS.mean())


def test_repeating_an_images_steps_saves_no_images():
    once = images_needed(GAPS, IMAGES, difference=0.2)
    often = images_needed(np.tile(GAPS + 7, 9), np.tile(IMAGES, 9), difference=0.2)
    pd.testing.assert_frame_equal(*(table.drop(columns=["n", "observed"]) for table in (once, often)))


def test_a_group_on_a_tenth_of_the_images_needs_ten_times_as_many():
    gaps = np.concatenate([GAPS, np.full(360, np.nan)])
    rare, common = (images_needed(own, range(len(own)), difference=0.1).loc["all"] for own in (gaps, GAPS))
    assert rare["needed"] == pytest.approx(10 * common["needed"], abs=10)
    assert rare["detectable"] == pytest.approx(common["detectable"])
    # However large the difference, five of the images must have the group.
    assert images_needed(gaps, range(400), difference=100).loc["all", "needed"] == 113


def test_groups_that_are_empty_small_or_unanimous_get_no_number():
    groups = pd.Categorical(["few"] * 4 + ["same"] * 6 + ["fine"] * 7, ["none", "few", "same", "fine"])
    table = images_needed([1, 2, 3, 4, *[0.1] * 6, *GAPS[:7]], range(17), groups, difference=1, total=True)
    assert table["needed"].notna().tolist() == [False, False, False, True, True]


def test_a_difference_beyond_any_study_is_refused():
    with pytest.raises(AirError, match="larger `difference=`"):
        images_needed(GAPS, IMAGES, difference=1e-30)


def test_the_paired_test_has_the_promised_power():
    shares = check_power(simulated_steps(2000), 30, studies=400, seed=0)
    assert 0.74 <= shares["power, first is better"] <= 0.87
    assert 0.74 <= shares["power, second is better"] <= 0.87
    assert 0.91 <= shares["pilot's interval covers"] <= 0.985
