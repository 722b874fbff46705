"""Labels, captions and bold say what the numbers are."""

import io

import numpy as np
import pandas as pd
import pytest

import air_eval
from air_eval import AirError
from tests.core.samples import QUESTIONS, SCENES, air, question, thing


def block(report, stem, label):
    table = report.tables[stem]
    return table[table["block"] == label].set_index("Attention")


def test_the_most_accurate_model_is_shown_as_that_whatever_its_probabilities(
    new_study, add_source, tables_of
):
    study = new_study()
    for name, right, likely in (("A-unsure", 40, 0.2), ("A-sure", 20, 0.9)):
        answers = {
            f"{n:03}": {"prediction": "yes" if n < right else "no", "p_correct": likely if n < right else 0.1}
            for n in range(60)
        }
        add_source(study, name, answers=answers)
    add_source(study, "A-bare", answers={f"{n:03}": 0.4 for n in range(60)})
    report = tables_of(study)
    accuracy, probability = (
        block(report, "all-sources", label)["all"] for label in ("Accuracy", "Probability")
    )
    assert accuracy.to_dict() == pytest.approx({"A-unsure": 2 / 3, "A-sure": 1 / 3})
    assert probability.to_dict() == pytest.approx({"A-unsure": 1 / 6, "A-sure": 11 / 30, "A-bare": 0.4})
    assert [record.accuracy for record in study.sources.values()] == [*accuracy, None]
    assert report.tables["by-outcome"]["Attention"].tolist() == ["A-unsure", "A-sure"]
    assert b"no accuracy for A-bare" in report.files["tables/table-1.md"]
    assert b"r is with the probability given to the right answer" in report.files["tables/table-2.md"]
    assert set(report.tables["table-2"]["performance"]) == {"probability"}


def test_an_answer_without_a_probability_counts_in_accuracy_alone(new_study, add_source, tables_of):
    study = new_study()
    answers = {"question_id": ["000", "001"], "prediction": ["yes", "no"], "p_correct": [0.8, None]}
    add_source(study, "A", answers=pd.DataFrame(answers))
    report = tables_of(study)
    assert block(report, "all-sources", "Accuracy").loc["A", ["questions", "all"]].tolist() == [2, 0.5]
    assert block(report, "all-sources", "Probability").loc["A", ["questions", "all"]].tolist() == [1, 0.8]


@pytest.mark.parametrize(("questions", "is_bold"), [(12, False), (60, True)])
def test_nothing_is_bold_on_under_five_images(new_study, add_source, tables_of, questions, is_bold):
    study = new_study()
    for name in ("A-1", "A-2"):
        add_source(study, name, range(questions), answered=False)
        selects = study.scores(name).query("operation == 'select'").groupby("question_id")["air_e"].mean()
        add_source(
            study, name, range(questions), answers=selects.dropna().rank(pct=True).to_dict(), replace=True
        )
    report = tables_of(study)
    assert report.tables["table-2"]["select"].min() > 0.8
    for stem, mark in (("table-1", rb"\textbf"), ("table-2", b"{*}"), ("all-sources", b"{*}")):
        assert (mark in report.files[f"tables/{stem}.tex"]) == is_bold
    assert is_bold or b"no bold where there is no test" in report.files["tables/table-1.tex"]


def test_a_time_bin_with_fewer_questions_says_so(new_study, tables_of):
    study = new_study()
    maps = {f"{n:03}": np.stack([np.eye(3), np.eye(3) * (n > 0)]) for n in range(3)}
    air_eval.score(study, maps, name="A")
    table = tables_of(study).files["breakdowns/spatiotemporal.md"].decode()
    assert "A, 3 questions" in table
    assert "A, glimpse 1 |" in table
    assert "A, glimpse 2 (n = 2) |" in table


@pytest.mark.parametrize(("protocol", "in_no_mean"), [("corrected", 1), ("released", 0)])
def test_only_steps_without_a_score_are_left_out(tables_of, protocol, in_no_mean):
    questions = QUESTIONS | {"5": question("1", ("select", "unicorn (-)"))}
    study = air_eval.decompose(None, questions, SCENES, protocol=protocol)
    scores = air_eval.score(study, dict.fromkeys(questions, np.eye(3))).scores
    report = tables_of(study)
    steps = report.tables["left-out"].query("what.str.startswith('steps')")
    assert steps["count"].sum() == scores["air_e"].isna().sum() == in_no_mean
    assert (b"1 step with no region scores a constant" in report.files["sources/left-out.md"]) == (
        not in_no_mean
    )


def test_a_question_is_left_out_once(new_study, tables_of):
    study = new_study()
    trials = [
        {"question_id": key, "subject": person, "X": [80], "Y": [70], "subject_answer": said}
        for key, answers in {"000": ["yes", "no"], "001": ["yes", "yes"]}.items()
        for person, said in enumerate(answers)
    ]
    air_eval.score_gaze(study, trials)
    counts = tables_of(study).tables["left-out"].query("what.str.startswith('questions')")
    assert counts.groupby("From")["count"].sum().to_dict() == {"H-Cor": 59, "H-Inc": 59, "H-Tot": 58}
    assert sum(study.sources["H-Cor"].left_out.values()) == 59


def test_a_warning_stands_beside_its_sources_numbers_everywhere(new_study, add_source, tmp_path):
    study, rng = new_study(tmp_path / "study"), np.random.default_rng(0)
    maps = {f"{n:03}": rng.normal(size=(4, 4)) for n in range(60)}
    air_eval.score(study, maps, name="A-logits", answers={key: rng.random() for key in maps})
    add_source(study, "A-fine")
    add_source(study, "B-fine")
    text = "60 of 60 maps have negative values"
    files = air_eval.report(study.folder, questions=2).files
    for name, content in files.items():
        if name.endswith((".md", ".tex", ".csv", ".html")) and "left-out" not in name:
            assert (text.encode() in content) == (b"A-logits" in content), name
    rows = pd.read_csv(io.BytesIO(files["tables/table-1.csv"])).dropna(subset="warnings")
    assert set(zip(rows["Attention"], rows["marks"])) == {("A-logits", "see warning")}
    for command in (["compare", "A-logits", "center"], ["correlate"], ["show", "000"]):
        assert text in air(command[0], study.folder, *command[1:]).stdout, command
    assert text in air_eval.export(study, "A-logits")["warnings"][0]
    assert text in (study.folder / "correlations.csv").read_text(encoding="utf-8")
    assert text in air_eval.show(study, "000").figure.texts[1].get_text().replace("\n", " ")


def test_a_readers_doubts_go_to_the_sources_that_they_concern(new_study, tmp_path):
    study = new_study()
    (tmp_path / "answers").mkdir()
    for name, said in (("a", "yes"), ("b", "no")):
        np.savez(tmp_path / name, **{f"{n:03}": np.arange(2.0) for n in range(30)})
        rows = "".join(f"{n:03},{said if n else 'yes'}\n" for n in range(30))
        (tmp_path / f"answers/{name}.csv").write_text(f"question_id,prediction\n{rows}")
    boxes = {f"i{n}": [[0, 0, 90, 90], [50, 50, 380 if n else 900, 190]] for n in range(10)}
    scored = air_eval.score(study, sorted(tmp_path.glob("*.npz")), boxes=boxes, answers=tmp_path / "answers")
    first, second = (" ".join(record.info.warnings) for record in scored.sources)
    assert "scene's edge" in first
    assert "scene's edge" in second
    assert "answers are right" in first
    assert "answers are right" not in second
    air_eval.score_baseline(study, "shuffled", source="a")
    warnings = air_eval.compare(study, "shuffled", "proposals").attrs["warnings"]
    assert ["scene's edge" in text for text in warnings] == [True, True]


def test_a_signed_frame_of_a_positive_map_is_a_warning(new_study):
    (record,) = air_eval.score(new_study(), {"000": np.stack([np.eye(3) - 0.5, np.eye(3) + 2])}).sources
    assert "1 of 1 maps have negative values" in record.info.warnings[0]


def test_blank_flags_do_not_raise_the_accuracy(new_study, add_source):
    study, ids = new_study(), [f"{n:03}" for n in range(60)]
    flags = pd.DataFrame({"question_id": ids, "correct": [1, None, None] * 20})
    add_source(study, "words", answers=flags.assign(prediction=["yes", "no", "no"] * 20))
    add_source(study, "alone", answers=flags)
    assert study.sources["words"].accuracy == pytest.approx(1 / 3)
    assert "40 of 60 answers are missing" in study.sources["alone"].info.warnings[0]


@pytest.mark.parametrize(
    ("columns", "accuracy", "warning"),
    [
        ({}, 0.5, "1 of 3 answers are missing"),
        ({"correct": [1, 0, 0]}, 1 / 3, "1 missing answers count as wrong"),
    ],
)
def test_peoples_missing_answers_are_said_beside_their_accuracy(new_study, columns, accuracy, warning):
    table = pd.DataFrame({"question_id": "000", "subject": ["a", "b", "c"], "x": 80, "y": 70} | columns)
    everyone = air_eval.score_gaze(
        new_study(), table.assign(answer=["yes", "no", "NA"]), layout=air_eval.TableLayout("pixels")
    ).sources[0]
    assert everyone.accuracy == pytest.approx(accuracy)
    assert warning in " ".join(everyone.info.warnings)


def test_log_probabilities_are_refused(new_study):
    weights = np.random.default_rng(0).dirichlet(np.ones(16)).reshape(4, 4)
    with pytest.raises(AirError, match="logarithms of attention"):
        air_eval.score(new_study(), {"000": np.log(weights)})
    with pytest.raises(AirError, match="logarithms of attention"):
        air_eval.score_maps(new_study(), ["000"], np.log(weights)[None])


@pytest.mark.parametrize("protocol", ["corrected", "released"])
def test_a_few_objects_outside_their_scene_are_counted_and_many_refused(protocol):
    objects = {str(n): thing("cat", 5 * n, 3 * n, 8, 8) for n in range(19)}
    lost = {"a": thing("dog", 100, 10, 5, 5), "b": thing("dog", 10, 10, 0, 5)}
    asked = {"q": question("1", ("select", "cat (1)")), "r": question("2", ("select", "dog (21)"))}
    scenes = SCENES | {"1": {"width": 100, "height": 60, "objects": objects | lost}}
    summary = air_eval.decompose(None, asked, scenes, protocol=protocol).manifest.summary
    assert summary.objects_left_out == {"a box outside the scene": 1, "a box with no area": 1}
    scenes["1"] = {"width": 50, "height": 30, "objects": objects}
    scenes |= {f"unasked {n}": SCENES["2"] for n in range(500)}
    with pytest.raises(AirError, match=r"9 of the 21 objects.*a box outside the scene.*50×30"):
        air_eval.decompose(None, asked, scenes, protocol=protocol)
