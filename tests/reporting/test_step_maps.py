"""Step maps and replies in `air show` and the report. The explorer's part is in test_explorer.py."""

import json
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from air_eval.formats.bundle import Attended, write_bundle
from air_eval.reporting.views import ReplyView
from air_eval.text.passage import Passage
from air_eval.workflow import report as report_module
from tests.core import step_world

SHAPE = (4, 6)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Random steps on boxes and masks, with each source's maps and their dense scores."""
    rng = np.random.default_rng(3)
    questions = step_world.random_questions(rng, 60, masks=True)
    study = air_eval.decompose(tmp_path_factory.mktemp("world") / "study", steps=questions)
    steps = pd.DataFrame(
        [(q["question_id"], q["image"], step["operation"]) for q in questions for step in q["steps"]],
        columns=["question_id", "image", "operation"],
    )
    maps, expected = {}, {}
    for name in ("A", "B"):
        maps[name] = step_world.random_maps(rng, questions, SHAPE)
        answers = {question_id: rng.random() for question_id in maps[name]}
        arrays = step_world.stacked(maps[name], SHAPE)
        air_eval.score(study, arrays, name=name, frames="steps", answers=answers)
        scores = dict(
            zip(("whole", "own", "specificity"), step_world.expected_scores(questions, maps[name]).T)
        )
        expected[name] = steps.assign(**scores, performance=steps["question_id"].map(answers))
    air_eval.score(study, {q["question_id"]: rng.random(SHAPE) for q in questions}, name="plain")
    return questions, maps, expected, air_eval.report(study, questions=5)


def rows(report, stem, label):
    table = report.tables[stem]
    return table[table["block"] == label].set_index("Attention")


def test_own_step_stands_beside_the_whole_map_of_the_same_steps(world):
    *_, expected, report = world
    for name, steps in expected.items():
        scored, mapped = steps.dropna(subset="whole"), steps.dropna(subset="own")
        measures = {
            "Own step": mapped["own"],
            "Whole map": mapped["whole"],
            "Specificity": steps["specificity"].dropna(),
            "With a map": scored["own"].notna(),
        }
        for label, values in measures.items():
            row = rows(report, "step-scores", label).loc[name]
            for column, own in [*values.groupby(steps["operation"]), ("all", values)]:
                assert (row[column], row[f"{column}_n"]) == pytest.approx((own.mean(), len(own)), abs=1e-5)
            assert row["all_low"] < row["all"] < row["all_high"]
    assert set(report.tables["step-scores"]["Attention"]) == {"A", "B"}
    assert not [name for name in report.files if name.startswith("metric-")]


def test_differences_are_paired_on_the_steps_that_both_sides_score(world):
    *_, expected, report = world
    a, b = expected["A"], expected["B"]
    study = air_eval.open_study(report.path.parents[1])
    for label, name, gaps, second, metric in (
        ("Own step", "A, minus its whole map", a["own"] - a["whole"], "A", "own_step"),
        ("Own step", "A, minus B", a["own"] - b["own"], "B", "own_step"),
        ("Specificity", "A, minus B", a["specificity"] - b["specificity"], "B", "specificity"),
        ("Own step", "A, minus center (baseline)", None, "center", "own_step"),
    ):
        found = rows(report, "step-differences", label).loc[name, ["all", "all_n", "all_low", "all_p"]]
        compared = air_eval.compare(study, "A", second, metric=metric).iloc[-1]
        assert found.tolist() == pytest.approx(compared[["difference", "n", "low", "p"]].tolist())
        if gaps is not None:
            assert found.tolist()[:2] == pytest.approx([gaps.mean(), gaps.count()], abs=1e-5)


def test_many_sources_are_compared_with_the_first_and_each_keeps_its_own_marks(tables_of):
    rng = np.random.default_rng(0)
    questions = step_world.random_questions(rng)
    study = air_eval.decompose(None, steps=questions)
    for name in "ABCDE":
        arrays = step_world.stacked(step_world.random_maps(rng, questions, SHAPE), SHAPE)
        info = air_eval.SourceInfo(supervised=name == "A", warnings=("Doubtful.",) * (name == "C"))
        air_eval.score(study, arrays, name=name, frames="steps", info=info)
    air_eval.score_baseline(study, "shuffled", source="B")
    report = tables_of(study)
    others = ["B", "C (see warning)", "D", "E", "shuffled (baseline)"]
    found = rows(report, "step-differences", "Specificity").index.tolist()
    assert found == [f"A (supervised), minus {other}" for other in others]
    assert b"Warning about C: Doubtful." in report.files["step-maps/step-differences.md"]
    assert "step-correlations" not in report.tables


def test_constants_of_the_released_protocol_count_in_own_step_as_in_air_e_and_the_report_says_so(tables_of):
    cup = {"name": "cup", "x": 2, "y": 2, "w": 9, "h": 9, "attributes": [], "relations": []}
    scenes = {"i": {"width": 24, "height": 18, "objects": {"1": cup}}}
    program = [
        {"operation": "select", "argument": argument, "dependencies": []} for argument in ("cup (1)", "scene")
    ]
    questions = {"q": {"imageId": "i", "question": "Which?", "answer": "cup", "semantic": program}}
    study = air_eval.decompose(None, questions, scenes, cooccurrence=scenes, protocol="released")
    air_eval.score(study, {"q": np.random.default_rng(0).random((2, *SHAPE))}, name="A", frames="steps")
    assert study.scores("A")["air_e"].iloc[1] == 1
    report = tables_of(study)
    assert report.tables["step-scores"]["select_n"].tolist() == [2, 2, 0, 2]
    assert report.tables["maps-against-whole"]["1"].tolist() == [0, 0]
    assert b"in the means of AiR-E and of own step" in report.files["index.html"]


def test_correlations_have_a_point_for_each_question_with_such_a_step(world):
    *_, expected, report = world
    steps = expected["B"].query("operation == 'find'").dropna(subset="own")
    for label, column in {"Own step": "own", "Whole map": "whole", "Specificity": "specificity"}.items():
        points = steps.groupby("question_id")[[column, "performance"]].mean().dropna()
        found = rows(report, "step-correlations", label).loc["B"]
        r = stats.pearsonr(points[column], points["performance"]).statistic
        assert (found["find"], found["find_n"]) == pytest.approx((r, len(points)), abs=1e-5)


def test_each_cell_of_the_matrix_is_one_steps_map_on_one_step(world):
    questions, maps, _, report = world
    cells = []
    for question in questions:
        own = {step: one for step, one in enumerate(maps["A"][question["question_id"]]) if one is not None}
        for owner, one in own.items():
            whole = step_world.on_steps(question["steps"], np.mean(list(own.values()), axis=0))
            for step, score in enumerate(step_world.on_steps(question["steps"], one)):
                cells.append((owner, step, score, score - whole[step]))
    cells = pd.DataFrame(cells, columns=["owner", "step", "steps", "whole"]).dropna()
    for kind in ("steps", "whole"):
        table = report.tables[f"maps-against-{kind}"].set_index("Attention")
        for (owner, step), values in cells.groupby(["owner", "step"])[kind]:
            found = table.loc[f"A, map of step {owner}", [f"{step}", f"{step}_n"]].tolist()
            assert found == pytest.approx([values.mean(), len(values)], abs=1e-5)


def test_the_figure_counts_every_cell_and_gives_no_colour_to_few_images(named_study, monkeypatch):
    figures = {}
    monkeypatch.setattr(
        report_module,
        "figure_files",
        lambda stem, figure: {f"{stem}.png": figures.update({stem: figure}) or b"", f"{stem}.pdf": b""},
    )
    table = air_eval.report(named_study, out=named_study.path.with_name("undrawn")).tables[
        "maps-against-steps"
    ]
    (axes,) = [
        axes for axes in figures["spatiotemporal"].axes if axes.get_title("right") == "reads, step maps"
    ]
    own = table[table["Attention"].str.startswith("reads")]
    counts, images = (own[[f"{step}_{field}" for step in range(3)]].to_numpy() for field in ("n", "images"))
    written = [text.get_text() for text in axes.texts if text.get_text().startswith("n ")]
    assert written == [f"n {count}" for count in counts[counts > 0]]
    assert (counts > 0)[images < 5].any()
    np.testing.assert_array_equal(axes.collections[0].get_array()[..., 3] == 0, images < 5)


def test_the_tables_are_in_the_document_for_latex(world, pdflatex):
    report = world[-1]
    assert rb"\input{step-maps/step-differences}" in report.files["tables.tex"]
    assert "Overfull" not in pdflatex(report.path.with_name("tables.tex"))


def test_a_study_without_step_maps_does_not_speak_of_them(paper_study, paper_report):
    assert not [name for name in paper_report.files if "step" in name]
    assert b"Specificity is" not in paper_report.files["index.html"]
    shown = air_eval.show(paper_study, "001", sources=["A-x"], out=paper_study.path.with_name("plain.svg"))
    assert shown.scores.columns.tolist() == ["source", "marks", "step", "air_e"]


def brightest(axes):
    """Where in the scene a tile is brightest."""
    pixels = np.asarray(axes.images[0].get_array()).sum(axis=2)
    y, x = np.unravel_index(pixels.argmax(), pixels.shape)
    return int(x / pixels.shape[1] * 2), int(y / pixels.shape[0] * 2)


def test_show_draws_each_step_with_its_own_map_and_marks_a_step_without(named_study, tmp_path):
    shown = air_eval.show(named_study, "q0", sources=["reads"], out=tmp_path / "figure.png")
    whole, cup, plate, lacking = shown.figure.axes[4:]
    assert [brightest(axes) for axes in (whole, cup, plate)] == [(1, 0), (0, 0), (1, 1)]
    assert np.ptp(np.asarray(lacking.images[0].get_array())) == 0
    assert [text.get_text() for text in lacking.texts] == ["no map of its own"]
    stored = named_study.scores("reads").query("question_id == 'q0'")
    columns = ["air_e", "own_step", "specificity"]
    np.testing.assert_allclose(shown.scores[columns], stored[columns])
    assert shown.scores["words"].tolist() == ["red cup", "plate", ""]
    assert shown.scores["has_map"].tolist() == [True, True, False]
    texts = {text.get_text() for text in shown.figure.texts}
    assert {"“red cup”", f"own step {stored['own_step'].iloc[1]:.2f}"} <= texts


def test_a_map_that_was_not_kept_is_not_called_missing(named_study, tmp_path):
    shown = air_eval.show(named_study, "q0", sources=["unkept"], out=tmp_path / "figure.svg")
    assert shown.scores["has_map"].tolist() == [True, True, False]
    assert sum(text.get_text().endswith(", no map kept") for text in shown.figure.texts) == 2


def test_the_command_gives_step_maps_and_replies_and_animates_them_beside_layers(named_study, tmp_path):
    def run(*options):
        arguments = ["show", str(named_study.path), "q0", "--out", str(tmp_path / "a.png"), "--replace"]
        return CliRunner().invoke(app, [*arguments, *options], catch_exceptions=False).stdout

    printed = run("--source", "writes", "--source", "center", "--animate")
    assert "none of its own" in printed
    assert "Reply of writes: I see a <b>plate" in printed
    alone = Image.open(tmp_path / "a.gif")
    assert alone.n_frames == 3
    result = json.loads(run("--source", "reads", "--source", "center", "--animate", "--json"))
    assert [row["has_map"] for row in result["scores"]] == [True, True, False, None, None, None]
    assert Image.open(tmp_path / "a.gif").height > 1.3 * alone.height


def test_a_reply_is_drawn_with_the_words_that_mention_steps_marked(named_study, tmp_path):
    shown = air_eval.show(named_study, "q0", sources=["writes"], out=tmp_path / "figure.png")
    texts = shown.figure.texts
    marked = [(a.get_text(), b.get_text()) for a, b in pairwise(texts) if a.get_bbox_patch()]
    assert marked == [("plate", "1"), ("red", "cup"), ("cup", "0"), ("plate", "1")]
    assert shown.scores["words"].tolist() == ["red cup", "plate", ""]
    assert np.asarray(Image.open(shown.paths[0]).convert("L"))[:, -4:].min() == 255


def test_a_reply_without_words_is_shown_as_it_is(tmp_path):
    question = {"question_id": "q", "image": "i", "width": 9, "height": 9, "regions": [{"box": [0, 0, 4, 4]}]}
    study = air_eval.decompose(None, steps=[question])
    reply = Passage("…", np.zeros((0, 2), int), np.zeros((0, 2, 2)))
    write_bundle(tmp_path / "mute.npz", [Attended("q", np.eye(2), reply=reply)])
    air_eval.score(study, tmp_path / "mute.npz")
    assert air_eval.show(study, "q").replies == {"mute": "…"}


def test_a_shortened_reply_counts_what_it_leaves_out():
    reply = ReplyView([("A ", ()), ("red cup", (0,)), (" stands here.", ())])
    assert reply.shortened(22) is reply
    assert reply.shortened(5).pieces == [("A ", ()), ("red", (0,)), ("… [17 more characters]", ())]
