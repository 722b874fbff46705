import json

import pytest

from air_eval.datasets.coco import read
from air_eval.datasets.registry import LeftOut
from air_eval.errors import AirError
from air_eval.steps.question import Region, Rle

TRIANGLE = [1, 1, 9, 1, 1, 9]


def instances(folder, *annotations):
    content = {
        "images": [{"id": i, "file_name": f"{i:012}.jpg", "width": 20.0, "height": 10} for i in (9, 25)],
        "categories": [{"id": 1, "name": "person"}, {"id": 18, "name": "dog"}],
        "annotations": [
            {"id": at, "image_id": 9, "category_id": 1, "bbox": [1, 2, 3, 4]} | annotation
            for at, annotation in enumerate(annotations)
        ],
    }
    (folder / "instances.json").write_text(json.dumps(content))
    return list(read(folder / "instances.json"))


def test_each_category_is_a_step_with_its_masks_and_crowds(tmp_path):
    crowd = {"segmentation": {"size": [10, 20], "counts": [5, 10, 185]}, "iscrowd": 1}
    dog = {"category_id": 18, "segmentation": [[3, 3, 4, 4], TRIANGLE]}
    question, empty = instances(tmp_path, {"segmentation": [TRIANGLE]}, dog, crowd)
    assert (question.question_id, question.image, empty) == (
        9,
        "000000000009.jpg",
        LeftOut("no annotations", 25),
    )
    assert [(step.words, step.regions) for step in question.steps] == [
        ("dog", [Region(polygon=[TRIANGLE])]),
        ("person", [Region(polygon=[TRIANGLE]), Region(rle=Rle((10, 20), [5, 10, 185]))]),
    ]


def test_boxes_and_strays_are_counted(tmp_path, caplog):
    question, _ = instances(tmp_path, {}, {"segmentation": []}, {"segmentation": None}, {"image_id": 3})
    assert question.steps[0].regions == [Region((1, 2, 4, 6))] * 3
    assert "3 annotations have no mask" in caplog.text and "1 annotations are left out" in caplog.text


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ({"category_id": 0}, "annotation 0 is of category 0"),
        ({"segmentation": "mask.png"}, "annotation 0: `segmentation` is neither"),
        ({"bbox": []}, "annotation 0: has neither"),
    ],
)
def test_a_broken_annotation_is_named(tmp_path, annotation, message):
    with pytest.raises(AirError, match=message):
        instances(tmp_path, annotation)
