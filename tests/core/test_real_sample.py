import json

import numpy as np
import pytest
from PIL import Image

import air_eval
from air_eval.datasets.gqa.files import read_questions
from air_eval.datasets.gqa.programs import OPERATIONS, Programs
from tests.core import dense
from tests.core.samples import dense_scores

SOURCES = {
    "spatial": "spatial",
    "object": "object",
    "H-Tot": "fixmaps",
    "H-Cor": "fixmaps_corr",
    "H-Inc": "fixmaps_incorr",
}


@pytest.fixture(scope="module")
def scored(real, data):
    for study in real.values():
        air_eval.score(study, data / "air_d")
        air_eval.score(study, data / "parity/spatial.npz")
        air_eval.score(study, data / "parity/object.npz", boxes=data / "gqa/boxes36.json")
    return real


@pytest.mark.parametrize("source", SOURCES)
def test_released_gives_the_authors_numbers(scored, data, tmp_path, source):
    air_eval.export(scored["released"], source, tmp_path / "out.json", format="att-score")
    ours = json.loads((tmp_path / "out.json").read_text())
    theirs = json.loads((data / f"parity/{SOURCES[source]}.att_score.json").read_text())
    assert ours.keys() == theirs.keys()
    for question_id, steps in theirs.items():
        assert [step[:2] for step in ours[question_id]] == [step[:2] for step in steps]
        assert [float(s[2]) for s in ours[question_id]] == pytest.approx(
            [float(s[2]) for s in steps], abs=0.0011
        )


@pytest.mark.parametrize(
    ("protocol", "means"), [("corrected", [3.434, 3.171, 1.704]), ("released", [3.416, 3.154, 1.647])]
)
def test_human_means(scored, protocol, means):
    ours = [scored[protocol].scores(name)["air_e"].mean() for name in ("H-Tot", "H-Cor", "H-Inc")]
    assert ours == pytest.approx(means, abs=0.0005)


def test_the_protocols_differ_on_414_steps(scored):
    corrected, released = (study.scores("spatial") for study in scored.values())
    same = np.isclose(corrected["air_e"], released["air_e"], atol=1e-9)
    same &= corrected["operation"] == released["operation"]
    assert (len(same), (~same).sum()) == (5091, 414)


@pytest.mark.parametrize("source", ["spatial", "object", "H-Tot"])
def test_corrected_equals_the_dense_version(scored, gqa, data, source):
    questions, scenes, training = gqa
    boxes = json.loads((data / "gqa/boxes36.json").read_text())
    arrays = {} if source == "H-Tot" else np.load(data / f"parity/{source}.npz")

    def picture(question_id, *size):
        if source == "object":
            return dense.paint(arrays[question_id], boxes[questions[question_id]["imageId"]], *size)
        if source == "spatial":
            return dense.stretch(arrays[question_id], *size)
        return dense.stretch(Image.open(data / f"air_d/aggregated_maps/fixmaps/{question_id}.png"), *size)

    ours = scored["corrected"].scores(source)
    asked = {i: questions[i] for i in ours["question_id"]}
    np.testing.assert_allclose(
        ours["air_e"], dense_scores(asked, scenes, picture, training), atol=1e-5, rtol=0
    )


def test_time_bins_are_frames(scored, gqa, data):
    questions, scenes, training = gqa
    study = scored["corrected"]
    frames = study.frame_scores("H-Cor").query("frame == 2").sort_values("row")
    asked = {i: questions[i] for i in study.steps["question_id"].take(frames["row"])}
    folder = data / "air_d/temporal_maps/fixmaps_corr_2s"
    pictures = {i: np.array(Image.open(folder / f"{i}.png")) for i in asked}
    expected = dense_scores(asked, scenes, lambda i, *size: dense.stretch(pictures[i], *size), training)
    has_attention = (
        study.steps["question_id"].take(frames["row"]).map(lambda i: pictures[i].any()).to_numpy(bool)
    )
    np.testing.assert_allclose(frames["air_e"], np.where(has_attention, expected, np.nan), atol=1e-5)


def test_every_testdev_program_parses(data):
    chunks = read_questions(data / "gqa/testdev_questions.json.gz")
    steps = Programs.of({key: question for chunk in chunks for key, question in chunk.items()})
    assert len(steps.step_counts) == 12_579
    operations = np.array(OPERATIONS)[steps.operations]
    assert set(operations) == set(OPERATIONS)
    assert all(np.array(steps.names)[np.isin(operations, ("select", "relate"))])
    assert all(np.array(steps.attributes)[np.isin(operations, ("filter", "query", "verify", "relate"))])


def test_testdev_cannot_be_scored_and_says_why(data, tmp_path):
    with pytest.raises(air_eval.AirError, match="train and val only"):
        air_eval.decompose(
            tmp_path / "s", data / "gqa/testdev_questions.json.gz", data / "gqa/scene_graphs.json"
        )
    assert not (tmp_path / "s").exists()


def test_proposals_from_bottom_up_features_equal_those_from_json(real, data):
    def scores(boxes):
        scored = air_eval.score_baseline(
            real["corrected"], "proposals", boxes=data / "gqa" / boxes, name=boxes
        )
        return scored.scores.set_index(["question_id", "step"])["air_e"].dropna()

    from_features = scores("bottom_up.tsv.gz")
    assert len(from_features) > 20
    np.testing.assert_allclose(from_features, scores("boxes36.json")[from_features.index], atol=0.02)
