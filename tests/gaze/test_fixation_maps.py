import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import gaussian_filter

from air_eval.attention.fixations import NO_BIN, fixation_maps, time_bins, to_cells

FIXATION = st.tuples(st.integers(0, 19), st.integers(0, 19), st.integers(NO_BIN, 1))


def blurred(fixations, sigma):
    counts = np.zeros((20, 20))
    for x, y, _ in fixations:
        counts[y, x] += 1
    density = gaussian_filter(counts, sigma)
    return density / (density.max() or 1) * 255


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.lists(FIXATION, min_size=1, max_size=9), min_size=1, max_size=3), st.floats(0.3, 12))
def test_maps_equal_a_dense_blur_floored(questions, sigma):
    rows = np.concatenate(questions)
    offsets = np.cumsum([0, *map(len, questions)])
    ids = list("abc"[: len(questions)])
    whole, *frames = fixation_maps(ids, offsets, rows[:, :2] / 20, rows[:, 2], frames=2, size=20, sigma=sigma)
    for index, fixations in enumerate(questions):
        assert whole.values[index].max() == 255
        for maps, own in [
            (whole, fixations),
            *((m, [f for f in fixations if f[2] == m.frame]) for m in frames),
        ]:
            assert np.abs(blurred(own, sigma) - 0.5 - maps.values[index]).max() < 0.501


def test_a_fixation_is_in_the_bin_in_which_it_starts():
    starts = np.array([-0.1, 0, 0.999, 1, 2.5, 3, np.nan])
    assert time_bins(starts, (0, 1, 2, 3)).tolist() == [NO_BIN, 0, 0, 1, 2, NO_BIN, NO_BIN]


def test_positions_on_cell_edges_and_on_the_far_side():
    assert to_cells(np.arange(101) / 100, 100).tolist() == [*range(100), 99]


@pytest.mark.parametrize(
    ("name", "peaks"),
    [
        ("fixmaps_incorr_0s/07309745.png", [(98, 133), (52, 134), (129, 138)]),
        ("fixmaps_incorr_1s/13491348.png", [(158, 103), (224, 105), (136, 116)]),
        ("fixmaps_incorr_2s/07309745.png", [(89, 124), (60, 160), (113, 163)]),
    ],
)
def test_published_maps_are_redrawn_exactly_from_their_peaks(data, name, peaks):
    positions = np.array(peaks) / 256
    (maps,) = fixation_maps(
        ["q"], np.array([0, 3]), positions, np.full(3, NO_BIN), frames=0, size=256, sigma=9.0
    )
    np.testing.assert_array_equal(maps.values[0], Image.open(data / "air_d/temporal_maps" / name))
