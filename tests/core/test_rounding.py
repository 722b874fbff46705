"""A map that varies only by its type's rounding scores as a constant one does; a faint pattern is scored."""

import numpy as np
import pandas as pd
import pytest
import torch

import air_eval
from air_eval.attention.raster import render
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, dense_scores, write_json

METRICS = ["air_e", "mass", "pointing", "grounding"]
TYPES = [torch.bfloat16, torch.float16, torch.float32, torch.float64]
TILES = np.array([[x, y, x + 25, y + 20] for y in (0, 20, 40) for x in (0, 25, 50, 75)])
ONE = {"0123": QUESTIONS["0123"]}


def jittered(rng, shape, dtype, level):
    """A constant, with some cells one step of the type higher."""
    constant = torch.full(shape, level, dtype=dtype)
    higher = torch.nextafter(constant, torch.tensor(np.inf, dtype=dtype))
    return torch.where(torch.tensor(rng.random(shape) < 0.5), higher, constant)


def frames_of_a_constant(rng, count, shape, dtype):
    return torch.tensor(np.moveaxis(rng.dirichlet(np.ones(count), shape), -1, 0)).to(dtype)


def scores(study, attention, **options):
    given = attention if hasattr(attention, "suffix") else {"0123": attention}
    return air_eval.score(study, given, name="m", metrics=METRICS, replace=True, **options).scores[METRICS]


def on(boxes):
    return {"boxes": air_eval.BoxFile({"1": boxes}, size="scene")}


def assert_flat(study, attention, **options):
    found = scores(study, attention, **options)
    assert not found[["air_e", "pointing"]].any(axis=None)
    np.testing.assert_allclose(found["mass"], scores_of_a_constant(study)["mass"], rtol=1e-9)
    picture = render(next(study.maps("m")), 0, (100, 60), (50, 30))
    assert np.ptp(picture) <= 1e-13 * picture.max()
    return found


def scores_of_a_constant(study):
    return air_eval.score_maps(study, ["0123"], np.ones((1, 2, 2)), metrics=METRICS)[METRICS]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("seed", range(4))
def test_one_step_of_the_type_is_no_pattern(study, dtype, seed):
    rng = np.random.default_rng(seed)
    level = [1 / 49, 1 / 336**2, 0.999, 3000.1][seed]
    grid = jittered(rng, [(7, 7), (40, 48)][seed % 2], dtype, level)
    pd.testing.assert_frame_equal(assert_flat(study, grid), scores_of_a_constant(study))
    assert_flat(study, jittered(rng, (12,), dtype, level), **on(TILES))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("count", [2, 3, 12, 32])
def test_the_mean_of_frames_that_sum_to_a_constant(study, dtype, count):
    rng = np.random.default_rng(count)
    frames = frames_of_a_constant(rng, count, (40, 40), dtype)
    assert_flat(study, frames)
    assert study.frame_scores("m")["air_e"].all()
    assert_flat(study, frames.mean(0))
    assert_flat(study, frames_of_a_constant(rng, count, 12, dtype), **on(TILES))


@pytest.mark.parametrize("count", [96, 144, 256, 1024])
def test_frames_of_every_layer_and_head_summed_one_by_one(study, count):
    frames = np.random.default_rng(count).random((count, 24, 24), np.float32)
    frames /= frames.sum(0)
    assert_flat(study, frames)
    if count <= 256:
        assert_flat(study, frames.mean(0))


@pytest.mark.parametrize("dtype", TYPES[:3])
def test_unequal_weights_that_paint_a_flat_map(study, dtype):
    rng = np.random.default_rng(0)
    boxes = np.vstack([TILES, [[0, 0, 30, 60], [30, 0, 100, 60], [0, 0, 100, 60], [0, 0, 0, 0]]])
    parts = [frames_of_a_constant(rng, 3, n, torch.float64) * size for n, size in ((12, 1), (2, 0.3), (2, 2))]
    frames = torch.cat(parts, 1).to(dtype)
    assert_flat(study, frames, **on(boxes))
    weights = torch.cat([jittered(rng, (12,), dtype, 0.1), torch.tensor([0.3, 0.3, 0.7, 9], dtype=dtype)])
    assert_flat(study, weights, **on(boxes))


def test_signed_frames_that_cancel(study):
    first, second = np.random.default_rng(0).normal(size=(2, 7, 7))
    assert_flat(study, np.float32([first, second, 0.01 - first - second]))


@pytest.mark.parametrize("dtype", TYPES[:3])
def test_widening_hides_no_rounding(study, tmp_path, dtype):
    rng = np.random.default_rng(0)
    grid, frames = jittered(rng, (7, 7), dtype, 1 / 49), frames_of_a_constant(rng, 3, (7, 7), dtype).double()
    torch.save({"0123": grid}, tmp_path / "m.pt")
    write_json(tmp_path / "m.json", [{"questionId": "0123", "attention": grid.tolist()}])
    air_eval.write_bundle(
        tmp_path / "m.npz", [air_eval.Attended("0123", frames.mean(0).numpy(), frames.numpy())]
    )
    for attention in (tmp_path / "m.pt", tmp_path / "m.json", tmp_path / "m.npz", grid.double(), frames):
        assert_flat(study, attention)


@pytest.mark.parametrize(
    ("dtype", "depth"),
    [(torch.bfloat16, 0.05), (torch.float16, 0.005), (torch.float32, 1e-5), (torch.float64, 1e-9)],
)
def test_a_faint_pattern_is_scored(study, tmp_path, dtype, depth):
    pattern = torch.tensor(1 + depth * np.random.default_rng(0).random((3, 4))).to(dtype)
    values = pattern.double().numpy()
    stretched = dense_scores(ONE, SCENES, lambda _, *size: dense.stretch(values - 1, *size))
    air_eval.write_bundle(tmp_path / "m.npz", [air_eval.Attended("0123", values)])
    for attention in (pattern, torch.stack([pattern] * 2), tmp_path / "m.npz"):
        np.testing.assert_allclose(scores(study, attention)["air_e"], stretched, atol=1e-5)
    painted = dense_scores(ONE, SCENES, lambda _, *size: dense.paint(values.ravel() - 1, TILES, *size))
    np.testing.assert_allclose(scores(study, pattern.ravel(), **on(TILES))["air_e"], painted, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_grey_levels_are_exact(study, dtype):
    mask = np.random.default_rng(0).integers(0, 2, (7, 7))
    expected = dense_scores(ONE, SCENES, lambda _, *size: dense.stretch(mask, *size))
    np.testing.assert_allclose(scores(study, (254 + mask).astype(dtype))["air_e"], expected)


def test_a_faint_box_on_a_whole_image_is_a_pattern(study):
    boxes = np.array([[0, 0, 100, 60], [5, 5, 35, 25]])
    expected = dense_scores(ONE, SCENES, lambda _, *size: dense.paint([0, 1], boxes, *size))
    weights = torch.tensor([1, 1e-3], dtype=torch.bfloat16)
    np.testing.assert_allclose(scores(study, weights, **on(boxes))["air_e"], expected, atol=1e-6)


@pytest.mark.parametrize("side", [7, 256])
@pytest.mark.parametrize("dtype", TYPES[:3])
def test_similarity_of_a_flat_map(study, side, dtype):
    air_eval.score_gaze(study, [{"question_id": "0123", "subject": "AL", "X": [20, 70], "Y": [15, 40]}])
    scores(study, jittered(np.random.default_rng(0), (side, side), dtype, 0.02))
    found = air_eval.similarity(study, "m").questions
    assert found[["CC", "NSS", "AUC"]].to_numpy().tolist() == [[0, 0, 0.5]]
