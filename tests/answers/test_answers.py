import gzip
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from air_eval.errors import AirError
from air_eval.grading.answers import grade, read_answers
from air_eval.grading.rules import normalise_answer
from air_eval.steps.ids import Catalog


def catalog_of(answers):
    n = len(answers)
    column = pa.chunked_array([pa.array(answers.values(), pa.string())])
    return Catalog(list(answers), np.zeros(n, int), ["i"], np.array([[10, 10]]), column)


CATALOG = catalog_of({"0123": "yes", "123": "no", "7": "none", "8": "teddy bear"})
SAID = {"0123": "Yes.", "123": "yes", "7": " None "}
GRADED = {"0123": 1.0, "123": 0.0, "7": 1.0}
RECORDS = [{"questionId": key, "prediction": text} for key, text in SAID.items()]


def performance(source, catalog=CATALOG):
    answers = read_answers(source, catalog)
    return dict(zip(answers.question_ids, answers.performance.tolist()))


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


FILES = {
    "gqa.json": json.dumps(RECORDS),
    "gqa.json.gz": gzip.compress(json.dumps(RECORDS).encode()),
    "bom.json": json.dumps(RECORDS).encode("utf-8-sig"),
    "llava.jsonl": "".join(json.dumps({"question_id": k, "text": v}) + "\n\n" for k, v in SAID.items()),
    "lines.json": "\n".join(map(json.dumps, RECORDS)),
    "mapping.json": json.dumps(SAID),
    "nested.json": json.dumps({key: {"prediction": text} for key, text in SAID.items()}),
    "pandas.json": pd.DataFrame(RECORDS).to_json(),
    "flags.json": json.dumps({key: bool(flag) for key, flag in GRADED.items()}),
    "plain.csv": "question_id,answer\n0123,Yes.\n123,yes\n7,None\n",
    "truth-beside.csv": "question_id,answer,prediction\n0123,yes,yes\n123,no,yes\n7,none,none\n",
    "excel.csv": "\ufeffRun, 3;;\r\n\r\nQuestion ID;Correct;\r\n0123;WAHR;\r\n;;\r\n123;FALSCH;\r\n7;1,0",
    "unicode.txt": "QID\tPrediction\n0123\tyes\n123\tcafé\n7\tnone\n".encode("utf-16"),
    "windows.csv": "qid,prediction\n0123,yes\n123,café\n7,none\n".encode("cp1252"),
    "joined.tsv": "id\tcorrect\n0123\tTrue\nid\tcorrect\n123\tno\n7\t1\n",
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_grades_and_keeps_leading_zeros(tmp_path, name):
    path = saved(tmp_path, name, FILES[name])
    assert performance(path) == GRADED
    assert read_answers(path, CATALOG).kind == "correct"


def test_parquet_and_in_memory_forms(tmp_path):
    frame = pd.DataFrame(RECORDS)
    frame.to_parquet(tmp_path / "a.parquet")
    columns = {"question_id": list(SAID), "prediction": np.array(list(SAID.values()))}
    forms = [tmp_path / "a.parquet", frame, frame.set_index("questionId"), pd.Series(SAID), RECORDS, columns]
    assert [performance(form) for form in forms] == [GRADED] * len(forms)


def test_a_probability_is_preferred_and_its_absence_counted(tmp_path):
    path = saved(tmp_path, "a.csv", "id;prediction;probability\n0123;yes;0,75\n123;yes;0,125\n7;none;\n")
    answers = read_answers(path, CATALOG)
    assert (answers.kind, answers.predictions) == ("probability", ["yes", "yes", "none"])
    np.testing.assert_equal(performance(path), {"0123": 0.75, "123": 0.125, "7": np.nan})
    assert answers.correct.tolist() == [1, 0, 1]
    assert answers.left_out == {"answers with no probability": 1}
    assert performance({"7": np.float32(0.5), "8": 1}) == {"7": 0.5, "8": 1.0}


def test_grade_falls_back_on_answers_where_no_probability_is_given():
    answers = grade(["7", "8"], ["none", "bear"], [None, float("nan")], CATALOG, "bundle")
    assert (answers.kind, answers.performance.tolist()) == ("correct", [1, 0])


def test_consolidated_answers_give_the_share_of_people(tmp_path):
    content = {"accuracy": {"0123": 0.7, "7": 1.0}, "answer": {"0123": "yes"}, "AL": {"0123": float("nan")}}
    path = saved(tmp_path, "consolidated_answers.json", json.dumps(content))
    assert read_answers(path, CATALOG).kind == "share"
    assert performance(path) == {"0123": 0.7, "7": 1.0}


def test_unknown_and_repeated_answers_are_counted():
    extra = [{"questionId": "99", "prediction": "no"}, {"questionId": "0123", "prediction": "YES"}]
    assert performance(RECORDS + extra) == GRADED
    left_out = read_answers(RECORDS + extra, CATALOG).left_out
    assert left_out == {"answers to unknown questions": 1, "repeated answers": 1}


def test_integer_ids_are_taken_where_they_cannot_be_mistaken():
    assert performance([{"question_id": 7, "text": "none"}]) == {"7": 1.0}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[{"questionId": 123, "prediction": "no"}]', "leading zeros were lost"),
        ("a.csv", "id,answer\n123,yes\n123,no\n", "leading zeros were lost"),
        ("a.json", '{"7": "yes", "7": "no"}', "'7' is given twice"),
        ("a.csv", "id,probability\n7,0.5\n7,0.6\n", "'7' is given twice"),
        ("a.json", '{"x1": "yes"}', "'x1'; the study has '0123'"),
        ("a.json", '{"7": 12, "8": 3}', "class number"),
        ("a.json", '{"7": "yes", "8": 0.3}', "all answers or all numbers"),
        ("a.json", '{"7": [0.2, 0.8]}', "not a number"),
        ("a.json", '{"7": {"semantic": [], "answer": "none"}}', "GQA's questions"),
        ("a.json", '[{"questionId": "7", "prediction": ["a", "b"]}]', "record 1.*not text"),
        ("a.json", '[{"questionId": "7", "pred', "cut short"),
        ("a.json", "", "cannot be read as JSON"),
        ("a.csv", "", "no column named question_id"),
        ("a.csv", "id,answer\n", "no questions"),
        ("a.csv", "key,answer\n7,no\n", "Its columns: key, answer"),
        ("a.csv", "id,confidence\n7,0.9\n", "no column named prediction"),
        ("a.jsonl", '{"question_id": "7", "text": "no", "answer": "none"}', "`answer` or `text`"),
        ("a.csv", "id,answer,Answer\n7,a,b\n", "two columns"),
        ("a.csv", "id,probability\n7,0,5\n", "line 2: 3 cells"),
        ("a.csv", "id,correct\n\n7,maybe\n", "line 3.*'maybe'"),
        ("a.csv", "id,answer\n,yes\n", "line 2: no value"),
        ("a.csv", 'id,answer\n7,"none\n8,bear\n', "quote"),
        ("a.xlsx", "PK", "cannot be read as a workbook"),
        ("a.ods", "PK", "Save it as CSV"),
    ],
)
def test_a_mistake_names_its_cause(tmp_path, name, content, message):
    with pytest.raises(AirError, match=message):
        read_answers(saved(tmp_path, name, content), CATALOG)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([{"id": "7", "prediction": "red", "probability": 0.9}], "confidence"),
        ({"8": "teddy_bear"}, "_ for a space"),
        ({"8": ""}, "blank"),
    ],
)
def test_likely_mistakes_are_warned_of(caplog, source, message):
    read_answers(source, CATALOG)
    assert message in caplog.text


def test_only_case_outer_spaces_and_a_final_stop_are_ignored():
    assert normalise_answer("  Teddy Bear .\n") == "teddy bear"
    assert normalise_answer("red\0\0") == "red"
    assert normalise_answer("a.b") == "a.b"


def test_real_predictions_match_a_plain_comparison(data):
    questions = json.loads((data / "gqa/questions.json").read_text())
    path = data / "gqa/predictions_gsvqa.json"
    expected = {
        record["questionId"]: float(record["prediction"] == questions[record["questionId"]]["answer"].lower())
        for record in json.loads(path.read_text())
    }
    assert performance(path, catalog_of({key: q.get("answer") for key, q in questions.items()})) == expected


def test_json_needs_no_pandas(tmp_path):
    path = saved(tmp_path, "a.json", json.dumps(RECORDS))
    script = f"""
import sys, numpy as np
from air_eval.grading.answers import Catalog, read_answers
catalog = Catalog(["7"], None, None, None, None)
catalog.__dict__["answers"] = ["none"]
assert read_answers({str(path)!r}, catalog).performance.tolist() == [1] and "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
