import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from air_eval.errors import AirError
from air_eval.grading.answers import grade, read_answers
from air_eval.grading.rules import GRADINGS, Rule, credit, normaliser
from air_eval.steps.ids import UNKNOWN, Catalog


def catalog_of(grading, *accepted):
    """Its questions are "0", "1", …"""
    first = pa.chunked_array([[own[0] if own else None for own in accepted]], pa.string())
    several = pa.chunked_array([list(accepted)], pa.list_(pa.string()))
    ids = list(map(str, range(len(accepted))))
    return Catalog(ids, np.zeros(len(ids), int), ["i"], np.array([[9, 9]]), first, several, grading)


@pytest.mark.parametrize(
    ("said", "right", "by_exact", "by_mm_gcot", "by_vqa"),
    [
        (" Yes. ", ["yes"], 1, 1, 1),
        ("The two dogs!", ["2 dogs"], 0, 0, 1),
        ("U.S.", ["us"], 0, 1, 1),
        ("couch", ["sofa", "Couch"], 1, 1, 1),
        ("It is red", ["red"], 0, 0, 0),
        ("(A)", ["A"], 0, 0, 1),
        ("the", ["A"], 0, 0, 0),
        ("", ["A"], 0, 0, 0),
        ("", ["?"], 0, 0, 0),
        ("n/a", ["no", "N/A"], 1, 1, 1),
        ("N/A", ["N"], np.nan, np.nan, np.nan),
        (None, ["yes"], np.nan, np.nan, np.nan),
        ("yes", [], np.nan, np.nan, np.nan),
    ],
)
def test_what_each_rule_forgives(said, right, by_exact, by_mm_gcot, by_vqa):
    rules = ("exact", "mm-gcot", "vqa", "vqa-consensus")
    found = [credit(catalog_of(rule, right), [0], [said])[0] for rule in rules]
    np.testing.assert_array_equal(found, [by_exact, by_mm_gcot, by_vqa, by_vqa])


def test_consensus_gives_part_credit():
    catalog = catalog_of("vqa-consensus", *[["2"] * 7 + ["three"] * 2 + ["4"]] * 4)
    answers = read_answers(dict(zip("0123", ["two", "3", "four", "5"])), catalog)
    assert answers.correct == pytest.approx([1, 0.6, 0.3, 0])


def test_an_unknown_question_has_no_credit():
    assert np.isnan(credit(catalog_of("vqa", ["yes"]), [UNKNOWN], ["yes"])).all()


def test_a_repeated_answer_must_agree_under_the_studys_rule():
    twice = [{"id": "0", "prediction": text} for text in ("two", "2")]
    assert read_answers(twice, catalog_of("vqa", ["2"])).left_out == {"repeated answers": 1}
    with pytest.raises(AirError, match="given twice"):
        read_answers(twice, catalog_of("exact", ["2"]))


WORDS = st.sampled_from(["2", "Two.", "a dog", "dog", "N/A", "NaN", "n", "A"])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.sampled_from(["exact", "vqa", "vqa-consensus", "mm-gcot"]),
    st.lists(st.tuples(WORDS | st.none() | st.just(""), st.lists(WORDS, max_size=6)), max_size=6),
)
def test_attending_and_scoring_give_the_same_credit(rule, rows):
    said, right = zip(("yes", ["yes"]), *rows)
    catalog = catalog_of(rule, *right)
    scored = grade(catalog.ids, said, None, catalog, "bundle")
    attended = zip(catalog.ids, credit(catalog, range(len(said)), said))
    assert dict(zip(scored.question_ids, scored.correct)) == {i: c for i, c in attended if not np.isnan(c)}


def test_a_rule_of_ones_own(monkeypatch):
    monkeypatch.setitem(GRADINGS, "initial", Rule(lambda text: text[:1].upper()))
    catalog = catalog_of("initial", ["B"], ["C"])
    assert read_answers({"0": "b) a bird", "1": "d"}, catalog).correct.tolist() == [1, 0]
    assert normaliser(catalog)("bird") == "B"
    with pytest.raises(AirError, match="built-in"):
        GRADINGS["VQA"] = Rule(str)
