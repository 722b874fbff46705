import base64
import gzip
import json

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from PIL import Image

import air_eval
from air_eval import AirError, BoxFile
from air_eval.errors import gathering_doubts
from air_eval.formats.features.store import ImageFeatures
from air_eval.formats.features.writer import write_features
from air_eval.sources.boxes import place, read_proposals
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
    table = {"image_id": list(BOXES), "boxes": [boxes.tolist() for boxes in BOXES.values()]}
    pd.DataFrame(table).to_parquet(tmp_path / "boxes.parquet")
    safetensors.numpy.save_file(BOXES, tmp_path / "boxes.safetensors")
    for path in tmp_path.glob("boxes*"):
        np.testing.assert_allclose(scores(study, path), EXPECTED)


def bottom_up_line(image_id):
    """Its features are no base64 at all, so decoding them would fail."""
    boxes = base64.b64encode(BOXES[image_id].astype("f4").tobytes()).decode()
    return "\t".join(map(str, [image_id, *SIZES[image_id][1::-1], *"----", 36, boxes, "?" * 36 * 16])) + "\n"


def test_boxes_of_bottom_up_features(study, tmp_path):
    (tmp_path / "parts").mkdir()
    for image_id in BOXES:
        (tmp_path / f"parts/f.tsv.{image_id}").write_text(bottom_up_line(image_id))
    (tmp_path / "f.tsv.gz").write_bytes(gzip.compress("".join(map(bottom_up_line, BOXES)).encode()))
    for name in ("parts", "f.tsv.gz"):
        np.testing.assert_allclose(scores(study, tmp_path / name), EXPECTED)
    (tmp_path / "cut.tsv").write_text(bottom_up_line("1")[:-9])
    with pytest.raises(AirError, match=r"line 1.*cut short"):
        scores(study, tmp_path / "cut.tsv")


def test_boxes_of_gqa_shards_keep_their_padding(study, tmp_path):
    index = {}
    for number, (image_id, (width, height, *_)) in enumerate(SIZES.items()):
        index[image_id] = dict(file=number, idx=1, objectsNum=36, width=int(width), height=int(height))  # noqa: C408
        with h5py.File(tmp_path / f"gqa_objects_{number}.h5", "w") as file:
            file["features"], file["bboxes"] = np.zeros((2, 100, 3)), np.zeros((2, 100, 4))
            file["bboxes"][1, :36] = BOXES[image_id]
    unmasked = {i: np.pad(weights, (0, 64), constant_values=1) for i, weights in WEIGHTS.items()}
    for path in (
        write_json(tmp_path / "gqa_objects_info.json", index),
        tmp_path / "gqa_objects_0.h5",
        tmp_path,
    ):
        for weights in (WEIGHTS, unmasked):
            np.testing.assert_allclose(scores(study, path, weights), EXPECTED)


def test_boxes_of_a_feature_store(study, tmp_path):
    images = (ImageFeatures(i, np.ones((36, 2)), boxes / SIZES[i]) for i, boxes in BOXES.items())
    np.testing.assert_allclose(
        scores(study, write_features(tmp_path / "f.safetensors", images).path), EXPECTED
    )


def test_integer_image_ids_are_used_only_where_they_cannot_be_mistaken(study):
    numbered = {int(i): boxes for i, boxes in BOXES.items()}
    np.testing.assert_allclose(scores(study, numbered), EXPECTED)
    questions = QUESTIONS | {"77": QUESTIONS["77"] | {"imageId": "01"}}
    with pytest.raises(AirError, match="leading zeros were lost"):
        scores(air_eval.decompose(None, questions, SCENES | {"01": SCENES["1"]}), numbered)


@pytest.mark.parametrize("index", [np.s_[None], np.s_[:, None], np.s_[None, :, None]])
def test_axes_of_one_around_the_weights(study, index):
    np.testing.assert_allclose(scores(study, BOXES, {i: w[index] for i, w in WEIGHTS.items()}), EXPECTED)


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
        (xywh, 'format="xywh"'),
        (lambda b, _: b * 2, "another scale"),
        (lambda b, _: b / 2, "another scale"),
        (lambda b, size: b / size * 1000, "another scale"),
        (lambda b, size: b / size if size[0] == 100 else b, "another scale"),
        (lambda b, _: b * 0, "no pixel"),
        (lambda b, _: b * np.nan, "NaN"),
        (lambda b, _: b.astype(str), "text or null"),
        (lambda b, _: b[:30], "36 weights.*30 boxes"),
        (lambda b, _: np.vstack([b, b]), "36 weights.*72 boxes"),
        (lambda b, _: b[:, :3], r"not \(P, 4\)"),
    ],
)
def test_wrong_boxes_name_the_cause(study, change, cause):
    with pytest.raises(AirError, match=cause):
        scores(study, changed(change))


@pytest.mark.parametrize("size", [(224, 224), "scene"])
def test_fractions_with_a_box_size_are_refused(study, size):
    with pytest.raises(AirError, match="are in 0–1"):
        scores(study, BoxFile(changed(lambda b, size: b / size), size=size))


@pytest.mark.parametrize(
    ("change", "options", "is_noticed"),
    [
        pytest.param(lambda b, _: b, {}, False, id="pixels"),
        pytest.param(lambda b, size: b / size, {}, False, id="0-1"),
        pytest.param(lambda b, size: b / size * 448, {"size": (448, 448)}, False, id="448"),
        pytest.param(lambda b, _: b * 0.9, {}, True, id="a little small"),
        pytest.param(lambda b, _: b * 1.05, {}, True, id="a little large"),
        pytest.param(lambda b, _: b[:, [1, 0, 3, 2]], {}, True, id="y first"),
        pytest.param(lambda b, size: b / size.max(), {}, True, id="padded to a square"),
        pytest.param(lambda b, size: b / size * 2 - 1, {}, True, id="from -1 to 1"),
        pytest.param(lambda b, size: b / size, {"format": "xywh"}, True, id="xyxy called xywh"),
        pytest.param(xywh, {"format": "cxcywh"}, True, id="xywh called cxcywh"),
        pytest.param(lambda b, size: b / size * 448, {"size": (224, 224)}, True, id="448 called 224"),
        pytest.param(lambda b, size: b / size * 224, {"size": (448, 448)}, True, id="224 called 448"),
    ],
)
def test_real_boxes_on_a_wrong_scale_never_pass_in_silence(real, data, caplog, change, options, is_noticed):
    catalog = real["corrected"].catalog
    sizes = dict(zip(catalog.image_names, np.tile(catalog.image_sizes, 2)))
    boxes = json.loads((data / "gqa/boxes36.json").read_text())
    file = BoxFile({i: change(np.array(b), sizes[i]) for i, b in boxes.items()}, **options)
    try:
        read_proposals(file, catalog, catalog.images, None)
        message = caplog.text
    except AirError as error:
        message = str(error)
    assert ("another scale" in message) == is_noticed


@pytest.mark.parametrize("centred", [False, True])
def test_boxes_in_a_padded_square_stop_the_command(centred):
    rng = np.random.default_rng(0)
    sizes = np.column_stack([np.full(8, 500), rng.integers(280, 400, 8)])
    corners = np.sort(rng.random((8, 36, 2, 2)), axis=2)
    corners[:, 0] = [[0, 0], [1, 1]]
    pixels = corners * sizes[:, None, None]
    padded = (pixels + centred * (500 - sizes[:, None, None]) / 2) / 500
    arguments = np.full(8, 36), sizes, list("abcdefgh")
    with pytest.raises(AirError, match="padded to a square"):
        place(padded.reshape(-1, 4), *arguments)
    with gathering_doubts() as doubts:
        place(corners.reshape(-1, 4), *arguments)
        assert not doubts
        place(0.9 * pixels.reshape(-1, 4), *arguments)
    assert doubts[0].startswith("The boxes of 8 of 8 images")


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
