import io
import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import air_eval
from air_eval import SourceInfo
from air_eval.analysis.metrics import METRICS

HUMAN = SourceInfo("human")
NAMES = ["=cmd|x", "../up/[a]_b", "<img src=x>&50% $a$", "注意-é"]


def block(report, stem, label):
    table = report.tables[stem]
    return table[table["block"] == label].set_index("Attention")


def steps_of(study, name, numbers=range(60)):
    scores = study.scores(name)[["question_id", "step", "air_e"]]
    steps = scores.merge(study.steps, on=["question_id", "step"])
    return steps[steps["question_id"].astype(int).isin(numbers)]


def test_each_family_gets_a_score_table_then_a_correlation_table(paper_report):
    assert paper_report.contents.to_numpy().tolist() == [["A", 1, 2, 6, 27], ["B", 3, 4, 5, 22]]
    assert block(paper_report, "table-1", "AiR-E").index.tolist() == [
        "H-Tot",
        "H-Inc",
        "A-x",
        "A-y",
        "oracle",
        "center",
    ]
    assert block(paper_report, "table-1", "Accuracy").index.tolist() == ["H-Tot", "A-x"]
    assert paper_report.tables["table-4"]["Attention"].tolist() == ["H-Tot", "B-x"]
    for name in (
        "tables/table-4.md",
        "tables/table-4.csv",
        "findings.md",
        "operations.pdf",
        "spatiotemporal.png",
    ):
        assert (paper_report.path.parent / name).read_bytes() == paper_report.files[name]


@pytest.mark.parametrize("name", ["H-Tot", "B-x"])
def test_all_rows_of_a_table_are_on_the_questions_that_they_share(paper_study, paper_report, name):
    steps = steps_of(paper_study, name, range(6, 36))
    steps = steps.dropna(subset="air_e")
    performance = paper_study.answers(name).set_index("question_id")["performance"]
    correlations = paper_report.tables["table-4"].set_index("Attention")
    for operation, own in steps.groupby("operation", observed=True):
        assert block(paper_report, "table-3", "AiR-E").loc[name, operation] == pytest.approx(
            own["air_e"].mean()
        )
        asked = performance[own["question_id"].unique()]
        rows = {"Accuracy": asked} if name == "H-Tot" else {"Accuracy": asked > 0.3, "Probability": asked}
        for label, values in rows.items():
            assert block(paper_report, "table-3", label).loc[name, operation] == pytest.approx(values.mean())
        means = own.groupby("question_id")["air_e"].mean().dropna()
        r = stats.pearsonr(means, performance[means.index]).statistic
        assert correlations.loc[name, operation] == pytest.approx(r, abs=1e-6)


def test_the_table_of_all_sources_agrees_with_correlate(paper_study, paper_report):
    table = block(paper_report, "all-sources", "Pearson's r")
    for row in air_eval.correlate(paper_study).query("n > 0").itertuples():
        found = table.loc[row.source, [row.operation + ending for ending in ("", "_low", "_high", "_n")]]
        np.testing.assert_allclose(found.astype(float), [row.r, row.low, row.high, row.n])


def test_a_star_marks_significant_correlations_of_either_sign(new_study, add_source, tables_of):
    study = new_study()
    for name, sign in (("A-up", 1), ("A-down", -1)):
        add_source(study, name, answered=False)
        ranks = (sign * study.scores(name).groupby("question_id")["air_e"].mean().dropna()).rank(pct=True)
        add_source(study, name, answers=ranks.to_dict(), replace=True)
    add_source(study, "A-none")
    up, down, unrelated = (row.cells[-1] for row in tables_of(study).main["table-2"].rows)
    assert (up.value > 0, down.value < 0) == (True, True)
    assert [(cell.mark, cell.bold) for cell in (up, down, unrelated)] == [
        ("*", False),
        ("*", False),
        ("", False),
    ]


def test_breakdowns_equal_a_plain_group_by(paper_study, paper_report):
    steps = steps_of(paper_study, "H-Tot").merge(paper_study.questions[["question_id", "type"]])
    steps = steps.merge(paper_study.answers("H-Tot")[["question_id", "performance"]]).dropna(subset="air_e")
    sizes = pd.cut(
        steps["region_area"], [0, 0.01, 0.05, 0.2], right=False, labels=["under 1%", "1–5%", "5–20%"]
    )
    groups = {
        "by-type": steps["type"],
        "by-depth": steps["depth"].astype(str),
        "by-region-size": sizes,
        "by-outcome": np.where(steps["performance"] > 0.5, "right", "wrong"),
    }
    for stem, labels in groups.items():
        row = paper_report.tables[stem].set_index("Attention").loc["H-Tot"]
        for label, mean in steps.groupby(labels, observed=True)["air_e"].mean().items():
            assert row[label] == pytest.approx(mean, abs=1e-6), stem


def test_an_unsure_but_right_answer_counts_as_right(new_study, add_source, tables_of):
    study = new_study()
    answers = pd.DataFrame(
        {"question_id": ["000", "001"], "prediction": ["Yes.", "no"], "probability": [0.3, 0.2]}
    )
    add_source(study, "A", answers=answers)
    report = tables_of(study)
    assert report.tables["by-outcome"].loc[0, ["right_n", "wrong_n"]].tolist() == [2, 3]
    assert b"A has answers to 2 of 45 questions" in report.files["tables/table-1.md"]
    assert report.tables["all-sources"]["questions"].tolist() == [45, 45, 2, 2, 2]
    assert b"Bold" not in report.files["tables/table-1.md"]


def test_groups_of_people_do_not_repeat_everyones_accuracy(new_study, add_source, tables_of):
    study = new_study()
    shares = {f"{number:03}": number / 60 for number in range(60)}
    add_source(study, "H-Inc", range(20), answers=shares, info=SourceInfo("human", all_were_right=False))
    add_source(study, "H-Tot", answers=shares, info=HUMAN)
    add_source(study, "H-Other", range(20), info=HUMAN)
    for name in ("A-1", "A-2"):
        add_source(study, name, answers=shares)
    report, expected = tables_of(study), ["H-Tot", "H-Other", "A-1", "A-2"]
    assert block(report, "table-1", "Probability").index.tolist() == expected[2:]
    assert block(report, "table-1", "Accuracy").index.tolist() == expected[:2]
    assert report.tables["table-2"]["Attention"].tolist() == expected
    assert "H-Inc" in block(report, "all-sources", "Pearson's r").index
    air_eval.remove(study, "H-Tot")
    assert block(tables_of(study), "all-sources", "Accuracy").index.tolist() == ["H-Other"]


def test_a_metric_says_where_signed_maps_leave_it_undefined(new_study, tables_of, caplog):
    study, rng = new_study(), np.random.default_rng(0)
    for name, signed in (("some", 2), ("all", 60)):
        maps = {f"{number:03}": rng.random((4, 4)) - 0.5 * (number < signed) for number in range(60)}
        air_eval.score(study, maps, name=name, metrics=["mass"], answers=dict.fromkeys(maps, 0.5))
    note = "undefined for signed maps: some has no value for 2 of 45 questions"
    assert note in tables_of(study).files["tables/metric-mass.md"].decode()
    for command in (air_eval.correlate, partial(air_eval.compare, first="some", second="center")):
        caplog.clear()
        command(study, metric="mass")
        assert note in caplog.text
    with pytest.raises(air_eval.AirError, match="undefined for signed maps: all"):
        air_eval.compare(study, "all", "center", metric="mass")


def test_a_metric_that_another_process_registered_is_named(new_study, add_source, tables_of, monkeypatch):
    study = new_study()
    with monkeypatch.context() as patch:
        patch.setitem(METRICS, "mine", METRICS["mass"])
        add_source(study, "A", metrics=["mine"])
    assert "mine has no table" in tables_of(study).notes[0]


def test_a_report_names_files_but_never_their_folders(new_study, tables_of, tmp_path):
    (folder := tmp_path / "private, Q. Smith").mkdir()
    study = new_study(folder / "study")
    (folder / "boxes.json").write_text('{"i0": [[0, 0, 90, 90], [50, 50, 380, 190]]}')
    np.savez(folder / "weights.npz", **{"001": np.arange(2.0)})
    info = SourceInfo(settings={"model": f"{folder}/tuned/", "base": "org/model"})
    air_eval.score(study, folder / "weights.npz", boxes=folder / "boxes.json", info=info, keep_maps=0)
    air_eval.score_baseline(study, "proposals", boxes=folder / "boxes.json", name="detector")
    report = tables_of(study)
    assert not [name for name, content in report.files.items() if re.search(b"private|Smith", content)]
    sources = report.tables["sources"]
    assert sources["from"][:2].tolist() == ["weights.npz", "the proposals baseline of boxes.json"]
    assert sources["settings"][0] == "model: tuned; base: org/model"


def test_time_bins_are_rows_and_depths_are_columns(paper_study, paper_report):
    frames = paper_study.frame_scores("H-Tot").query("frame == 1 and question < 36")
    expected = frames["air_e"][paper_study.steps["depth"].to_numpy()[frames["row"]] == 2].mean()
    table = block(paper_report, "spatiotemporal", "A, 27 questions")
    assert table.loc["H-Tot, 1–2 s", "2"] == pytest.approx(expected)
    assert "A-x" in table.index


def test_tables_carry_their_marks_and_signature(paper_study, paper_report):
    for name in ("tables/table-3.md", "tables/table-3.tex"):
        for text in ("H-Tot (simulated)", "B-x (supervised)", "center (baseline)", "protocol:corrected"):
            assert text in paper_report.files[name].decode()
    assert all(set(table["signature"]) == {paper_study.signature} for table in paper_report.tables.values())
    assert paper_report.tables["metric-mass"]["Attention"].tolist() == ["A-x", "center"]


@pytest.mark.parametrize(
    ("sources", "contents", "note"),
    [
        ({"H-Tot": range(20), "H-Inc": range(5)}, [("humans", 4)], ""),
        ({"A": range(1)}, [("A", 1)], ""),
        ({"A": range(3, 4)}, [("A", 0)], ""),
        ({"A-1": range(30), "A-2": range(30, 60)}, [("A", 0)], "share no question"),
        ({"H-Tot": range(20), "A": range(8, 60)}, [("A", 39), ("humans", 15)], "share 9 of these"),
        ({"H-Tot": range(20), "A": range(6, 60)}, [("A", 10)], ""),
    ],
    ids=["only humans", "one question", "no scored step", "disjoint", "nine shared", "ten shared"],
)
def test_sparse_studies_give_a_report(new_study, add_source, tables_of, sources, contents, note):
    study = new_study()
    for name, numbers in sources.items():
        add_source(study, name, numbers, answered=False, info=HUMAN if name[0] == "H" else None)
    report = tables_of(study)
    assert list(zip(report.contents["family"], report.contents["questions"])) == contents
    assert note in " ".join(report.notes)
    scored = [sum(number % 4 != 3 for number in numbers) for numbers in sources.values()]
    assert not re.search(rb"\bnan\b", b" ".join(report.files[f"tables/table-{n}.md"] for n in (1, 2)))
    assert block(report, "all-sources", "AiR-E")["questions"].tolist() == [*scored, 45]


def test_a_study_of_baselines_alone(new_study, tables_of):
    study = new_study()
    air_eval.score_baseline(study, "uniform")
    assert block(tables_of(study), "table-1", "AiR-E").loc["uniform", "select"] == 0


def test_an_empty_map_takes_its_question_from_the_table_and_a_baseline_does_not(
    new_study, add_source, tables_of
):
    study = new_study()
    add_source(study, "A-1")
    air_eval.score(study, {f"{n:03}": np.eye(3) * (n != 0) for n in range(60)}, name="A-2")
    air_eval.score(
        study, {"001": np.ones(2)}, name="B", boxes={"i0": np.array([[0, 0, 90, 90], [50, 50, 380, 190]])}
    )
    report = tables_of(study)
    assert report.contents["questions"].tolist() == [44, 1]
    assert b"lack some of these questions: proposals" in report.files["tables/table-1.md"]
    assert block(report, "table-3", "AiR-E").index.tolist() == ["B", "center", "proposals"]


@pytest.mark.filterwarnings("error:Glyph")
def test_awkward_names_harm_no_path_spreadsheet_or_latex_file(new_study, add_source, tmp_path, pdflatex):
    study = new_study(tmp_path / "study")
    for name in NAMES:
        add_source(study, name, range(12))
    report = air_eval.report(study, questions=3)
    assert [path.name for path in tmp_path.iterdir()] == ["study"]
    names = pd.read_csv(io.BytesIO(report.files["tables/all-sources.csv"]))["Attention"]
    assert names[:4].tolist() == ["'=cmd|x", *NAMES[1:]]
    assert b"<img src=x>" not in report.files["index.html"]
    assert str(tmp_path).encode() not in report.files["index.html"]
    everything = "".join(
        text.decode() + r"\clearpage"
        for name, text in report.files.items()
        if "/" in name and name.endswith(".tex")
    )
    document = report.path.with_name("tables.tex")
    document.write_text(document.read_text().replace(r"\end{document}", everything + r"\end{document}"))
    assert "Overfull" not in pdflatex(document)


def test_real_humans_change_order_on_shared_questions(data, tables_of):
    gqa = data / "gqa"
    study = air_eval.decompose(
        None, gqa / "questions.json", gqa / "scene_graphs.json", cooccurrence=gqa / "val_scene_graphs.json.gz"
    )
    air_eval.score(study, data / "air_d")
    air_eval.score(study, data / "parity" / "spatial.npz", name="Grid-Random")
    report = tables_of(study)
    assert report.contents["questions"].tolist() == [14]
    own = block(report, "all-sources", "AiR-E")["all"]
    assert own[:3].round(3).tolist() == [3.434, 3.171, 1.704]
    shared = block(report, "table-1", "AiR-E").loc["H-Tot"]
    columns = [name.removesuffix("_n") for name in shared.index if name.endswith("_n") and shared[name]]
    mean = np.average(shared[columns], weights=shared[[f"{name}_n" for name in columns]])
    assert mean == pytest.approx(3.15, abs=0.005)
