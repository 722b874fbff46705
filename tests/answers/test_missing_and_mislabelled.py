"""Missing answers are left out and counted, and a column that is not what it says is noticed."""

import json

import numpy as np
import pandas as pd
import pytest

import air_eval
from air_eval.errors import AirError, gathering_doubts
from air_eval.grading.answers import grade, read_answers
from tests.answers.test_answers import CATALOG, catalog_of, performance

WORDS = ["NA", "NaN", "nan", "NULL", "null", "#N/A", "N/A", "<NA>", r"\N", " na ", "#VALUE!", "NaT"]
COLOURS = ["red", "blue", "none", "green"]
RIGHT = {f"q{n}": COLOURS[n % 4] for n in range(60)}
MANY = catalog_of(RIGHT)


def every_form(folder, said):
    table = pd.DataFrame({"question_id": list(said), "prediction": list(said.values())})
    table.to_csv(folder / "a.csv", index=False)
    table.to_parquet(folder / "a.parquet")
    table.to_json(folder / "a.jsonl", orient="records", lines=True)
    (folder / "a.json").write_text(json.dumps(said))
    nested = {key: {"prediction": text} for key, text in said.items()}
    return [*folder.iterdir(), table, said, nested, pd.Series(said, dtype="string")]


@pytest.mark.parametrize("seed", range(5))
def test_missing_answers_are_left_out_and_counted_in_every_form(tmp_path, seed):
    rng = np.random.default_rng(seed)
    choices = [*COLOURS * 6, *WORDS, None]
    said = {key: choices[rng.integers(len(choices))] for key in RIGHT}
    expected = {key: float(text == RIGHT[key]) for key, text in said.items() if text in COLOURS}
    found = [read_answers(form, MANY) for form in every_form(tmp_path, said)]
    for answers in (*found, grade(list(said), list(said.values()), None, MANY, "bundle")):
        assert dict(zip(answers.question_ids, answers.correct)) == expected
        assert answers.left_out == {"missing answers": len(said) - len(expected)}


def test_such_a_word_is_right_where_it_is_the_right_answer():
    catalog = catalog_of({"1": "nan", "2": "n/a", "3": "red", "4": "null"})
    assert performance({"1": "Nan", "2": "N/A", "3": "nan", "4": "NA"}, catalog) == {"1": 1, "2": 1}


def test_a_blank_is_missing_only_where_the_format_has_no_null(tmp_path):
    (tmp_path / "a.csv").write_text("id,prediction\n7,none\n8,\n")
    assert performance(tmp_path / "a.csv") == {"7": 1}
    assert performance({"7": "none", "8": ""}) == {"7": 1, "8": 0}


@pytest.mark.parametrize("missing", ["NA", pd.NA, pd.NaT, np.nan])
def test_missing_values_among_numbers_and_flags(missing):
    assert performance({"7": 0.25, "8": missing}) == {"7": 0.25}
    assert performance({"7": True, "8": missing}) == {"7": 1}
    assert read_answers({"7": 0.25, "8": missing}, CATALOG).left_out == {"missing answers": 1}


def test_counts_that_pandas_turned_to_floats_and_text_stored_as_bytes():
    catalog = catalog_of({"1": "2", "2": "3"})
    assert performance(pd.DataFrame({"id": ["1", "2"], "prediction": [2, None]}), catalog) == {"1": 1}
    assert performance([{"id": "7", "prediction": b"none"}]) == {"7": 1}


def test_accuracy_and_probability_each_keep_the_rows_that_they_have():
    table = pd.DataFrame(
        {"id": list(RIGHT)[:4], "prediction": ["red", "red", "NA", "NA"], "prob": [0.9, None, 0.2, None]}
    )
    answers = read_answers(table, MANY)
    np.testing.assert_array_equal(
        [answers.performance, answers.correct], [[0.9, np.nan, 0.2], [1, 0, np.nan]]
    )
    assert answers.left_out == {"answers with no probability": 1, "missing answers": 2}
    assert read_answers(table.assign(correct=[1, 1, 0, 0]), MANY).correct.tolist() == [1, 1, 0, 0]
    assert read_answers(table.drop(columns="prediction"), MANY).correct is None


def doubts_of(source):
    with gathering_doubts() as doubts:
        read_answers(source, MANY)
    return doubts


@pytest.mark.parametrize("seed", range(5))
def test_a_models_confidence_is_told_from_its_probability_of_the_right_answer(seed):
    chances = np.random.default_rng(seed).dirichlet(np.full(4, 0.5), len(RIGHT))
    table = pd.DataFrame({"id": list(RIGHT), "prediction": np.take(COLOURS, chances.argmax(axis=1))})
    own, of_right = chances.max(axis=1), chances[np.arange(60), np.arange(60) % 4]
    assert doubts_of(table.assign(prob=of_right)) == []
    with pytest.raises(AirError, match=r"(?s)'prob' seems to be the model's confidence.*p_correct"):
        read_answers(table.assign(prob=own), MANY)
    assert "confidence" in doubts_of(table.assign(p_correct=own))[0]
    both = read_answers(table.assign(prob=own, p_correct=of_right), MANY)
    np.testing.assert_array_equal(both.performance, of_right)


@pytest.mark.parametrize(
    ("column", "said", "message"),
    [
        ("answer", list(RIGHT.values()), "ground truth"),
        ("prediction", [f"It is {answer}." for answer in RIGHT.values()], "contain the right one"),
        ("prediction", list(range(60)), "no question's answer"),
    ],
)
def test_what_is_clearly_no_bare_answer_of_a_model_stops_but_flags_go_through(column, said, message):
    table = pd.DataFrame({"id": list(RIGHT), column: said})
    with pytest.raises(AirError, match=message):
        read_answers(table, MANY)
    assert doubts_of(table.assign(correct=1)) == []
    with gathering_doubts() as doubts:
        grade(list(RIGHT), list(map(str, said)), None, MANY, "bundle")
    assert doubts and not any("bundle" in text for text in doubts)


def test_a_missing_answer_as_r_writes_it(data):
    study = air_eval.decompose(None, data / "cases/questions.json", data / "cases/scene_graphs.json")
    answers = read_answers(data / "cases/missing_as_na.csv", study.catalog)
    assert (answers.correct.mean(), answers.left_out) == (2 / 3, {"missing answers": 1})
