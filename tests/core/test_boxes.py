import numpy as np
import pytest
from PIL import Image

import air_eval
from air_eval import AirError, BoxFile
from tests.core import dense
from tests.core.samples import QUESTIONS, SCENES, dense_scores, random_world, write_json

SIZES = {i: np.array([scene["width"], scene["height"]] * 2) for i, scene in SCENES.items()}


def detections(rng, size, count=36):
    corners = rng.integers(0, size[:2] * 0.7, (count, 2))
    return np.hstack([corners, np.minimum(corners + rng.integers(2, size[:2] * 0.8, (count, 2)), size[:2])])


BOXES = {i: detections(np.random.default_rng(0), size) for i, size in SIZES.items()}
WEIGHTS = {i: np.random.default_rng(len(i)).random(36) for i in QUESTIONS}
EXPECTED = dense_scores(
    QUESTIONS, SCENES, lambda i, *size: dense.paint(WEIGHTS[i], BOXES[QUESTIONS[i]["imageId"]], *size)
)


def changed(change):
    return {i: change(boxes, SIZES[i]) for i, boxes in BOXES.items()}


def xywh(boxes, _):
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def scores(study, boxes, weights=WEIGHTS):
    return air_eval.score(study, weights, boxes=boxes, replace=True).scores["air_e"]


@pytest.mark.parametrize(
    "boxes",
    [
        BOXES,
        changed(lambda b, size: (b / size).astype(np.float32)),
        changed(lambda b, _: np.pad(b, [(0, 64), (0, 0)])),
        BoxFile(changed(xywh), "xywh"),
        BoxFile(changed(lambda b, size: xywh(b, size) / size), "xywh"),
        BoxFile(changed(lambda b, _: np.hstack([(b[:, :2] + b[:, 2:]) / 2, b[:, 2:] - b[:, :2]])), "cxcywh"),
        BoxFile(changed(lambda b, size: b / size * 224), size=(224, 224)),
    ],
    ids=["pixels", "0-1", "padded", "xywh", "xywh in 0-1", "cxcywh", "a model's frame"],
)
def test_ways_to_write_boxes(study, boxes):
    np.testing.assert_allclose(scores(study, boxes), EXPECTED)


def test_containers_of_boxes(study, tmp_path):
    (tmp_path / "boxes").mkdir()
    for image_id, boxes in BOXES.items():
        np.save(tmp_path / "boxes" / image_id, boxes)
    np.savez(tmp_path / "boxes.npz", **BOXES)
    write_json(tmp_path / "boxes.json", changed(lambda b, _: b.tolist()))
    for name in ("boxes", "boxes.npz", "boxes.json"):
        np.testing.assert_allclose(scores(study, tmp_path / name), EXPECTED)


def test_padding_is_harmless_on_either_side(study):
    def padded(value):
        return {i: np.pad(weights, (0, 64), constant_values=value) for i, weights in WEIGHTS.items()}

    np.testing.assert_allclose(scores(study, BOXES, padded(0)), EXPECTED)
    np.testing.assert_allclose(
        scores(study, changed(lambda b, _: np.pad(b, [(0, 64), (0, 0)])), padded(9)), EXPECTED
    )


def test_steps_that_vary_in_number(study):
    steps = {i: np.stack([weights] * len(i)) for i, weights in WEIGHTS.items()}
    np.testing.assert_allclose(scores(study, BOXES, steps), EXPECTED)
    assert study.frame_scores("attention").groupby("question")["frame"].nunique().tolist() == [4, 3, 2]


def test_boxes_measured_on_a_photo_of_another_size(tmp_path):
    for image_id, size in SIZES.items():
        Image.new("RGB", (size[0] * 3, size[1] * 2)).save(tmp_path / f"{image_id}.jpg")
    study = air_eval.decompose(None, QUESTIONS, SCENES, images=tmp_path)
    np.testing.assert_allclose(
        scores(study, BoxFile(changed(lambda b, _: b * [3, 2, 3, 2]), size="photo")), EXPECTED
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (xywh, "--box-format xywh"),
        (lambda b, _: b * 2, "another scale"),
        (lambda b, _: b / 2, "another scale"),
        (lambda b, size: b / size * 1000, "another scale"),
        (lambda b, size: b / size if size[0] == 100 else b, "another scale"),
        (lambda b, _: b * 0, "no pixel"),
        (lambda b, _: b * np.nan, "NaN"),
        (lambda b, _: b[:30], "36 weights.*30 boxes"),
        (lambda b, _: np.vstack([b, b]), "36 weights.*72 boxes"),
        (lambda b, _: b[:, :3], r"not \(P, 4\)"),
    ],
)
def test_wrong_boxes_name_the_cause(study, change, cause):
    with pytest.raises(AirError, match=cause):
        scores(study, changed(change))


def test_boxes_in_a_frame_of_about_the_scenes_size_are_noticed():
    rng = np.random.default_rng(0)
    questions, scenes = random_world(rng, images=12, questions=40)
    for scene in scenes.values():
        scene["width"], scene["height"] = rng.integers(400, 560, 2).tolist()
    boxes = {i: detections(rng, np.array([448] * 4)) for i in scenes}
    with pytest.raises(AirError, match="another scale"):
        scores(air_eval.decompose(None, questions, scenes), boxes, dict.fromkeys(questions, np.ones(36)))


def test_an_image_without_boxes_is_counted(study):
    (source,) = air_eval.score(study, WEIGHTS, boxes={"1": BOXES["1"]}).sources
    assert (source.scored, source.left_out["questions whose image has no boxes"]) == (2, 1)
    with pytest.raises(AirError, match="keyed by image id"):
        scores(study, {"0123": BOXES["1"]})


def test_gqa_rows_of_boxes_and_weights(study, tmp_path):
    records = [
        {"questionId": i, "attention": np.column_stack([BOXES[image] / SIZES[image], WEIGHTS[i]]).tolist()}
        for i, asked in QUESTIONS.items()
        for image in [asked["imageId"]]
    ]
    np.testing.assert_allclose(
        air_eval.score(study, write_json(tmp_path / "a.json", records)).scores["air_e"], EXPECTED
    )
