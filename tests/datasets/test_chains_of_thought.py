"""Visual CoT and MM-GCoT."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from air_eval.datasets import mm_gcot, visual_cot
from air_eval.datasets.registry import LeftOut
from air_eval.errors import AirError
from air_eval.formats.photos import Photos

BOX = [1.5, 2, 30, 15]
DETECTION = {
    "img_path": "cot/gqa/5.jpg",
    "expression": "What?",
    "bbox": BOX,
    "width": 40,
    "height": 20,
    "question_id": 7,
}
TRAINING = {"question": "What?", "answer": "cup", "image": "5.jpg", "bboxs": [BOX], "dataset": "textcap"}
TURNS = [
    "<image>\nWhat? Please provide the bounding box coordinate of the region.",
    "[0, 0, 1, 1]",
    "<image>",
    "cup",
]
CONVERSATION = {
    "dataset": "gqa",
    "question_id": 7,
    "image": ["cot/gqa/5.jpg", "cot/gqa/5.jpg###[1, 2, 30, 15]"],
    "conversations": [{"from": "human", "value": turn} for turn in TURNS],
}


def save(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, records)) if path.suffix == ".jsonl" else json.dumps(records))
    return path


def photos(folder, name, size=(40, 20)):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(folder / name)
    return Photos(folder)


def gist(question):
    (step,) = question.steps
    boxes = [list(region.box) for region in step.regions]
    return (
        question.question_id,
        question.image,
        question.question,
        question.answer,
        question.tags["type"],
        boxes,
    )


def test_the_benchmark_takes_boxes_from_one_folder_and_answers_from_the_other(tmp_path):
    boxes = save(tmp_path / "benchmark_det/gqa.jsonl", DETECTION)
    answers = save(tmp_path / "benchmark/gqa.json", CONVERSATION)
    expected = ("cot/gqa/5.jpg", "What?", "cup", "gqa")
    assert gist(*visual_cot.read(boxes)) == ("7", *expected, [BOX])
    assert gist(*visual_cot.read(tmp_path)) == ("gqa-7", *expected, [BOX])
    assert gist(*visual_cot.read(answers)) == ("7", *expected, [[1, 2, 30, 15]])
    save(boxes, DETECTION | {"expression": "Who?"})
    with pytest.raises(AirError, match="question 7 is another one"):
        list(visual_cot.read(boxes))


def test_training_records_count_from_zero_and_unusable_ones_keep_their_place(tmp_path):
    broken = [TRAINING | {"bboxs": boxes} for boxes in ([], [[9, 0, 3, 5]])]
    *left_out, question = visual_cot.read(
        save(tmp_path / "a.jsonl", *broken, TRAINING | {"bboxs": [BOX] * 2})
    )
    assert left_out == [LeftOut("no evidence box", "0"), LeftOut("an evidence box that is inside out", "1")]
    assert gist(question) == ("2", "cot/textvqa/5.jpg", "What?", "cup", "textcap", [BOX, BOX])


def test_sources_that_share_ids_and_photo_names_stay_apart(tmp_path):
    other = CONVERSATION | {"dataset": "vsr", "image": ["cot/vsr/5.jpg###[1, 2, 3, 4]"]}
    questions = visual_cot.read(save(tmp_path / "mixed.json", CONVERSATION, other))
    assert [(q.question_id, q.image_id) for q in questions] == [
        ("gqa-7", "cot/gqa/5"),
        ("vsr-7", "cot/vsr/5"),
    ]


@pytest.mark.parametrize(
    ("name", "size", "image"),
    [
        ("cot_image_data/gqa/5.jpg", (40, 20), "gqa/5.jpg"),
        ("images/5.jpg", (40, 20), "5.jpg"),
        ("flickr30k/5.jpg", (50, 50), "cot/gqa/5.jpg"),
    ],
)
def test_a_photo_is_found_in_other_folders_but_its_namesake_is_not(tmp_path, name, size, image):
    (question,) = visual_cot.read(save(tmp_path / "gqa.jsonl", DETECTION), photos(tmp_path, name, size))
    assert (question.image, question.image_id) == (image, "5")


@pytest.mark.parametrize("record", [{"question": "What?"}, DETECTION | {"bbox": [1, 2]}])
def test_another_kind_of_record_is_named(tmp_path, record):
    with pytest.raises(AirError, match=r"a\.jsonl, record 2: is not one of Visual CoT's"):
        list(visual_cot.read(save(tmp_path / "a.jsonl", DETECTION, record)))


def test_the_visual_cot_sample(data):
    questions = {q.question_id: q for q in visual_cot.read(data / "visual_cot")}
    assert (len(questions), sum(q.answer is not None for q in questions.values())) == (147, 47)
    assert questions["textvqa-0"].answer == "10 years"
    expression = questions["refcoco_val_head-223"]
    assert (expression.steps[0].words, expression.tags) == ("dish in top right corner", {"type": "refcoco"})


def chain(folder, *lines):
    record = {
        "id": 3,
        "img": "vg/VG_100K/5.jpg",
        "question": "Is it tan?",
        "cot": "\n".join(lines),
        "answer": "Yes",
    }
    path = save(folder / "GCoT_dataset_judge_test.json", record | {"img": "vg/VG_100K/6.jpg"}, record)
    return list(mm_gcot.read(path, photos(folder, "images/5.jpg")))


def test_each_line_of_a_chain_is_a_step(tmp_path):
    no_photo, question = chain(
        tmp_path,
        "Step 1: It is a beach.",
        "Step 2: The hat is at [0.25, 0.5, 0.5, 0.25] with a band at [0.0, 0.0, 1.0, 0.5]  ",
        "",
        "Step 3: The hat is tan.",
    )
    assert (no_photo, question.question_id, question.tags) == (
        LeftOut("no photo", "0"),
        "1",
        {"type": "judge"},
    )
    assert [
        (s.operation, s.words, [r.box for r in s.regions], s.after, bool(s.no_region)) for s in question.steps
    ] == [
        ("infer", "It is a beach", [], [], True),
        ("locate", "The hat with a band", [(10, 10, 30, 15), (0, 0, 40, 10)], [0], False),
        ("infer", "The hat is tan", [], [1], False),
    ]


@pytest.mark.parametrize("box", ["[10, 20, 30, 40]", "[0.1, 0.2, 0.3]"])
def test_a_box_in_another_form_is_refused(tmp_path, box):
    with pytest.raises(AirError, match=rf"record 2: .*{re.escape(box)}"):
        chain(tmp_path, f"Step 1: The hat is at {box}")


def test_the_last_box_of_each_sample_chain_is_its_stated_coordinate(data):
    path = data / "mm_gcot/questions.json"
    questions = mm_gcot.read(path, Photos(data / "mm_gcot/images"))
    for question, record in zip(questions, json.loads(path.read_bytes()), strict=True):
        size = Image.open(data / "mm_gcot/images" / record["img"]).size
        start, end = np.reshape([s for s in question.steps if s.regions][-1].regions[0].box, (2, 2)) / size
        assert [*start, *(end - start)] == pytest.approx(json.loads(record["coordinate"]))
