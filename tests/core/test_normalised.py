"""`normalised`, against the best map that least squares finds among image-sized arrays."""

import numpy as np
import pytest

import air_eval
from air_eval import Question, Region
from tests.core import dense
from tests.core.test_fits import laid
from tests.steps import test_masks as masks

pytestmark = masks.pytestmark


def best_values(pictures, inside):
    """The mixture of the pictures that scores highest on a region."""
    columns = np.array([(one - one.mean()).ravel() for one in pictures]).T
    return np.linalg.lstsq(columns, (inside - inside.mean()).ravel(), rcond=1e-7)[0]


def by_hand(pictures, values, first, second):
    def share(inside):
        own, best = (np.tensordot(mix, pictures, 1) for mix in (values, best_values(pictures, inside)))
        ceiling = dense.standardise(best)[inside].mean() if np.ptp(best) > 1e-9 else 0
        return dense.standardise(own)[inside].mean() / ceiling if ceiling > 1e-7 else 0

    best = [max(map(share, own)) for own in (first, second)]
    return [*best, np.mean(best), max(best)]


def cell_pictures(shape, fit, size):
    cells = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.array(
        [dense.stretch(one, *size) if fit == "stretch" else laid(one, fit, *size) for one in cells]
    )


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
@pytest.mark.parametrize(
    ("seed", "shape"), [*enumerate([(3, 4), (1, 5), (2, 2), (1, 1), (9, 9), (2, 45), (14, 5)])]
)
def test_grids(fit, seed, shape):
    rng, study, pixels = masks.world(seed, 6)
    grids = rng.normal(size=(len(pixels), *shape))
    expected = [
        by_hand(cell_pictures(shape, fit, own[0][0].shape[::-1]), grid.ravel(), *own)
        for grid, own in zip(grids, pixels.values())
    ]
    ours = air_eval.score_maps(study, list(pixels), grids, grid="stored", fit=fit, metrics=["normalised"])
    np.testing.assert_allclose(ours["normalised"], np.ravel(expected), atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_proposals_that_repeat_tile_or_are_padding(seed):
    rng, study, pixels = masks.world(seed)
    ids, boxes, expected = [*pixels, *pixels], {}, []
    weights = rng.random((len(ids), 9))
    for i, own in zip(ids, weights):
        size = width, height = np.array(pixels[i][0][0].shape[::-1])
        corners = rng.integers(0, size - 1, (4, 2))
        some = np.hstack([corners, rng.integers(corners + 1, size)])
        odd = [some[0], [0, 0, width, height], [0, 0, 2, height], [2, 0, width, height], [0] * 4]
        pictures = np.array(
            [dense.paint([1], [box], *size) for box in boxes.setdefault(i, np.vstack([some, odd]))]
        )
        expected += by_hand(pictures, own, *pixels[i])
    ours = air_eval.score_maps(study, ids, weights, [boxes[i] for i in ids], metrics=["normalised"])
    np.testing.assert_allclose(ours["normalised"], expected, atol=1e-6)


@pytest.mark.parametrize("box", [(300, 200, 310, 206), (0, 0, 640, 479), (100, 50, 400, 300)])
def test_the_best_map_scores_one_whatever_the_size(box):
    study = air_eval.decompose(
        None, steps=[Question("q", "i", regions=[Region(box=box)], width=640, height=480)]
    )
    best = best_values(cell_pictures((4, 5), "stretch", (640, 480)), dense.paint([1], [box], 640, 480))
    scores = air_eval.score_maps(
        study, ["q", "q"], np.array([best, -best]).reshape(2, 4, 5), metrics=["normalised"]
    )
    np.testing.assert_allclose(scores["normalised"], [1, -1], atol=1e-8)


@pytest.mark.parametrize("side", [97, 100, 101, 103, 300])
def test_grids_about_as_fine_as_the_pixels(side):
    box = 10, 0, 57, 1
    study = air_eval.decompose(
        None, steps=[Question("q", "i", regions=[Region(box=box)], width=100, height=1)]
    )
    best = best_values(cell_pictures((1, side), "stretch", (100, 1)), dense.paint([1], [box], 100, 1))
    scores = air_eval.score_maps(study, ["q"], best[None, None], grid="stored", metrics=["normalised"])
    assert scores["normalised"][0] == pytest.approx(1, abs=1e-7)
    worse = best + np.linspace(0, 1, side)
    scores = air_eval.score_maps(
        study, ["q"] * 2, np.array([[best], [worse]]), grid="stored", metrics=["normalised"]
    )
    assert scores["normalised"][1] == pytest.approx(scores["air_e"][1] / scores["air_e"][0], abs=1e-7)


@pytest.mark.parametrize("baseline", ["center", "oracle"])
def test_baselines_that_are_free_in_every_pixel(baseline):
    boxes = [Region(box=(2, 3, 12, 20)), Region(box=(8, 10, 30, 15))]
    questions = [Question(n, "i", regions=boxes[: n + 1], width=40, height=30) for n in range(2)]
    scores = air_eval.score_baseline(
        air_eval.decompose(None, steps=questions), baseline, metrics=["normalised"]
    )
    inside = [dense.paint([1], [region.box], 40, 30) > 0 for region in boxes]
    x, y = (np.exp(-8 * ((np.arange(side) + 0.5) / side - 0.5) ** 2) for side in (40, 30))
    for count, ours in enumerate(scores.scores["normalised"], 1):
        picture = np.outer(y, x) if baseline == "center" else np.any(inside[:count], axis=0)
        assert ours == pytest.approx(
            max(np.corrcoef(picture.ravel(), own.ravel())[0, 1] for own in inside[:count])
        )
