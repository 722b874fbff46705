"""What a study keeps of replies."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

import air_eval
from air_eval import AirError
from tests.core.step_world import on_steps
from tests.replies.written import passage, write


def best_step(question, grid):
    return np.nanmax(on_steps(question["steps"], grid)) if grid.any() else np.nan


def test_each_word_is_measured_as_on_a_dense_picture(study, written):
    words = study.words("Writer")
    assert len(words) == sum(len(reply.spans) for reply in written.replies.values())
    for code, own in words.groupby("question"):
        question, reply = written.questions[code], written.replies[f"q{code}"]
        cells = reply.maps.reshape(len(own), -1).astype(float)
        assert own["word"].tolist() == list(range(len(own)))
        assert [reply.text[a:b] for a, b in zip(own["start"], own["end"])] == own["word_text"].tolist()
        expected = {
            "evidence": [best_step(question, grid) for grid in reply.maps],
            "on_image": np.full(len(own), np.nan) if reply.on_image is None else reply.on_image,
            "concentration": [1 - stats.entropy(c, base=len(c)) if c.any() else np.nan for c in cells],
            "strength": cells.sum(axis=1),
        }
        for column, values in expected.items():
            np.testing.assert_allclose(own[column], values, atol=1e-5)


@pytest.mark.parametrize("block_bytes", [1, 10**6], ids=["a reply a block", "one block a grid"])
def test_shuffled_has_the_maps_of_a_reply_about_another_image(written, tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr("air_eval.formats.bundle.BATCH_BYTES", block_bytes)
    study, codes = air_eval.decompose(None, steps=written.questions), [10, 13, 20, 11, 12, 31]
    replies = {f"q{code}": written.replies[f"q{code}"] for code in codes}
    air_eval.score(study, write(tmp_path / "Few.npz", replies))
    donors = {}
    for code, own in study.words("Few").groupby("question"):
        for other in codes:
            maps = replies[f"q{other}"].maps
            places = [int((word + 0.5) * len(maps) / len(own)) for word in range(len(own))]
            scores = [best_step(written.questions[code], grid) for grid in maps[places]]
            if np.allclose(own["shuffled"], scores, atol=1e-5, equal_nan=True):
                donors[code] = other
    assert sorted(donors.values()) == sorted(codes)
    assert all(code // 2 != other // 2 for code, other in donors.items())


def test_texts_mentions_and_objects_are_those_that_were_planted(study, written):
    replies, mentions, objects = study.replies("Writer"), study.mentions("Writer"), study.objects("Writer")
    assert sorted(replies["question_id"]) == sorted(written.replies)
    for row in replies.itertuples():
        reply, things = written.replies[row.question_id], written.things[row.question_id]
        assert (row.text, row.words, row.is_cut_off) == (reply.text, len(reply.spans), reply.is_cut_off)
        names = [step.get("category") for step in written.questions[row.question]["steps"]]
        steps = [[] for _ in reply.spans]
        for name, rows in things:
            for word in rows:
                steps[word] = [names.index(name)] if name in names else []
        assert list(map(list, study.words("Writer", [row.question_id])["steps"])) == steps
        own = mentions[mentions["question"] == row.question]
        assert own["has_name"].tolist() == [name is not None for name in names]
        assert own["words"].tolist() == [steps.count([step]) for step in range(len(names))]

        own = objects[objects["question"] == row.question].set_index("object")
        first = dict(reversed(things))
        assert set(own.index) == set(first)
        for name, rows in first.items():
            count = sum(name == other for other, _ in things)
            assert tuple(own.loc[name, ["is_present", "mentions", "word"]]) == (name in names, count, rows[0])
            assert own.loc[name, "strength"] == pytest.approx(reply.maps[rows].sum() / len(rows), abs=1e-5)


def test_a_step_that_scores_a_constant_is_no_evidence(tmp_path):
    steps = [
        {"operation": "find", "words": "dog", "regions": [{"box": [0, 0, 4, 8]}]},
        {"operation": "absent", "terms": [{"constant": 0}], "no_region": "nothing is there"},
    ]
    study = air_eval.decompose(None, steps=[air_eval.Question("q", "i", steps, width=8, height=8)])
    air_eval.score(study, write(tmp_path / "m.npz", {"q": passage("dog", [[[0, 1]]])}))
    assert study.words("m")["evidence"].item() < -0.5
    assert study.words("m")["shuffled"].isna().all()
    assert study.objects("m") is None


def test_a_step_need_not_spell_its_object_as_the_vocabulary_does(tmp_path):
    steps = [{"operation": "find", "words": "Two dogs", "regions": [{"box": [0, 0, 4, 8]}]}]
    question = {"question_id": "q", "image": "i", "width": 8, "height": 8, "steps": steps}
    study = air_eval.decompose(None, steps=[question | {"conventions": {"vocabulary": ["cat", "dog"]}}])
    air_eval.score(study, write(tmp_path / "m.npz", {"q": passage("A dog, a cat.", np.ones((4, 1, 1)))}))
    assert study.objects("m")["is_present"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"spans": np.array([[0, 2], [2, 5]])}, "reply to question 'q3' is not cut into the words"),
        ({"maps": np.full((2, 2, 2), np.nan)}, "question 'q3' holds NaN"),
        ({"on_image": np.array([30.0, 70.0])}, "question 'q3' has shares"),
    ],
)
def test_a_faulty_reply_is_named_and_nothing_is_stored(written, tmp_path, change, message):
    study = air_eval.decompose(None, steps=written.questions)
    reply = dataclasses.replace(passage("a dog", np.ones((2, 2, 2))), **change)
    with pytest.raises(AirError, match=f"bad.npz: .*{message}"):
        air_eval.score(study, write(tmp_path / "bad.npz", {"q3": reply}))
    assert not air_eval.open_study(study).sources


def test_scoring_replies_loads_no_pandas(written, tmp_path):
    air_eval.decompose(tmp_path / "study", steps=written.questions)
    write(tmp_path / "m.npz", written.replies)
    code = (
        "import sys, air_eval, air_eval.parallel as p; p.MOST_WORKERS = 1; air_eval.score(*sys.argv[1:]); "
        "print({'pandas', 'torch', 'matplotlib'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, tmp_path / "study", tmp_path / "m.npz"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip() == "set()"
    assert len(air_eval.open_study(tmp_path / "study").replies("m")) == len(written.replies)


def test_cocos_vocabulary_is_the_files_and_not_the_studys(data, tmp_path):
    study = air_eval.decompose(None, data / "coco/instances.json", dataset="coco")
    vocabulary = study.manifest.conventions.vocabulary
    assert len(vocabulary) == 80
    absent = min(set(vocabulary) - set(study.steps["category"]))
    first = study.steps.iloc[0]
    text = f"A {first['category']} and a {absent}."
    reply = passage(text, np.ones((len(text.split()), 2, 2)))
    air_eval.score(study, write(tmp_path / "m.npz", {first["question_id"]: reply}))
    found = study.objects("m")
    assert dict(zip(found["object"], found["is_present"])) == {first["category"]: True, absent: False}
