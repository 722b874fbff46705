"""Random worlds and maps against the dense version."""

import numpy as np
import pytest

import air_eval
from air_eval.attention.maps import Maps
from air_eval.attention.raster import render
from air_eval.attention.unions import disjoint
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, dense_scores, random_world

KINDS = {
    "positive": lambda rng, shape: rng.random(shape),
    "signed": lambda rng, shape: rng.normal(size=shape).astype(np.float32),
    "nearly uniform": lambda rng, shape: 1 + 1e-7 * rng.random(shape),
    "nearly uniform, single precision": lambda rng, shape: (1 + 2e-5 * rng.random(shape)).astype(np.float32),
    "half precision": lambda rng, shape: rng.random(shape).astype(np.float16),
    "spiked bytes": lambda rng, shape: (1 + 254 * rng.random(shape) ** 40).astype(np.uint8),
    "tiny": lambda rng, shape: (1e-30 * rng.random(shape)).astype(np.float32),
    "huge": lambda rng, shape: (1e30 * rng.random(shape)).astype(np.float32),
}


def world(seed, **options):
    rng = np.random.default_rng(seed)
    questions, scenes = random_world(rng, **options)
    return rng, questions, scenes, air_eval.decompose(None, questions, scenes, cooccurrence=scenes)


def random_boxes(rng, scene, count):
    size = np.array([scene["width"], scene["height"]])
    corners = rng.uniform(-0.1, 0.9, (count, 2)) * size
    boxes = np.hstack([corners, corners + rng.uniform(0, 0.7, (count, 2)) * size])
    boxes[0] = 0, 0, *size
    return boxes


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", KINDS)
def test_grids_of_any_shape(kind, seed):
    rng, questions, scenes, study = world(seed)
    grids = {i: KINDS[kind](rng, rng.integers(1, rng.choice([4, 20, 140]), 2)) for i in questions}
    ours = air_eval.score(study, grids, grid="stored").scores["air_e"]
    expected = dense_scores(questions, scenes, lambda i, *size: dense.stretch(grids[i], *size))
    np.testing.assert_allclose(ours, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("kind", ["positive", "signed", "spiked bytes", "huge", "a plateau"])
def test_large_grids_with_empty_rows(kind):
    rng, questions, scenes, study = world(7)
    grids = {}
    for i in questions:
        grids[i] = KINDS.get(kind, KINDS["nearly uniform, single precision"])(rng, (170, 200))
        first, stop = (1, 170) if kind == "a plateau" else np.sort(rng.choice(171, 2, replace=False))
        grids[i][:first], grids[i][stop:] = 0, 0
    ours = air_eval.score(study, grids, grid="stored").scores["air_e"]
    expected = dense_scores(questions, scenes, lambda i, *size: dense.stretch(grids[i], *size))
    np.testing.assert_allclose(ours, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", KINDS)
def test_weights_on_boxes_over_the_edge(kind, seed):
    rng, questions, scenes, study = world(100 + seed)
    boxes = {i: random_boxes(rng, scene, rng.integers(2, 12)) for i, scene in scenes.items()}
    weights = {i: KINDS[kind](rng, len(boxes[q["imageId"]])) for i, q in questions.items()}
    ours = air_eval.score(study, weights, boxes=air_eval.BoxFile(boxes, size="scene")).scores["air_e"]
    expected = dense_scores(
        questions, scenes, lambda i, *s: dense.paint(weights[i], boxes[questions[i]["imageId"]], *s)
    )
    np.testing.assert_allclose(ours, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("seed", range(10))
def test_operations_and_depths(seed):
    _, questions, scenes, study = world(200 + seed, questions=40)
    expected = [
        step[:2]
        for q in questions.values()
        for scene in [scenes[q["imageId"]]]
        for step in dense.step_scores(q, scene, np.ones((scene["height"], scene["width"])), {})
    ]
    assert list(zip(study.steps["operation"], study.steps["depth"])) == expected


@pytest.mark.parametrize("difference", [0, 1e-9, 1e-4])
def test_nearly_equal_weights_on_tiles(study, difference):
    tiles = np.array([[[0, 0, 50, 30], [50, 0, 100, 30], [0, 30, 100, 60]]])
    weights = 0.1 + difference * np.array([[1, 0, 0.3]])
    ours = air_eval.score_maps(study, ["0123"], weights, tiles)["air_e"]
    expected = dense_scores(
        {"0123": QUESTIONS["0123"]}, SCENES, lambda _, *s: dense.paint(weights[0], tiles[0], *s)
    )
    np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize(("protocol", "of_nothing"), [("corrected", np.nan), ("released", 0)])
def test_constant_and_empty_maps(protocol, of_nothing):
    study = air_eval.decompose(None, QUESTIONS, SCENES, cooccurrence=SCENES, protocol=protocol)
    scored = air_eval.score(study, {"0123": np.full((40, 40), 0.1, np.float32), "123": np.zeros((7, 7))})
    np.testing.assert_array_equal(scored.scores["air_e"], [0, 0, 0, of_nothing, of_nothing])
    assert any("all-zero" in reason for reason in scored.sources[0].left_out) == (protocol == "corrected")


def test_a_batch_follows_its_ids_and_takes_tensors(study, grids, expected):
    torch = pytest.importorskip("torch")
    ids = ["77", "0123", "77"]
    batch = torch.tensor(np.stack([grids[i] for i in ids]), dtype=torch.bfloat16, requires_grad=True)
    scores = air_eval.score_maps(study, ids, batch)
    assert scores["question_id"].tolist() == ["77", "0123", "0123", "0123", "77"]
    np.testing.assert_allclose(scores["air_e"], expected[[5, 0, 1, 2, 5]], atol=1e-9)
    assert not study.sources


def test_pictures_equal_the_dense_maps():
    rng = np.random.default_rng(0)
    grid, weights, boxes = rng.random((5, 9)), rng.random(6), random_boxes(rng, SCENES["1"], 6)
    np.testing.assert_allclose(
        render(Maps(["q"], grid[None]), 0, (100, 60), (31, 4)), dense.stretch(grid, 31, 4)
    )
    painted = Maps(["q"], weights[None], boxes[None], np.array([0]))
    np.testing.assert_allclose(render(painted, 0, (100, 60), (100, 60)), dense.paint(weights, boxes, 100, 60))


@pytest.mark.parametrize("seed", range(5))
def test_pieces_cover_a_union_once(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 9, 20)
    corners = rng.integers(0, 12, (counts.sum(), 2))
    boxes = np.hstack([corners, corners + rng.integers(1, 9, corners.shape)])
    piece_counts, pieces = disjoint(counts, boxes)
    for group, cut in zip(np.split(boxes, counts.cumsum()), np.split(pieces, piece_counts.cumsum())):
        covered = dense.paint(np.ones(len(group)), group, 20, 20) > 0
        np.testing.assert_array_equal(dense.paint(np.ones(len(cut)), cut, 20, 20), covered)
