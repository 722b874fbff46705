"""Files in other tools' forms, made apart from these tests, give the results that came with them."""

import pytest

import air_eval


@pytest.mark.parametrize(
    ("maps", "answers", "air_e", "accuracy"),
    [
        ("stacked.npz", "lmms_eval.jsonl", 3.039, 0.75),
        ("tensors", "lmms_eval_with_doc.jsonl", 3.039, 0.75),
        ("null_metadata.safetensors", "vlmevalkit.xlsx", 3.039, 0.75),
        ("jpeg", "thinking.jsonl", 3.138, 0.75),
        ("records.pt", None, 3.039, 0.5),
        ("records.pt", "thinking.jsonl", 3.039, 0.75),
    ],
)
def test_a_case(data, maps, answers, air_e, accuracy):
    cases = data / "cases"
    study = air_eval.decompose(None, cases / "questions.json", cases / "scene_graphs.json")
    scored = air_eval.score(study, cases / maps, name="m", answers=answers and cases / answers)
    assert scored.scores["air_e"].mean() == pytest.approx(air_e, abs=5e-4)
    assert study.answers("m")["correct"].mean() == accuracy
