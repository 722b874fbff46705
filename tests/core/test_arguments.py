"""Arguments that a notebook's user may well give: the right result, or a message."""

import numpy as np
import pandas as pd
import pytest

import air_eval
from air_eval import AirError
from air_eval.analysis.metrics import METRICS
from tests.core.samples import air


@pytest.mark.parametrize(
    ("reshape", "grid"), [((3, 1, 7, 7), None), ((3, 49), None), ((3, 1, 49), "7x7"), ((3, 1, 49), (7, 7))]
)
def test_a_batch_is_shaped_as_a_file_is(study, grids, expected, reshape, grid):
    batch = np.array(list(grids.values())).reshape(reshape)
    scores = air_eval.score_maps(study, list(grids), batch, grid=grid)
    np.testing.assert_allclose(scores["air_e"], expected, atol=1e-9)


def test_a_batch_of_heads_is_not_taken_for_grids(study):
    with pytest.raises(AirError, match="flat map for each step"):
        air_eval.score_maps(study, ["77"], np.ones((1, 12, 196)))


@pytest.mark.parametrize("attention", [np.ones((3, 7, 7)), [{"questionId": "77"}], pd.DataFrame({"a": [1]})])
def test_attention_without_ids(study, attention):
    with pytest.raises(AirError, match="dictionary from question id"):
        air_eval.score(study, attention)


def test_how_boxes_are_written_is_checked():
    assert air_eval.BoxFile({}, size="448x336").size == (448, 336)
    for wrong in ({"format": "XYXY"}, {"size": "input"}, {"size": 448}, {"size": (0, 4)}):
        with pytest.raises(AirError):
            air_eval.BoxFile({}, **wrong)


def test_a_metric_that_does_not_fit(study, grids, request):
    with pytest.raises(AirError, match="cannot name a metric"):
        air_eval.register_metric("question", "Question")
    air_eval.register_metric("short", "Short")(lambda field, plan: np.zeros(1))
    request.addfinalizer(lambda: METRICS.pop("short"))
    with pytest.raises(AirError, match="Short gave values of shape"):
        air_eval.score(study, grids, metrics=["short"])


@pytest.mark.parametrize(
    ("name", "label"), [("air_e", "Mine"), ("AIR_E", "Mine"), ("mass", "Mine"), ("mine", "Air-E")]
)
def test_a_built_in_metric_keeps_its_name_and_label(name, label):
    with pytest.raises(AirError, match="built-in"):
        air_eval.register_metric(name, label)


def test_built_in_metrics_cannot_be_changed_by_hand(study, grids, expected):
    for change in (
        lambda: METRICS.update(air_e=METRICS["mass"]),
        lambda: METRICS.pop("air_e"),
        METRICS.clear,
    ):
        with pytest.raises(AirError, match="built-in"):
            change()
    np.testing.assert_allclose(air_eval.score(study, grids).scores["air_e"], expected)


def test_ones_own_metric_can_be_registered_again(study, grids, request):
    request.addfinalizer(lambda: METRICS.pop("mine"))
    air_eval.register_metric("mine", "Mine")(lambda field, plan: np.zeros(len(plan.operations)))
    air_eval.register_metric("mine", "Mine")(lambda field, plan: np.ones(len(plan.operations)))
    assert (air_eval.score(study, grids, metrics=["mine"]).scores["mine"] == 1).all()


def test_a_bundled_dataset_format_keeps_its_name():
    from air_eval.models.registry import register_training_format

    with pytest.raises(AirError, match="built-in"):
        register_training_format("GQA", lambda files: None)


def test_maps_chosen_by_their_regions_are_marked(study, grids, tmp_path):
    records = map(air_eval.Attended, grids, grids.values())
    air_eval.write_bundle(tmp_path / "heads.npz", records, air_eval.SourceInfo(supervised=True))
    assert "heads (supervised)" in air("score", study.folder, tmp_path / "heads.npz").stdout
    described = air_eval.score(study, tmp_path / "heads.npz", name="own", info=air_eval.SourceInfo(group="g"))
    assert described.sources[0].info.supervised


def test_logits_are_pointed_out(study, grids, caplog):
    air_eval.score(study, {i: grid - 200 for i, grid in grids.items()})
    assert "3 maps have negative values" in caplog.text


def test_a_column_of_right_answers_is_no_flag(study, grids):
    table = pd.DataFrame(
        {"question_id": ["123", "77"], "prediction": ["yes", "no"], "correct": ["yes", "no"]}
    )
    with pytest.raises(AirError, match="holds the right answers"):
        air_eval.score(study, grids, answers=table)


def test_sentences_are_pointed_out(study, grids, caplog):
    air_eval.score(study, grids, answers={"0123": "It is a cat.", "123": "Yes, it is", "77": "no</s>"})
    assert "contain the right one" in caplog.text


def test_gaze_whose_y_points_up(study):
    down = pd.DataFrame({"subject": 1, "question_id": "77", "x": [0.2, 0.7], "y": [0.1, 0.6]})
    up = down.assign(x=down["x"] - 0.5, y=0.5 - down["y"])
    scores = [
        air_eval.score_gaze(study, table, layout=air_eval.TableLayout(place), bins=None, replace=True).scores
        for table, place in ((down, "fractions"), (up, "box:-0.5,0.5,1,-1"))
    ]
    pd.testing.assert_frame_equal(*scores)
