"""Gaze and boxes on a study of steps, whose ids are words and whose photos are in subfolders."""

import numpy as np
import pytest
from PIL import Image

import air_eval
from air_eval import BoxFile, SourceInfo, TableLayout
from tests.core import dense
from tests.core.samples import write_json

SIZE = (80, 60)
BOXES = {"kitchen": np.array([[0, 0, 40, 30], [40, 30, 80, 60]]), "a/001": np.array([[8, 4, 60, 40]])}
WEIGHTS = {"cups": np.array([0.8, 0.2]), "a/pet": np.array([1.0])}


@pytest.fixture
def study(tmp_path):
    """The photos are twice the size of the scenes, and the kitchen's is stored on its side."""
    (tmp_path / "photos/a").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (120, 160)).save(tmp_path / "photos/kitchen.jpg", exif=exif)
    Image.new("RGB", (160, 120)).save(tmp_path / "photos/a/001.jpg")
    shared = {"width": 80, "height": 60, "question": "?", "regions": [{"box": [0, 0, 40, 30]}]}
    steps = [
        {"question_id": "cups", "image": "kitchen.jpg", "answer": "2", **shared},
        {"question_id": "a/pet", "image": "a/001.jpg", "answer": ["dog", "puppy"], **shared},
    ]
    return air_eval.decompose(None, steps=steps, images=tmp_path / "photos")


def save_each(folder, arrays):
    (folder / "a").mkdir(parents=True)
    for key, array in arrays.items():
        np.save(folder / key, array)
    return folder


@pytest.mark.parametrize(("scale", "size"), [(1, None), (2, "photo")])
def test_weights_and_boxes_in_subfolders(study, tmp_path, scale, size):
    boxes = save_each(tmp_path / "boxes", {key: boxes * scale for key, boxes in BOXES.items()})
    scored = air_eval.score(study, save_each(tmp_path / "m", WEIGHTS), boxes=BoxFile(boxes, size=size))
    painted = [dense.paint(weights, own, *SIZE) for weights, own in zip(WEIGHTS.values(), BOXES.values())]
    expected = [(picture[:30, :40].mean() - picture.mean()) / picture.std() for picture in painted]
    np.testing.assert_allclose(scored.scores["air_e"], expected, rtol=1e-6)


SAID = [
    ("cups", "A", "Two"),
    ("cups", "B", "three"),
    ("a/pet", "A", "a puppy"),
    ("a/pet", "B", "The dog."),
    ("a/pet", "C", "cat"),
]


@pytest.mark.parametrize("as_table", [True, False])
def test_people_are_graded_by_the_studys_rule(study, as_table):
    trials = [{"question_id": key, "subject": who, "subject_answer": said} for key, who, said in SAID]
    if as_table:
        air_eval.score_gaze(study, [t | {"x": 20, "y": 15} for t in trials], layout=TableLayout("pixels"))
    else:
        stated = {"cups": "2", "a/pet": "dog"}
        air_eval.score_gaze(
            study, [t | {"X": [20], "Y": [15], "answer": stated[t["question_id"]]} for t in trials]
        )
    assert study.answers("H-Tot")["performance"].tolist() == pytest.approx([1 / 2, 2 / 3])
    assert study.extra("H-Inc", "fixations")["subject"].to_pylist() == ["B", "C"]


def test_a_source_says_whether_its_people_were_right_and_its_name_does_not(study, tmp_path):
    records = [air_eval.Attended("cups", np.eye(4))]
    air_eval.write_bundle(tmp_path / "wrong.npz", records, SourceInfo("human", all_were_right=False))
    air_eval.score(study, tmp_path / "wrong.npz")
    air_eval.score(study, {"cups": np.eye(4)}, name="right", info=SourceInfo("human", all_were_right=True))
    air_eval.score(study, {"cups": np.eye(4)}, name="Lab-Inc", info=SourceInfo("human"))
    assert [source.all_were_right for source in study.sources.values()] == [False, True, None]


def test_info_given_for_scanpaths_keeps_who_was_right(study, tmp_path):
    trials = [
        {"question_id": q, "subject": who, "subject_answer": said, "X": [20], "Y": [15]}
        for q, who, said in SAID
    ]
    path = write_json(tmp_path / "gaze.json", trials)
    air_eval.score(study, path, info=SourceInfo("human", simulated=True))
    assert [source.all_were_right for source in study.sources.values()] == [None, True, False]
