"""Answers within thoughts and markup, and in the files of lmms-eval and VLMEvalKit."""

import datetime
import json

import numpy as np
import openpyxl
import pandas as pd
import pytest

from air_eval.errors import AirError, gathering_doubts
from air_eval.grading.answers import UNFINISHED, carried_answers, grade, read_answers
from air_eval.grading.final_answer import marked_answer
from air_eval.grading.rules import credit
from tests.answers.test_answers import catalog_of, performance, saved

RIGHT = {"01": "red", "02": "woman", "30": "2", "04": "red"}
SAID = ["Red.", "man", "2", "blue"]
GRADED = dict(zip(RIGHT, [1, 0, 1, 0]))
CATALOG = catalog_of(RIGHT)
WRAPPERS = [
    "<think>The answer is woman, or man.</think>\n{}",
    "So it is a woman?</think>\n\n{}.",
    "[THINK]woman[/THINK]{}",
    "◁think▷woman◁/think▷{}",
    "<think><answer>woman</answer></think> I see a woman. <answer> {} </answer>",
    "<answer>**{}**</answer>",
    "<answer>{}",
    "<think>woman</think>\n<answer><|begin_of_box|>{}<|end_of_box|></answer>",
    "It is a <|begin_of_box|>{}<|end_of_box|>.",
    "**{}**",
    "***{}.***",
    "__{}__.",
    "**`{}`**",
    "```text\n{}\n```",
    "## **{}**",
    "<b>{}</b>",
    '<p class="a"><STRONG>{}</STRONG>.</p><br/>',
    "<p><b>Answer:</b>&nbsp;{}</p><p>It may be a woman.</p>",
    "I see a woman.\n**Answer:** {}",
    r"\boxed{{{}}}",
]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_an_answer_is_graded_without_what_wraps_it(wrapper):
    catalog = catalog_of({"1": "woman", "2": "woman", "3": "man"})
    said = [wrapper.format(word) for word in ("Woman", "man", "woman")]
    assert performance(dict(zip("123", said)), catalog) == {"1": 1, "2": 0, "3": 0}
    assert grade(list("123"), said, None, catalog, "bundle").correct.tolist() == [1, 0, 0]
    assert credit(catalog, [0, 1, 2], said).tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "text",
    ["wo**man**", "wo<b>man</b>", "**man** or **woman**", "not **man**", "~~man~~", "<del>man</del>", "<man>",
     "<think>man</think>", "<p>man</p><p>woman</p>", "Answer: not man"],
)  # fmt: skip
def test_no_word_is_picked_out_of_an_answer(text):
    assert performance({"1": text}, catalog_of({"1": "man"})) == {"1": 0}


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Answer: yes\n\nThis answer is based on the image.", "yes"),
        ("Answer: left. The answer is clear from the photo.", "left"),
        ("Answer: cat\nNo, it barks. The final answer is dog.", "dog"),
        ("Answer: The answer is red.", "red"),
        ("Answer: Yes, there is a cup.", "Yes"),
        ("Answer: **No**, no cup is there.", "No"),
        ("Answer: yes, or no", "yes, or no"),
        ("Answer: piano, drums", "piano, drums"),
        ("So the answer is yes, because it is red.", "yes"),
        ("The answer is **red** because it is a rose.", "red"),
        ("**Final Answer**\n\nred", "red"),
        ("It is a rose.\r\n### Answer\r\nred\r\n", "red"),
        ("I know the answer\nfrom the photo.", None),
        ("Answer: 'red'.", "red"),
        ("Answer: the boys'", "the boys'"),
        ("Answer:\n\n- red", "red"),
        ("Answer:\n- red\n- blue", "- red"),
        ("Answer:\n-5", "-5"),
        ("I don't think the answer is red.", None),
        ("I do not think, however, that the final answer is red.", None),
        ("I am not so sure the answer is red.", None),
        ("I cannot tell whether the answer is red.", None),
        ("I doubt the answer is red.", None),
        ("If it is a rose, then the answer is red.", None),
        ("The answer is yes, if that is a cup.", None),
        ("The answer is blue. I don't think the answer is red.", "blue"),
        ("I don't think the answer is red, the answer is blue.", "blue"),
        ("It is not blue, so the answer is red.", "red"),
        ("Since it isn't blue, the answer is red.", "red"),
        ("I checked if it is blue. The answer is red.", "red"),
        ("There is no doubt that the answer is red.", "red"),
        ("The answer is yes, even if it is small.", "yes"),
        ("I am not sure Answer: red", "red"),
        ("Answer: Answer: fire hydrant.", "fire hydrant"),
        ("Answer:\n**Final answer:** red", "red"),
    ],
)
def test_what_a_reply_marks(text, answer):
    assert marked_answer(text) == answer


@pytest.mark.parametrize("text", ["__init__", "<b>", "# 5", "answer: none"])
def test_a_right_answer_that_looks_like_markup(text):
    assert performance({"1": text}, catalog_of({"1": text})) == {"1": 1}


@pytest.mark.parametrize(
    ("opening", "unfinished"),
    [
        ("<think>", "<think>Answer: red"),
        ("<think>", "<think>a</think>red<think>"),
        ("", "The answer is red. Or"),
    ],
)
def test_an_unfinished_thought_is_no_answer(opening, unfinished):
    said = [*(f"{opening}Hm.</think>{text}" for text in SAID[:3]), unfinished]
    with gathering_doubts() as doubts:
        answers = read_answers(dict(zip(RIGHT, said)), CATALOG)
    assert (answers.correct.tolist(), answers.left_out) == ([1, 0, 1], {UNFINISHED: 1})
    assert "1 of 4 answers are missing" in doubts[0]


@pytest.mark.parametrize("bare", ["red", "blue"])
def test_whether_a_reply_counts_does_not_depend_on_its_being_right(bare):
    said = [*(f"Hm.</think>{text}" for text in SAID[:3]), bare]
    answers = read_answers(dict(zip(RIGHT, said)), CATALOG)
    assert (answers.correct.tolist(), answers.left_out) == ([1, 0, 1], {UNFINISHED: 1})
    assert np.isnan(credit(CATALOG, range(4), said)[3])


def test_replies_that_are_all_unfinished():
    with pytest.raises(AirError, match="more tokens"):
        read_answers(dict.fromkeys(RIGHT, "<think>red"), CATALOG)


def samples(version):
    """As lmms-eval's versions write them. Several GPUs leave them out of order."""
    logs = []
    for position, ((key, answer), said) in enumerate(zip(RIGHT.items(), SAID)):
        log = {"doc_id": position, "target": answer, "filtered_resps": [said], "exact_match": 0.0}
        logs.append(
            log
            | {
                "doc": {"doc_id": 9 - position, "doc": {"id": key, "imageId": "n1"}, "resps": [[said]]},
                "both ids": {"doc": {"id": position, "question_id": key}},
                "0.4": {"doc_id": [0, "1", 2.0, 3][position], "input": "What?", "doc_hash": "ab"},
                "0.7": {
                    "filtered_resps": said,
                    "resps": f"<think>Hm.</think> {said}",
                    "token_counts": [None],
                },
                "listed": {"target": str(["other", answer])},
                "submission": {"target": "answer", "submission": {"question_id": key, "answer": said}},
            }[version]
        )
    return logs[::2] + logs[1::2]


@pytest.mark.parametrize("version", ["doc", "both ids", "0.4", "0.7", "listed", "submission"])
def test_lmms_evals_samples(tmp_path, version):
    lines = saved(tmp_path, "samples_gqa.jsonl", "\n".join(map(json.dumps, samples(version))))
    whole = saved(
        tmp_path, "gqa.json", json.dumps({"args": {}, "model_configs": {}, "logs": samples(version)})
    )
    with gathering_doubts() as doubts:
        assert performance(lines, CATALOG) == performance(whole, CATALOG) == GRADED
    assert not doubts
    assert performance(saved(tmp_path, "one.jsonl", json.dumps(samples(version)[0])), CATALOG) == {"01": 1}


def test_lmms_eval_leaves_a_thought_that_its_prompt_opened_and_that_never_closed():
    logs = [log | {"resps": log["resps"].removeprefix("<think>")} for log in samples("0.7")]
    logs[0] = {"doc_id": 0, "target": "red", "filtered_resps": "The answer is red. But"}
    assert read_answers(logs, CATALOG).left_out == {UNFINISHED: 1}


@pytest.mark.parametrize(
    ("version", "change", "message"),
    [
        ("0.4", {"target": "man"}, "by position it is question '02', whose answer is 'woman'.*'man'"),
        ("0.4", {"target": ""}, "by position"),
        ("0.4", {"doc_id": 4}, "4 is no position among the study's 4"),
        ("0.4", {"doc_id": -1}, "-1 is no position"),
        ("0.4", {"filtered_resps": [["-1.2", "False"], ["-0.3", "True"]]}, "has 2 responses"),
        ("doc", {"doc": {}}, "no value for 'question_id'"),
    ],
)
def test_a_sample_that_cannot_be_placed(tmp_path, version, change, message):
    logs = samples(version)
    logs[2] |= change
    with pytest.raises(AirError, match=rf"log\.json, record 3: .*{message}"):
        read_answers(saved(tmp_path, "log.json", json.dumps(logs)), CATALOG)


def test_no_other_order_of_distinct_answers_is_taken_by_position():
    rng, right = np.random.default_rng(0), {str(n): f"w{n}" for n in range(5)}
    for order in (rng.permutation(5).tolist() for _ in range(30)):
        logs = [{"doc_id": n, "target": f"w{own}", "filtered_resps": ["w0"]} for n, own in enumerate(order)]
        if order != sorted(order):
            with pytest.raises(AirError, match="by position"):
                read_answers(logs, catalog_of(right))


def test_targets_that_prove_no_order():
    right = dict(zip("abcd", ["yes", "yes", "no", "no"]))
    logs = [
        {"doc_id": n, "target": answer, "filtered_resps": "no"} for n, answer in enumerate(right.values())
    ]
    with pytest.raises(AirError, match="cannot show"):
        read_answers(logs, catalog_of(right))


def test_targets_that_show_ids_of_other_questions():
    catalog = catalog_of({str(n): "yes" if n % 2 else "no" for n in range(12)})

    def logs(shifted):
        targets = [catalog.answers[n + (n < shifted)] for n in range(12)]
        return [{"doc": {"id": str(n)}, "target": t, "filtered_resps": [t]} for n, t in enumerate(targets)]

    for shifted in (1, 3):
        with gathering_doubts() as doubts:
            read_answers(logs(shifted), catalog)
        assert doubts[0].startswith(f"{shifted} of 12 targets are not")
    with pytest.raises(AirError, match=r"(?s)record 1: by its id .*4 of 12 targets"):
        read_answers(logs(4), catalog)
    with pytest.raises(AirError, match="2 of 3 targets"):
        read_answers(logs(2)[:3], catalog)
    with pytest.raises(AirError, match="6 of 12 targets"):
        read_answers([log | {"target": "yes"} for log in logs(0)], catalog)
    assert len(read_answers([log | {"target": None} for log in logs(4)], catalog).correct) == 12


@pytest.mark.parametrize(("name", "values"), [("correct", [1, 1, 1, 0]), ("p_correct", [0.9, 0.1, 0.8, 0.2])])
def test_fields_that_a_user_adds_to_samples(name, values):
    logs = [
        {"question_id": key, "filtered_resps": [said], name: value, "answer": RIGHT[key]}
        for key, said, value in zip(RIGHT, SAID, values)
    ]
    own = [log | {"prediction": said, "filtered_resps": ["It is so"]} for log, said in zip(logs, SAID)]
    for records in (logs, own):
        answers = read_answers(records, CATALOG)
        assert (answers.performance.tolist(), answers.predictions) == (values, SAID)


def test_strict_flags_beside_markup():
    table = pd.DataFrame({"id": list(RIGHT), "prediction": ["**red**", *SAID[1:]], "correct": [0, 0, 1, 0]})
    with gathering_doubts() as doubts:
        assert read_answers(table, CATALOG).correct.tolist() == [0, 0, 1, 0]
    assert "1 replies end in the right answer" in doubts[0]


def test_the_file_of_totals():
    with pytest.raises(AirError, match="totals"):
        read_answers({"results": {"gqa": {"exact_match,none": 0.6}}, "configs": {}}, CATALOG)


def kit(index, **more):
    return pd.DataFrame(
        {"index": index, "question": "What?", "answer": RIGHT.values(), "prediction": SAID} | more
    )


KIT_WRITERS = {
    "xlsx": lambda table, path: table.to_excel(path, index=False, engine="openpyxl"),
    "tsv": lambda table, path: table.to_csv(path, sep="\t", index=False, quoting=1),
    "json": lambda table, path: path.write_text(json.dumps(table.to_dict("records"))),
}


@pytest.mark.parametrize("ending", KIT_WRITERS)
@pytest.mark.parametrize(
    "table",
    [
        kit(list(RIGHT)),
        kit([1, 2, 30, 4]),
        kit(range(4))[::-1],
        kit(range(7, 11), question_id=list(RIGHT)),
        kit(list(RIGHT), answer=[str([answer]) for answer in RIGHT.values()]),
    ],
    ids=["ids", "ids as numbers", "rows' numbers", "ids beside", "lists"],
)
def test_vlmevalkits_predictions(tmp_path, ending, table):
    KIT_WRITERS[ending](table, path := tmp_path / f"Model_GQA.{ending}")
    assert performance(path, CATALOG) == GRADED


def test_vlmevalkits_failures_are_missing():
    failed = ["Failed to obtain answer via API.", "Failed to obtain answer: <class 'RuntimeError'> red"]
    answers = read_answers(kit(list(RIGHT), prediction=[*SAID[:2], *failed]), CATALOG)
    assert (answers.correct.tolist(), answers.left_out) == ([1, 0], {"missing answers": 2})


@pytest.mark.parametrize("ending", KIT_WRITERS)
@pytest.mark.parametrize("ids", [{}, {"question_id": list(RIGHT)}])
def test_vlmevalkits_empty_cell_is_a_wrong_answer(tmp_path, ending, ids):
    KIT_WRITERS[ending](kit(list(RIGHT), prediction=[*SAID[:3], ""], **ids), path := tmp_path / f"m.{ending}")
    assert performance(path, CATALOG) == GRADED


@pytest.mark.parametrize("ending", ["xlsx", "tsv"])
@pytest.mark.parametrize("name", ["answer", "index"])
def test_a_column_may_be_there_twice_only_if_it_is_unused(tmp_path, ending, name):
    table = kit(list(RIGHT), question_id=list(RIGHT))
    table = pd.concat([table, table[[name]]], axis=1)
    KIT_WRITERS[ending](table, path := tmp_path / f"m.{ending}")
    assert performance(path, CATALOG) == performance(table, CATALOG) == GRADED
    KIT_WRITERS[ending](table.drop(columns="question_id"), path)
    with pytest.raises(AirError, match=f"two columns are named '{name}'"):
        read_answers(path, CATALOG)


def test_a_rows_number_that_is_an_id_by_chance():
    catalog = catalog_of(dict(zip(["003", "20", "30", "40"], RIGHT.values())))
    assert performance(kit(range(4)), catalog) == {"003": 1, "20": 0, "30": 1, "40": 0}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (kit([1, 2, 3, 4], answer=["red", "2", "woman", "red"]), "row 3: by `index` it is question '02'"),
        (kit([0, 2, 1, 3]), "row 3: by position it is question '30'"),
        (kit([5, 6, 7, 8]), "none of its ids"),
        (kit(list(RIGHT)).drop(columns="answer"), "name it `question_id`"),
        (kit(list(RIGHT)).drop(columns="index"), "no column named question_id"),
        (kit(list(RIGHT), prediction=datetime.datetime(2020, 3, 4)), "row 2: 'prediction'.*not text"),
    ],
)
def test_a_workbook_whose_rows_cannot_be_placed(tmp_path, table, message):
    KIT_WRITERS["xlsx"](table, tmp_path / "m.xlsx")
    with pytest.raises(AirError, match=rf"m\.xlsx.*{message}"):
        read_answers(tmp_path / "m.xlsx", CATALOG)


def test_a_workbook_as_a_person_leaves_it(tmp_path):
    book, header = openpyxl.Workbook(), [None, "Question ID", "Prediction"]
    book.active.append(["Notes"])
    sheet = book.create_sheet("run")
    for row in (["My run"], [], header, [None, "01", "Red._x000D_"], [], header, [None, 30, 2], [None, "04"]):
        sheet.append(row)
    book.save(path := tmp_path / "a.xlsx")
    answers = read_answers(path, CATALOG)
    assert (answers.question_ids, answers.correct.tolist()) == (["01", "30"], [1, 1])
    assert answers.left_out == {"missing answers": 1}
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(AirError, match=r"a\.xlsx: the sheets 'run' and 'run Copy'"):
        read_answers(path, CATALOG)


def test_answers_beside_maps_never_stop_the_maps():
    columns = {"question_id": list(RIGHT), "answer": list(RIGHT.values()), "pred": SAID}
    assert carried_answers(columns, CATALOG, "m.pt").correct.tolist() == [1, 0, 1, 0]
    with gathering_doubts() as doubts:
        assert carried_answers(columns | {"pred": [[0.1, 0.9]] * 4}, CATALOG, "m.pt") is None
    assert doubts[0].startswith("Its answers are left out: record 1: 'pred' is [0.1, 0.9]")
