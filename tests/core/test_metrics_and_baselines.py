import numpy as np
import pytest

import air_eval
from air_eval.workflow.default_baselines import default_baselines
from air_eval.workflow.loading import load_index
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, dense_scores
from tests.core.test_closed_form import random_boxes, world

METRICS = ["mass", "pointing", "grounding"]


def each_step(study):
    """(question id, image size, regions, their mask) of every step."""
    for asked in study.questions.itertuples():
        size = asked.width, asked.height
        for regions in study.regions(asked.question_id):
            yield asked.question_id, size, regions, dense.paint(np.ones(len(regions)), regions, *size) > 0


def share_inside(cell, region):
    width, height = (max(0, min(cell[a + 2], region[a + 2]) - max(cell[a], region[a])) for a in (0, 1))
    return width * height / ((cell[2] - cell[0]) * (cell[3] - cell[1]))


def grounding(weights, cells, regions):
    return sum(w * share_inside(c, r) for r in regions for w, c in zip(weights, cells)) / sum(weights)


@pytest.mark.parametrize("seed", range(4))
def test_metrics_on_grids(seed):
    rng, questions, _, study = world(seed)
    grids = {i: rng.random((3, 4)) for i in questions}
    expected = []
    for question_id, (width, height), regions, mask in each_step(study):
        grid, picture = grids[question_id], dense.stretch(grids[question_id], width, height)
        cells = [
            np.array([c, r, c + 1, r + 1]) * (width / 4, height / 3, width / 4, height / 3)
            for r, c in np.ndindex(3, 4)
        ]
        row, column = np.unravel_index(grid.argmax(), grid.shape)
        hit = mask[int((row + 0.5) * height / 3), int((column + 0.5) * width / 4)]
        values = [picture[mask].sum() / picture.sum(), hit, grounding(grid.ravel(), cells, regions)]
        expected.append(values if len(regions) else [np.nan] * 3)
    np.testing.assert_allclose(
        air_eval.score(study, grids, metrics=METRICS).scores[METRICS], expected, atol=1e-9
    )


@pytest.mark.parametrize("seed", range(4))
def test_metrics_on_boxes(seed):
    rng, questions, scenes, study = world(seed)
    boxes = {i: random_boxes(rng, scene, 6) for i, scene in scenes.items()}
    weights = {i: rng.random(6) for i in questions}
    scores = air_eval.score(
        study, weights, boxes=air_eval.BoxFile(boxes, size="scene"), metrics=METRICS
    ).scores
    for ours, (question_id, size, regions, mask) in zip(scores.itertuples(), each_step(study), strict=True):
        if not len(regions):
            continue
        cells = np.clip(boxes[questions[question_id]["imageId"]], 0, size * 2).astype(int)
        picture = dense.paint(weights[question_id], cells, *size)
        real = (cells[:, 2:] > cells[:, :2]).all(axis=1)
        assert ours.mass == pytest.approx(picture[mask].sum() / picture.sum())
        assert ours.grounding == pytest.approx(grounding(weights[question_id][real], cells[real], regions))
        assert ours.pointing in (mask[picture == picture.max()] if np.ptp(picture) else [0])


def test_a_plateau_points_at_its_middle_and_a_flat_map_at_nothing(study):
    around_the_black_cat = [[[0, 0, 40, 30]]]
    assert air_eval.score_maps(study, ["0123"], [[1]], around_the_black_cat, metrics=METRICS)[
        "pointing"
    ].tolist() == [1, 0, 0]
    assert not air_eval.score_maps(study, ["77"], np.ones((1, 2, 2)), metrics=METRICS)["pointing"].any()


def test_mass_is_undefined_for_signed_maps_and_says_so(study, grids):
    scored = air_eval.score(study, grids | {"77": grids["77"] - 50}, metrics=METRICS)
    assert scored.scores[METRICS].iloc[-1].isna().tolist() == [True, False, True]
    assert scored.sources[0].left_out["signed maps, for which Attention mass is undefined"] == 1


def gaussian(_, width, height):
    y, x = np.mgrid[:height, :width] + 0.5
    return np.exp(-0.5 * (((x - width / 2) / (width / 4)) ** 2 + ((y - height / 2) / (height / 4)) ** 2))


@pytest.mark.parametrize("seed", range(4))
def test_center_uniform_and_oracle(seed):
    _, questions, scenes, study = world(seed)
    center = air_eval.score_baseline(study, "center").scores["air_e"]
    np.testing.assert_allclose(center, dense_scores(questions, scenes, gaussian), atol=1e-6)
    shares = np.array([mask.mean() or np.nan for *_, mask in each_step(study)])
    uniform = air_eval.score_baseline(study, "uniform", metrics=["mass"]).scores
    np.testing.assert_allclose(uniform[["air_e", "mass"]], np.column_stack([shares * 0, shares]))
    oracle = air_eval.score_baseline(study, "oracle", metrics=["mass"]).scores
    np.testing.assert_allclose(oracle["air_e"], np.sqrt((1 - shares) / shares), atol=1e-9)
    np.testing.assert_allclose(oracle["mass"], shares / shares)


def defaults(study):
    return default_baselines(study, load_index(study))


def test_center_on_the_real_photos(real, data):
    study, photos = real["corrected"], [path.stem for path in (data / "gqa/images").iterdir()]
    chosen = study.questions.query("image_id in @photos and question != ''")
    means = study.steps.assign(center=defaults(study)[0].scores["air_e"]).groupby("question")["center"].mean()
    means = means[chosen.index]
    assert (len(photos), means.count(), round(means.mean(), 2)) == (136, 119, 0.83)


def test_proposals_come_from_a_source_or_a_file(study):
    rng = np.random.default_rng(0)
    boxes = {i: random_boxes(rng, scene, 5) for i, scene in SCENES.items()}
    expected = dense_scores(
        QUESTIONS, SCENES, lambda i, *s: dense.paint(np.ones(5), boxes[QUESTIONS[i]["imageId"]], *s)
    )
    assert [found.baseline for found in defaults(study)] == ["center"]
    air_eval.score(study, {i: rng.random(5) for i in ["0123", "77"]}, boxes=boxes, name="a")
    air_eval.score(study, {i: rng.random(5) for i in QUESTIONS}, boxes=boxes, name="b")
    np.testing.assert_allclose(defaults(study)[1].scores["air_e"], expected)
    np.testing.assert_allclose(
        air_eval.score_baseline(study, "proposals", boxes=boxes).scores["air_e"], expected
    )
    np.testing.assert_allclose(
        air_eval.score_baseline(study, "proposals", source="b", name="b2").scores["air_e"], expected
    )

    others = {i: random_boxes(rng, scene, 5) for i, scene in SCENES.items()}
    air_eval.score(study, {i: rng.random(5) for i in QUESTIONS}, boxes=others, name="c")
    assert [found.made_from for found in defaults(study)] == [(), ("a", "b"), ("c",)]


def test_shuffled_gives_each_question_the_map_of_another_image():
    rng, questions, scenes, study = world(0, images=6, questions=30)
    grids = {i: rng.random((3, 3)) for i in questions}
    air_eval.score(study, grids)
    scores = air_eval.score_baseline(study, "shuffled").scores["air_e"]
    moved = {i: grid for maps in study.maps("shuffled") for i, grid in zip(maps.question_ids, maps.values)}
    donors = {i: next(j for j in grids if np.array_equal(grids[j], grid)) for i, grid in moved.items()}
    assert sorted(donors.values()) == sorted(questions)
    assert all(questions[i]["imageId"] != questions[j]["imageId"] for i, j in donors.items())
    np.testing.assert_allclose(
        scores, dense_scores(questions, scenes, lambda i, *s: dense.stretch(moved[i], *s)), atol=1e-9
    )
    assert air_eval.score_baseline(study, "shuffled").scores["air_e"].equals(scores)
    assert not air_eval.score_baseline(study, "shuffled", seed=1).scores["air_e"].equals(scores)
