"""CLEVR and VQA, from files in their official layouts."""

import json
import zipfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from air_eval.errors import AirError
from air_eval.formats.features.store import ImageFeatures
from air_eval.formats.features.writer import write_features
from air_eval.grading.vqa import consensus_accuracy, normalise_answer
from air_eval.models.data.loading import load_dataset
from air_eval.models.data.vocabulary import Vocabulary
from air_eval.models.predict import predict
from air_eval.models.train import train

PEOPLE = {10: ["yes"] * 8 + ["no"] * 2, 11: ["2"] * 6 + ["3"] * 3 + ["many"], 20: ["red"] * 10}
KINDS = {10: "yes/no", 11: "number", 20: "other"}
COCO = ["COCO_val2014_000000000001", "COCO_val2014_000000000002"]
QUICK = {"preset": "small", "settings": {"epochs": 30, "batch_size": 8}, "quiet": True}


def save(path, content):
    path.write_text(json.dumps(content))
    return path


def store(folder, names):
    rng = np.random.default_rng(0)
    images = [ImageFeatures(name, rng.normal(size=(2, 3, 8))) for name in names]
    return write_features(folder / "grid.safetensors", images).path


def vqa_questions(folder, subtype="val2014", **extra):
    questions = [{"question_id": i, "image_id": i // 10, "question": f"Is it {i}?", **extra} for i in PEOPLE]
    content = {"info": {}, "data_type": "mscoco", "data_subtype": subtype, "questions": questions}
    return save(folder / f"{subtype}{len(extra)}.json", content)


def vqa_annotations(folder, ids=PEOPLE):
    annotations = [
        {
            "question_id": i,
            "image_id": i // 10,
            "question_type": "is it",
            "answer_type": KINDS[i],
            "multiple_choice_answer": PEOPLE[i][0],
            "answers": [
                {"answer": a, "answer_confidence": "yes", "answer_id": n} for n, a in enumerate(PEOPLE[i])
            ],
        }
        for i in ids
    ]
    return save(folder / "annotations.json", {"annotations": annotations})


def genome(folder):
    answers = ["Two.", "On the table.", "A zebra."]
    qas = [{"qa_id": i, "image_id": 1, "question": "What?", "answer": a} for i, a in enumerate(answers, 10)]
    return save(folder / "question_answers.json", [{"id": 1, "qas": qas}, {"id": 2, "qas": []}])


@pytest.mark.parametrize(
    ("written", "normal"),
    [
        ("The Two dogs.", "2 dogs"),
        ("1,000", "1000"),
        ("2.5", "2.5"),
        ("black/white", "black white"),
        ("red, white,blue", "red whiteblue"),
        ("dont know", "don't know"),
        ("none", "0"),
        ("10:30", "10:30"),
    ],
)
def test_answers_are_normalised_as_by_the_official_script(written, normal):
    assert normalise_answer(written) == normal


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.sampled_from("xyz"), min_size=2, max_size=10))
def test_consensus_is_the_mean_over_leaving_each_person_out(people):
    others = [people[:left] + people[left + 1 :] for left in range(len(people))]
    assert consensus_accuracy("x", people) == pytest.approx(
        np.mean([min(1, o.count("x") / 3) for o in others])
    )


def test_a_unanimous_answer_is_not_normalised():
    assert consensus_accuracy("two", ["2"] * 10) == 0
    assert consensus_accuracy("two", ["2"] * 9 + ["3"]) == 1


@pytest.mark.parametrize("names", [COCO, ["000000000001", "000000000002"], ["1", "2"]])
def test_vqa_is_scored_by_consensus(tmp_path, names):
    archive = tmp_path / "annotations.zip"
    with zipfile.ZipFile(archive, "w") as opened:
        opened.write(vqa_annotations(tmp_path), "annotations.json")
    vqa = load_dataset(vqa_questions(tmp_path), store(tmp_path, names), dataset="vqa", annotations=archive)
    assert (vqa.image_ids, vqa.types) == ([names[0], names[0], names[1]], list(KINDS.values()))
    assert vqa.credit(["no", "three", "red"]) == pytest.approx([0.6, 0.9, 1])


def test_sampled_answers_follow_the_people_within_the_vocabulary(tmp_path):
    files = vqa_questions(tmp_path), store(tmp_path, COCO)
    vqa = load_dataset(*files, dataset="vqa", annotations=vqa_annotations(tmp_path))
    drawn = vqa.answer_targets(np.array([2] + [1] * 3000), Vocabulary(["2", "3"]), np.random.default_rng(0))
    assert drawn[0] == -1
    assert np.bincount(drawn[1:]) / 3000 == pytest.approx([6 / 9, 3 / 9], abs=0.03)


def test_visual_genome_adds_examples_but_no_answers(tmp_path):
    files = [vqa_questions(tmp_path), genome(tmp_path)]
    vqa = load_dataset(
        files, store(tmp_path, [COCO[0], "1", "2"]), dataset="vqa", annotations=vqa_annotations(tmp_path)
    )
    # COCO's image 2 is missing, and Visual Genome's image 2 does not stand in for it.
    assert dict(zip(vqa.question_ids, vqa.answers)) == {
        "10": "yes",
        "11": "2",
        "vg-10": "2",
        "vg-12": "zebra",
    }
    assert list(vqa.left_out.values()) == [1, 1]
    assert vqa.answer_counts() == Counter(["yes", "2"])


def test_vqa_mistakes_are_named(tmp_path):
    questions, features = vqa_questions(tmp_path), store(tmp_path, ["1", "2"])
    for files, annotations, message in [
        ([questions, genome(tmp_path)], (), "could be COCO's or Visual Genome's"),
        ([questions, questions], (), "given twice"),
        (questions, vqa_annotations(tmp_path, [10]), "question 11 on image 1 is not in the annotations"),
        (tmp_path / "annotations.json", (), "missing required field `questions`"),
    ]:
        with pytest.raises(AirError, match=message):
            load_dataset(files, features, dataset="vqa", annotations=annotations)


def test_an_ensemble_trained_on_vqa_answers_both_tasks_and_a_test_split(tmp_path):
    features = store(tmp_path, COCO + [name.replace("val2014", "test2015") for name in COCO])
    questions, annotations = vqa_questions(tmp_path), vqa_annotations(tmp_path)
    vqa = load_dataset(questions, features, dataset="vqa", annotations=annotations)
    members = [train(name, vqa, tmp_path / name, **QUICK).checkpoint for name in ("mf", "mf-sig")]
    by_type = predict(members, questions, annotations=annotations).by_type
    assert dict(zip(by_type["type"], by_type["accuracy"])) == dict.fromkeys(KINDS.values(), 1)

    test = vqa_questions(tmp_path, "test-dev2015", multiple_choices=["blue", "2"])
    assert predict(members, test, out=tmp_path / "results.json").accuracy is None
    assert json.loads((tmp_path / "results.json").read_text()) == [
        {"question_id": i, "answer": "2"} for i in PEOPLE
    ]


def test_clevr_is_scored_by_its_five_types(tmp_path):
    endings = {"exist": "yes", "count": 2, "less_than": False, "query_color": "red", "equal_size": "no"}
    questions = [
        {
            "question_index": index,
            "image_filename": "CLEVR_val_000000.png",
            "split": "val",
            "question": f"Does it {name}?",
            "answer": answer,
            "program": [{"function": "scene", "inputs": []}, {"type" if index % 2 else "function": name}],
        }
        for index, (name, answer) in enumerate(endings.items())
    ]
    path = save(tmp_path / "CLEVR_val_questions.json", {"info": {}, "questions": questions})
    clevr = load_dataset(path, store(tmp_path, ["CLEVR_val_000000"]), dataset="clevr")
    assert clevr.answers == ["yes", "2", "no", "red", "no"]
    assert clevr.types == ["exist", "count", "compare integer", "query attribute", "compare attribute"]
    checkpoint = train("lbp-sig", clevr, tmp_path / "run", **QUICK).checkpoint
    assert predict(checkpoint, path, out=tmp_path / "out.json").by_type["accuracy"].tolist() == [1] * 5
    assert json.loads((tmp_path / "out.json").read_text())[3] == {"question_index": 3, "answer": "red"}
