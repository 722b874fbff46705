"""`Study.map`, against the arrays given and against dense pictures."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import air_eval
from air_eval import AirError
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES

rng = np.random.default_rng(0)
GRIDS = {i: rng.random((5, 5)).astype(np.float32) for i in QUESTIONS}
BOXES = {
    "1": np.array([[0, 0, 50, 30], [20, 10, 90, 60], [60, 0, 99, 20.0]]),
    "2": np.array([[4, 8, 40, 70.0]] * 2),
}
WEIGHTS = {"0123": np.array([0.2, 0.5, 0.3]), "123": np.array([1.0, 0.0]), "77": np.array([0.6, 0.4, 0.0])}


def assert_pixels_give_the_score(study, source, question_id="0123", **which):
    scores = study.scores(source).set_index(["question_id", "step"])
    standard = dense.standardise(study.map(source, question_id, **which).pixels())
    best = max(standard[y0:y1, x0:x1].mean() for x0, y0, x1, y1 in study.regions(question_id)[0])
    assert best == pytest.approx(scores.loc[(question_id, 0), "air_e"], abs=1e-4)


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
def test_a_grid_is_as_it_was_given(study, fit):
    air_eval.score(study, GRIDS, name="m", fit=fit)
    for question_id, grid in GRIDS.items():
        np.testing.assert_array_equal(found := study.map("m", question_id), grid)
        assert (found.fit, found.boxes) == (fit, None)
    assert_pixels_give_the_score(study, "m")
    assert_pixels_give_the_score(study, "m", "123")


def test_weights_come_with_their_boxes_and_no_filling(study):
    air_eval.score(study, WEIGHTS, name="m", boxes=BOXES)
    for question_id, weights in WEIGHTS.items():
        found = study.map("m", question_id)
        np.testing.assert_allclose(found, weights)
        np.testing.assert_array_equal(found.boxes, BOXES[QUESTIONS[question_id]["imageId"]])
    assert_pixels_give_the_score(study, "m")


def test_baselines(study):
    unscored = study.map("center", "0123")
    with pytest.raises(AirError, match="no step maps"):
        study.map("center", "0123", step=0)
    for name in ("center", "oracle"):
        air_eval.score_baseline(study, name)
    np.testing.assert_array_equal(unscored, study.map("center", "0123").pixels())
    assert_pixels_give_the_score(study, "center")
    np.testing.assert_allclose(study.map("oracle", "0123", step=0), study.shapes("0123")[0].paint((100, 60)))
    with pytest.raises(AirError, match="Give a `step`"):
        study.map("oracle", "0123")


def test_frames_and_steps(study):
    stack = rng.random((3, 5, 5))
    stack[2] = 0
    info = air_eval.SourceInfo(frame_labels=("early", "late"))
    air_eval.score(study, {"0123": stack[:2]}, name="timed", frames="time", info=info)
    air_eval.score(study, {"0123": stack}, name="stepped", frames="steps")
    for found in (
        study.map("timed", "0123", frame=1),
        study.map("timed", "0123", frame="late"),
        study.map("stepped", "0123", step=1),
    ):
        np.testing.assert_allclose(found, stack[1], rtol=1e-6)
    assert_pixels_give_the_score(study, "timed")
    assert_pixels_give_the_score(study, "stepped")
    for source, which, message in [
        ("timed", {"frame": -1}, "from 0 to 1, or one of .*early"),
        ("timed", {"step": 0}, "has no step maps"),
        ("stepped", {"step": 2}, "no map for step 2"),
        ("stepped", {"step": 3}, "from 0 to 2"),
        ("stepped", {"step": 0, "frame": 0}, "not both"),
    ]:
        with pytest.raises(AirError, match=message):
            study.map(source, "0123", **which)


@pytest.mark.parametrize(
    ("source", "question_id", "message"),
    [
        ("m", "0123", "not kept.*\n.*keep_maps"),
        ("m", "77", "no attention"),
        ("m", "7", "no question"),
        ("n", "77", "no source"),
    ],
)
def test_a_map_that_is_not_there_says_why(study, source, question_id, message):
    air_eval.score(study, {"0123": GRIDS["0123"]}, name="m", keep_maps=0)
    with pytest.raises(AirError, match=message):
        study.map(source, question_id)


def test_what_is_made_of_a_map_claims_nothing(study):
    air_eval.score(study, GRIDS, name="m")
    found = study.map("m", "77")
    assert {type(made) for made in (found * 2, found[1:], np.exp(found), found.sum(0))} == {np.ndarray}
    assert (found.max(), type(found.max())) == (GRIDS["77"].max(), np.float64)
    for made in (found.T, found.copy(), pickle.loads(pickle.dumps(found))):
        assert made._repr_html_() is None
        with pytest.raises(AirError, match="made from a map"):
            made.plot()
    with pytest.raises(ValueError, match="read-only"):
        found[0] = 1


def test_it_is_drawn_over_its_photo(tmp_path):
    Image.new("RGB", (200, 120), (0, 255, 0)).save(tmp_path / "1.png")
    study = air_eval.decompose(None, QUESTIONS, SCENES, cooccurrence=SCENES, images=tmp_path)
    air_eval.score(study, {"77": np.array([[0, 1], [0, 0.0]])}, name="m")
    (drawn,) = study.map("m", "77").plot(Figure().subplots(), regions=False).images
    picture = np.asarray(drawn.get_array(), int)
    assert list(drawn.get_extent()) == [0, 100, 60, 0]
    assert picture[0, -1, 0] > 100 > 10 > picture[-1, 0, 0]
    assert picture[-1, 0, 1] > 100
