"""From a study to its steps' names and their key."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import air_eval
from air_eval.study.step_names import step_names, steps_key, stored_names
from air_eval.synthetic.world import WorldSize, write_world
from air_eval.text.alignment import StepName, naming_words
from air_eval.text.words import word_spans
from tests.core.samples import question, thing

SCENES = {
    "park": {
        "width": 60,
        "height": 40,
        "objects": {"1": thing("dog", 2, 2, 20, 20, "brown"), "2": thing("boy", 30, 5, 20, 30)},
    }
}
LINES = ("select", "animal (1)"), ("relate", "person,behind,s (2)", 0), ("relate", "_,holding,o (-)", 1)
QUESTIONS = {"q": question("park", *LINES) | {"question": "What does the person behind the animal hold?"}}


def named(study):
    """The words of each step of each question."""
    texts, ids = study.questions["question"].fillna(""), study.catalog.ids
    return [
        [" ".join(text[slice(*word_spans(text)[row])] for row in rows) for rows in naming_words(text, steps)]
        for text, steps in zip(texts, step_names(study, ids))
    ]


def test_a_gqa_study_without_words_names_no_step_and_keeps_its_scores_when_decomposed_again(tmp_path, caplog):
    study = air_eval.decompose(tmp_path / "study", QUESTIONS, SCENES)
    (steps,), digest = step_names(study, ["q"]), study.manifest.digest
    assert [step.words for step in steps] == ["animal", "person behind", "holding what"]
    scores = air_eval.score(study, {"q": [[1.0, 2.0], [0.0, 0.5]]}, name="mine").scores

    path = study.folder / "steps.parquet"
    pq.write_table(pq.read_table(path).drop_columns(["words", "after"]), path)
    older = air_eval.open_study(study.folder)
    assert stored_names(older, ["q"]) == [[replace(step, words="") for step in steps]]
    assert steps_key(stored_names(older, ["q"])[0]) == steps_key(steps)
    assert named(older) == [["", "", ""]]
    assert "did not keep the steps' words" in caplog.text

    again = air_eval.decompose(study.folder, QUESTIONS, SCENES)
    assert (again.manifest.digest, step_names(again, ["q"])) == (digest, [steps])
    assert again.scores("mine")["air_e"].equals(scores["air_e"])


def test_scores_that_came_from_words_do_not_outlive_them(tmp_path):
    def decompose(words, **options):
        steps = [{"operation": "find", "words": words, "regions": [{"box": [1, 1, 5, 5]}]}]
        record = {"question_id": "q", "image": "a.jpg", "width": 9, "height": 9, "steps": steps}
        return air_eval.decompose(tmp_path / "study", steps=[record], **options)

    grid, info = np.eye(3), air_eval.SourceInfo(settings={"step maps": "question"})
    air_eval.write_bundle(tmp_path / "model.npz", [air_eval.Attended("q", grid, steps=[grid])], info)
    air_eval.score(decompose("cup"), {"q": grid}, name="whole")
    air_eval.score(decompose("table"), tmp_path / "model.npz")
    assert {"whole", "model"} <= set(decompose("table").sources)
    with pytest.raises(air_eval.AirError, match="words have changed, and 'model'"):
        decompose("cup")
    assert not decompose("cup", replace=True).sources


def test_a_study_of_format_1_has_names(tmp_path):
    study = air_eval.open_study(
        shutil.copytree(Path(__file__).parents[1] / "fixtures/study-v1", tmp_path / "s")
    )
    steps = [step for own in stored_names(study, study.catalog.ids) for step in own]
    assert [step.category for step in steps] == study.steps["category"].tolist()
    assert all(bool(step.after) == (step.operation != "select") for step in steps)


def test_keys_tell_steps_apart_and_never_change():
    cup, plate = StepName("find", "cup"), StepName("find", "plate")
    others = [
        [cup, plate],
        [plate, cup],
        [cup],
        [replace(cup, operation="read")],
        [StepName("find", category="mug")],
        [StepName("select", category="cup")],
        [StepName("select", category="mug")],
        [StepName("filter", attribute="red")],
        [StepName("filter", attribute="blue")],
    ]
    assert len(set(map(steps_key, others))) == len(others)
    assert steps_key([cup, plate]) == "01bffe1523526a0a"


def test_both_protocols_give_the_same_words_and_the_same_keys_to_the_same_operations(data):
    files = data / "gqa/questions.json", data / "gqa/scene_graphs.json"
    corrected, released = (
        air_eval.decompose(None, *files, protocol=name) for name in ("corrected", "released")
    )
    texts, ids = released.questions["question"].fillna(""), released.questions["question_id"]
    for text, one, other in zip(texts, step_names(corrected, ids), step_names(released, ids)):
        is_same = [step.operation for step in one] == [step.operation for step in other]
        assert (steps_key(one) == steps_key(other)) == is_same
        assert naming_words(text, one) == naming_words(text, other)


def test_a_lone_evidence_step_is_named_by_its_question():
    record = {"image": "a.jpg", "width": 9, "height": 9, "regions": [{"box": [1, 1, 5, 5]}]}
    records = [record | {"question_id": "a", "question": "What brand is on the can of soda?"}]
    study = air_eval.decompose(None, steps=[*records, record | {"question_id": "b"}])
    assert step_names(study, ["b", "a"]) == [
        [StepName("evidence")],
        [StepName("evidence", records[0]["question"])],
    ]
    assert named(study) == [["brand can soda"], [""]]


@pytest.mark.parametrize(
    ("dataset", "files", "wordless"),
    [
        ("clevr", ["clevr/questions.json", "clevr/scenes.json"], {"count", "exist"}),
        ("shapes", ["shapes/train.tiny"], {"is"}),
    ],
)
def test_real_steps_have_words_that_no_other_step_has(data, dataset, files, wordless):
    study = air_eval.decompose(None, *(data / name for name in files), dataset=dataset)
    for text, steps in zip(study.questions["question"], step_names(study, study.catalog.ids)):
        found = naming_words(text, steps)
        assert {step.operation for step, rows in zip(steps, found) if not rows} <= wordless, text
        own = [
            row for step, rows in zip(steps, found) if step.operation in ("filter", "find") for row in rows
        ]
        assert len(own) == len(set(own)), text


def test_every_step_of_the_demos_world_has_words_but_the_query_of_a_name(tmp_path):
    world = write_world(tmp_path / "world", WorldSize(train_scenes=1, val_scenes=15, observed=0))
    study = air_eval.decompose(None, world.questions("val"), world.scene_graphs("val"))
    for words, steps in zip(named(study), step_names(study, study.catalog.ids)):
        assert [bool(own) for own in words] == [step.attribute != "name" for step in steps], steps


def test_names_and_mentions_need_no_pandas(tmp_path):
    air_eval.decompose(tmp_path / "study", QUESTIONS, SCENES)
    script = (
        "import sys, air_eval; from air_eval.study.step_names import step_names\n"
        "from air_eval.text.alignment import mentioning_words\n"
        "(steps,) = step_names(air_eval.open_study(sys.argv[1]), ['q'])\n"
        "assert 'simplemma' not in sys.modules\n"
        "assert mentioning_words('Two dogs', steps)[0] == [1] and 'pandas' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "study"], check=True)
