import io

import numpy as np
import pandas as pd

import air_eval
from air_eval.workflow.left_out import IDS_FILE, left_out
from air_eval.workflow.loading import load_all, load_index


def accounted(study):
    """The table's ids, and the file's, by who left them out and why."""
    index = load_index(study := air_eval.open_study(study))
    table, files = left_out(study, index, load_all(study, index))
    rows = pd.read_csv(io.BytesIO(files[IDS_FILE]), dtype=str, keep_default_na=False, na_values=[""])
    rows["id"] = rows["question_id"] + ("/" + rows["step"]).fillna("")
    listed = {key: own.tolist() for key, own in rows.groupby(["from", "what"])["id"]}
    return {(row.label, row.cells[0].value): row.cells[2].value for row in table.rows}, listed


def test_every_reason_has_its_ids(tmp_path):
    found, gone = (
        {"operation": "a", "regions": [{"box": [0, 0, 5, 5]}]},
        {"operation": "a", "no_region": "gone"},
    )
    steps = {"bare": [], "half": [found, gone], "none": [gone]}
    names = [*steps, "zero", "nan", "signed", "silent", *(f"q{n}" for n in range(8))]
    about = {"image": "i", "width": 10, "height": 10, "answer": "yes"}
    records = [{"question_id": name, "steps": steps.get(name, [found])} | about for name in names]
    study = air_eval.decompose(tmp_path / "study", steps=records)
    maps = dict.fromkeys(["half", "none", "silent", "q0", "=other"], np.eye(2))
    maps |= {"zero": np.zeros((2, 2)), "nan": np.full((2, 2), np.nan), "signed": np.eye(2) - 0.5}
    answers = dict.fromkeys(["half", "none", "zero", "signed", "q0", "q1", "stray"], "yes") | {"silent": None}
    air_eval.score(study, maps, name="A", answers=answers, metrics=["mass"])
    shown, listed = accounted(study)
    assert sorted(listed.values()) == sorted(
        [
            *(["bare"], ["half/1", "none/0"], ["zero"], ["nan"], ["none"], ["signed"], ["'=other"]),
            *(["stray"], ["silent"], ["q1"], [f"q{n}" for n in range(1, 8)]),
        ]
    )
    assert shown.keys() == listed.keys()
    assert shown["Study", "steps with no region: gone"] == "half (step 1), none (step 0)"
    assert shown["A", "questions of the study with no map"] == "q1, q2, q3, q4, q5, …"

    # As an earlier version stored it.
    (study.folder / "left-out.parquet").unlink()
    manifest = study.folder / "study.json"
    manifest.write_text(manifest.read_text().replace('"sources/A/left-out.parquet",', ""))
    shown, listed = accounted(study)
    assert shown["Study", "questions: no steps"] is shown["A", "questions of the study with no map"] is None
    assert listed["A", "questions with no map, for any of these reasons"][:2] == ["nan", "q1"]


def test_people_who_were_not_split_by_their_answers(new_study):
    trials = [
        {"question_id": key, "subject": person, "X": [80], "Y": [70], "subject_answer": said}
        for key, answers in {"000": ["yes", "no"], "001": ["yes", "yes"]}.items()
        for person, said in enumerate(answers)
    ]
    air_eval.score_gaze(study := new_study(), trials)
    listed = accounted(study)[1]
    assert listed["H-Cor", "questions without both kinds of answer"] == ["001"]
    assert listed["H-Cor", "questions of the study with no map"] == [f"{n:03}" for n in range(2, 60)]


def test_steps_without_a_map_of_their_own(named_study):
    assert accounted(named_study)[1]["reads", "steps with no map of their own, so no own_step"] == ["q0/2"]
