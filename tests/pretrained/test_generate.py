"""`attend` with step maps and with generated replies, from the model to the study's scores."""

import numpy as np
import pytest

import air_eval
from air_eval.errors import AirError
from air_eval.formats.photos import read_photo
from air_eval.grading.final_answer import marked_answer
from air_eval.vlm.asking import REASON_FIRST
from air_eval.vlm.loading import adapt
from air_eval.vlm.watch import watch
from tests.pretrained import tiny
from tests.pretrained.test_any_study import own_study
from tests.pretrained.test_attend import air, counting, saved
from tests.pretrained.test_replies import ELEVEN, saying, speaker

ON_THE_CUP = "question_id == '0cup1'"


def scored(study, adapter, path, **options):
    result = air_eval.attend(adapter, study, path, **options)
    air_eval.score(study, path)
    return result, study.scores(path.stem)


def on_the_cup(study, maps):
    return air_eval.score_maps(study, ["0cup1"] * len(maps), np.array(maps), grid="stored")[
        "air_e"
    ].to_numpy()


@pytest.mark.parametrize("method", ["contrast", "rollout"])
def test_a_step_has_the_map_of_the_word_that_names_it(method, study, tmp_path):
    adapter = adapt(*tiny.build("blip"))
    result, scores = scored(study, adapter, tmp_path / "a.npz", method=method)
    asked = watch(adapter, read_photo(study.photo("i1")), "What color is the cup?", method=method).question
    of_cup, of_color = on_the_cup(study, [asked.maps[4], asked.maps[1]])[::2]
    np.testing.assert_allclose(scores.query(ON_THE_CUP)["own_step"], [of_cup, of_color], atol=1e-3)
    # No word of "Is the table red or blue?" names its `query color`.
    assert scores.query("question_id == '0table1'")["own_step"].isna().tolist() == [False, True]
    assert (result.steps, result.step_maps) == (26, study.sources["a"].step_maps)
    _, without = scored(study, adapter, tmp_path / "b.npz", method=method, step_maps=False)
    assert "own_step" not in without
    np.testing.assert_allclose(without["air_e"], scores["air_e"], atol=1e-4)


def test_no_method_but_heads_sees_a_region(tmp_path):
    adapter, maps = adapt(*tiny.build("idefics3-tiles")), []
    for number, box in enumerate([[0, 0, 20, 20], [30, 20, 60, 40]]):
        steps = [{"operation": "find", "words": "cup", "regions": [{"box": box}]}]
        study = own_study(tmp_path, ["red"], steps=steps)
        scored(study, adapter, tmp_path / f"{number}.npz")
        maps.append(next(study.step_maps(str(number))).values)
    np.testing.assert_array_equal(*maps)


def test_the_heads_step_maps_do_not_depend_on_whether_the_photo_helped_choose(study, tmp_path, monkeypatch):
    adapter = adapt(*tiny.build("blip"))
    _, inside = scored(study, adapter, tmp_path / "a.npz", method="heads", heads=12)
    monkeypatch.setattr("air_eval.vlm.attend.CHOOSING_QUESTIONS", 3)
    _, outside = scored(study, adapter, tmp_path / "b.npz", method="heads", heads=12)
    assert inside["own_step"].notna().any()
    np.testing.assert_allclose(inside["own_step"], outside["own_step"], atol=1e-3)


@pytest.mark.parametrize("method", ["contrast", "lens", "heads"])
def test_a_step_has_the_map_of_the_words_that_mention_it(method, study, tmp_path):
    adapter = speaker(saying(*ELEVEN[:9], "cup", "Answer", "is", "red") | {":": {"the": 1}, "is": {"red": 1}})
    result, scores = scored(study, adapter, tmp_path / "a.npz", generate=True, method=method, layers=True)
    assert (result.accuracy, result.graded) == (1, 13)
    settings = study.sources["a"].info.settings
    assert (settings["instruction"], settings["step maps"]) == (REASON_FIRST, "reply")
    assert set(study.replies("a")["text"]) == {"the a of to on left right what cup Answer is red"}
    assert np.isnan(scores.query("question_id == '0table1'")["own_step"].iloc[0])
    if method != "heads":
        writer = adapter.for_writing(REASON_FIRST)
        reply = watch(writer, read_photo(study.photo("i1")), "What color is the cup?", method=method).reply
        expected = on_the_cup(study, [reply.maps[reply.words.index("cup")]])[0]
        assert scores.query(ON_THE_CUP)["own_step"].iloc[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("words", "answer", "reason"),
    [
        (["Red", "."], "red", None),
        (["Answer", "is", "the", "red"], "red", None),
        (["<think>", *ELEVEN, "</think>", "Red", "<end_of_utterance>"], "red", None),
        (["the", "cup", "is", "red"], None, "no final answer"),
        (ELEVEN, None, "no final answer"),
        (["<think>", "Answer", "is", "red"], None, "still thinking"),
        (["Answer", "is", "red", "red"], None, "cut off at the most tokens"),
    ],
)
def test_the_final_answer_or_why_there_is_none(words, answer, reason, tmp_path):
    study, out = own_study(tmp_path, ["red"], conventions={"grading": "exact"}), tmp_path / "a.npz"
    result = air_eval.attend(speaker(saying(*words)), study, out, generate=True, max_tokens=20)
    assert (result.accuracy, result.unanswered) == (answer and 1, {reason: 1} if reason else {})


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("It is round.\nAnswer: a plate", "a plate"),
        ("**Final Answer:** *No*. There is none.", "No"),
        ("Answer:\n\n**left**", "left"),
        ('So the answer is "St. Louis".', "St. Louis"),
        ("The answer is: 3.5. That is all", "3.5"),
        ("Answer: cat\nWait, it barks.\nAnswer: dog.", "dog"),
        ("Answer: B. It is the only red one.", "B"),
        ("<think>Answer: cat</think> <answer> woman </answer>", "woman"),
        (r"The answer is $\boxed{\text{blue}}$.", "blue"),
        (r"<answer>\boxed{12}</answer>", "12"),
        ("To answer the question, look at the cup.", None),
        ("The answer isn't clear.", None),
        ("Answer:", None),
    ],
)
def test_marked_answers(text, answer):
    assert marked_answer(text) == answer


def test_a_description_is_asked_for_as_it_is_and_an_instruction_of_ones_own_stays(tmp_path):
    study = own_study(tmp_path, [None], question="Describe this image.")
    model = saved("llava-crop", tmp_path / "model")
    air_eval.attend(model, study, tmp_path / "a.npz", generate=True, max_tokens=4)
    air_eval.attend(model, study, tmp_path / "b.npz", generate=True, max_tokens=4, instruction="Write")
    plain, told = (
        air_eval.score(study, tmp_path / name) and study.sources[name[0]].info for name in ("a.npz", "b.npz")
    )
    assert ("instruction" in plain.settings, told.settings["instruction"], plain.warnings) == (
        False,
        "Write",
        (),
    )


def test_generation_from_the_command_line_and_resumed(study, tmp_path):
    model, out = saved("idefics3-tiles", tmp_path / "model"), tmp_path / "resumed.npz"
    air(
        "attend",
        model,
        study.path,
        "--out",
        tmp_path / "whole.npz",
        "--generate",
        "--max-tokens",
        8,
        "--batch-size",
        4,
    )
    counting(adapter := air_eval.load_pretrained(model), stop_at=3)
    with pytest.raises(KeyboardInterrupt):
        air_eval.attend(adapter, study, out, generate=True, max_tokens=8, batch_size=4)
    encoded = counting(adapter := air_eval.load_pretrained(model))
    with pytest.raises(AirError, match="max tokens '8', not '9'"):
        air_eval.attend(adapter, study, out, generate=True, max_tokens=9)
    air_eval.attend(adapter, study, out, generate=True, max_tokens=8, batch_size=4)
    assert len(encoded) == 4  # The second batch of two photos was not finished.
    for name in ("whole", "resumed"):
        air_eval.score(study, tmp_path / f"{name}.npz")
    assert len(study.words("whole")) and study.words("whole").equals(study.words("resumed"))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("blip", {"generate": True}, "does not look at the photo while it writes"),
        ("llava-crop", {"max_tokens": 5}, "Give both"),
        ("llava-crop", {"generate": True, "max_tokens": 0}, "at least 1"),
        ("llava-crop", {"generate": True, "method": "gradient"}, "as they are written"),
        ("llava-crop", {"method": "lens"}, "only for the words"),
    ],
)
def test_options_that_do_not_fit(name, options, message, study, tmp_path):
    with pytest.raises(AirError, match=message):
        air_eval.attend(adapt(*tiny.build(name)), study, tmp_path / "a.npz", **options)
