"""Who shares a table, which rows it has, and what is bold."""

from itertools import combinations

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import air_eval
from air_eval import SourceInfo
from air_eval.analysis.families import families
from air_eval.analysis.paired_tests import PairedTests
from air_eval.analysis.results import Results
from air_eval.analysis.statistics import paired_differences
from air_eval.study.publishing import publish
from tests.core.samples import air


def source(name, kind="model", group="", on=range(40)):
    questions, unknown = np.isin(np.arange(40), on), np.full(40, np.nan)
    return Results(name, SourceInfo(kind, group=group), {}, questions, questions, unknown, unknown)


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ([source("BLIP"), source("Smol-256M")], {"models": "BLIP Smol-256M"}),
        (
            [source("X"), source("A-1"), source("Y-1"), source("A-2")],
            {"models": "X Y-1", "A": "A-1 A-2"},
        ),
        ([source("A-1"), source("A-2", group="g"), source("B", group="g")], {"A": "A-1", "g": "A-2 B"}),
        ([source("A-1"), source("B", group="A"), source("C")], {"A": "A-1 B", "C": "C"}),
        ([source("A", group="models"), source("B")], {"models": "A B"}),
        ([source("A", group="g"), source("B")], {"g": "A", "B": "B"}),
        (
            [source(name, on=range(20 * (i % 2), 20 + 20 * (i % 2))) for i, name in enumerate("ABCD")],
            {"models": "A C", "models (2)": "B D"},
        ),
        ([source("A"), source("pilot", on=range(3))], {"A": "A", "pilot": "pilot"}),
        ([source("A", on=range(3)), source("B", on=range(3))], {"models": "A B"}),
        (
            [source("H-Tot", "human"), source("L-Tot", "human", "g"), source("A", group="g"), source("B")],
            {"g": "H-Tot L-Tot A", "B": "H-Tot B"},
        ),
        (
            [source("A", group="g"), source("B"), source("mine", "baseline", "g"), source("c", "baseline")],
            {"g": "A mine c", "B": "B c"},
        ),
    ],
    ids=[
        *("no prefix", "a shared prefix", "a group decides", "a group named like a prefix", "evaluated"),
        *("a group of one", "disjoint", "a pilot", "both small", "grouped humans", "a grouped baseline"),
    ],
)
def test_who_shares_a_table(sources, expected):
    found = {family.name: " ".join(own.name for own in family.sources) for family in families(sources)}
    assert list(found.items()) == list(expected.items())


@pytest.mark.parametrize("seed", range(4))
def test_a_quick_test_is_that_of_compare(seed):
    rng = np.random.default_rng(seed)
    images, groups = rng.integers(12, size=90), pd.Categorical(rng.choice(4, 90, p=[0.6, 0.3, 0.07, 0.03]))
    values = list(rng.normal(size=(3, 90)))
    values[2][rng.random(90) < 0.3] = np.nan
    values += [values[0].copy(), values[0] + 1]
    tests = PairedTests(values, images, groups, total=True)
    for first, second in combinations(range(5), 2):
        expected = paired_differences(values[first], values[second], images, groups, total=True)
        np.testing.assert_allclose(tests.test(first, second), expected[["difference", "p"]].T, atol=1e-9)


def test_the_unbeaten_are_those_of_scipys_tests_after_holm():
    rng, counts = np.random.default_rng(0), set()
    for _ in range(60):
        values = rng.normal(size=(4, 15)) + rng.normal(size=(4, 1)) * 0.7
        p = {pair: stats.ttest_rel(*values[list(pair)]).pvalue for pair in combinations(range(4), 2)}
        best, beaten = values.mean(axis=1).argmax(), set()
        for rank, pair in enumerate(sorted(p, key=p.get)):
            if p[pair] >= 0.05 / (6 - rank):
                break
            beaten |= set(pair) - {best} if best in pair else set()
        unbeaten = PairedTests(list(values), np.arange(15)).unbeaten()[:, 0]
        assert unbeaten.tolist() == [i not in beaten for i in range(4)]
        counts.add(len(beaten))
    assert counts == {0, 1, 2, 3}


def test_a_source_that_loses_on_every_image_is_beaten():
    accuracies = [np.ones(12), np.zeros(12), np.arange(12) % 2.0]
    assert PairedTests(accuracies, np.arange(12)).unbeaten()[:, 0].tolist() == [True, False, False]


@pytest.fixture(scope="module")
def ranked(new_study, add_source, tmp_path_factory):
    """`good` and `alike` look at the plates' strip and are mostly right; `poor` does neither."""
    study, rng = new_study(tmp_path_factory.mktemp("ranked") / "study"), np.random.default_rng(0)
    for name, weight in (("good", 1), ("alike", 1), ("poor", -1)):
        maps = {
            f"{n:03}": 2 + rng.random((4, 1)) + weight * np.array([[0], [1], [2], [0]]) for n in range(60)
        }
        answers = {key: "yes" if rng.random() < 0.5 + 0.4 * weight else "no" for key in maps}
        air_eval.score(study, maps, name=name, answers=answers)
    air_eval.score_baseline(study, "oracle")
    return study


def test_a_main_table_is_whole_and_bold_for_the_unbeaten(ranked, tables_of):
    report = tables_of(ranked)
    table = report.main["table-1"]
    assert table.columns == ["compare", "query", "relate", "select", "verify", "all"]
    for block in table.blocks:
        assert [row.label for row in block.rows if row.cells[-1].bold] == ["good", "alike"], block.label
    cell, scores = table.rows[0].cells[-1], ranked.scores("good")["air_e"]
    assert cell.value == pytest.approx(scores.mean())
    text = report.files["tables.md"].decode()
    assert f"**{cell.value:.3f}** [{cell.low:.3f}, {cell.high:.3f}] |" in text
    assert f"| {scores.count()} |\n| Accuracy" in text
    assert "[" not in report.files["plain/table-1.md"].decode()
    assert sorted(name for name in report.files if "/" not in name and ".p" not in name) == [
        *("findings.md", "index.html", "tables.md", "tables.tex")
    ]


def test_chosen_rows_come_in_their_order_and_leave_the_studys_report(ranked, tables_of):
    whole = tables_of(ranked)
    printed = air(
        "report", ranked.folder, *["--source", "poor", "--source", "center", "--source", "good"]
    ).stdout
    assert "good scores above poor" in printed
    rows = pd.read_csv(ranked.folder / "report-chosen/tables/table-1.csv").query("block == 'AiR-E'")
    assert rows["Attention"].tolist() == ["poor", "center", "good"]
    assert b"alike" not in (ranked.folder / "report-chosen/tables.md").read_bytes()
    assert all((whole.path.parent / name).read_bytes() == content for name, content in whole.files.items())


@pytest.mark.parametrize(
    ("names", "message"),
    [(["good", "good"], "given twice"), (["god"], "no source 'god'"), (["center"], "at least one")],
)
def test_a_wrong_choice_is_refused(ranked, names, message):
    with pytest.raises(air_eval.AirError, match=message):
        air_eval.report(ranked, sources=names)


def test_chosen_sources_must_share_a_question(new_study, add_source):
    study = new_study()
    add_source(study, "A", range(30))
    add_source(study, "B", range(30, 60))
    with pytest.raises(air_eval.AirError, match="share no scored question: A has 23, B has 22"):
        air_eval.report(study, sources=["A", "B"])


def test_a_report_of_the_earlier_layout_is_replaced(new_study, add_source, tables_of, tmp_path):
    add_source(study := new_study(tmp_path / "study"), "A")
    publish(study, study.manifest, "report", {"table-1.md": b"", "intervals/table-1-intervals.md": b""})
    report = tables_of(study)
    folder = report.path.parent
    assert {p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file()} == set(report.files)


def test_the_demo_keeps_the_supplements_form(new_study, add_source, tables_of):
    study = new_study()
    add_source(study, "H-Tot", info=SourceInfo("human"))
    add_source(study, "A", answered=False)
    ranks = study.scores("A").groupby("question_id")["air_e"].mean().dropna().rank(pct=True)
    add_source(study, "A", answers=ranks.to_dict(), replace=True)
    manifest = study.manifest
    manifest.conventions = msgspec.structs.replace(manifest.conventions, synthetic=True)
    (study.folder / "study.json").write_bytes(msgspec.json.encode(manifest))
    report = tables_of(study)
    for stem in ("table-1", "table-2"):
        text = report.files[f"tables/{stem}.md"].decode()
        assert "Attention | and | compare | filter | or | query | relate | select | verify |\n" in text
        assert "[" not in text
        assert "H-Tot is the attention of all observers." in text
    assert report.main["table-2"].rows[1].cells[6].bold


def test_a_long_table_goes_on_in_further_floats(new_study, add_source, tables_of, tmp_path, pdflatex):
    study = new_study(tmp_path / "study")
    for number in range(14):
        add_source(study, f"model {number}", range(24), info=SourceInfo(warnings=("A long warning. " * 12,)))
    report = tables_of(study)
    text = report.files["tables/table-1.tex"].decode()
    assert (text.count("continued"), text.count("model 13 (see warning) &")) == (2, 3)
    log = pdflatex(report.path.with_name("tables.tex"))
    assert "Overfull" not in log
    assert "too large" not in log
    assert len(" ".join(text for text in report.findings if text not in report.notes)) < 2000
