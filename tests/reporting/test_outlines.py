from itertools import pairwise

import numpy as np
import pytest
from matplotlib.path import Path

import air_eval
from air_eval.reporting.outlines import mask_outlines


def shapes_of(mask):
    height, width = mask.shape
    record = {"question_id": "q", "image": "a", "width": width, "height": height, "regions": [{"mask": mask}]}
    return air_eval.decompose(None, steps=[record]).shapes("q")[0]


def filled(lines, shape):
    """The pixels that a ray from the left reaches after crossing an odd number of edges."""
    crossings = np.zeros((shape[0], shape[1] + 1), int)
    for line in lines:
        for (x0, y0), (_, y1) in pairwise(line):
            crossings[min(y0, y1) : max(y0, y1), x0] += 1
    return crossings.cumsum(axis=1)[:, :-1] % 2 == 1


@pytest.mark.parametrize("seed", range(8))
def test_the_lines_enclose_exactly_the_mask(seed):
    mask = np.random.default_rng(seed).random((9, 13)) < 0.5
    cell, lines = mask_outlines(shapes_of(mask), 1, 1000)
    assert cell == 1
    assert all((line[0] == line[-1]).all() for line in lines)
    np.testing.assert_array_equal(filled(lines, mask.shape), mask)


def test_noise_is_drawn_with_few_edges():
    mask = np.random.default_rng(0).random((200, 300)) < 0.5
    assert sum(len(line) - 1 for line in mask_outlines(shapes_of(mask), 1, 500)[1]) <= 500


def test_a_coarse_outline_keeps_a_hole_and_a_speck():
    y, x = np.mgrid[:400, :400]
    radius = np.hypot(x - 200, y - 200)
    mask = (radius < 150) & (radius > 70)
    mask[8, 8] = True
    cell, lines = mask_outlines(shapes_of(mask), 4, 1000)
    speck, inner, outer = sorted((line * cell for line in lines), key=len)
    assert speck.tolist() == [[8, 8], [8, 8]]
    for line, expected in ((inner, 70), (outer, 150)):
        np.testing.assert_allclose(np.hypot(*(line - 200).T), expected, atol=cell)
        assert Path(line).contains_point((200, 200))
