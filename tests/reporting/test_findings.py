"""The findings and the tables of differences, against `compare` and `correlate`."""

import re

import numpy as np
import pytest

import air_eval
from air_eval import SourceInfo
from air_eval.analysis.statistics import holm
from air_eval.workflow import report as report_module

COUNT, SIDE = 80, 64
MODELS = ["fine", "coarse", "twin", "noise"]


def shown(row, prefix="", sign=1):
    value, low, high = (sign * row[prefix + name] for name in ("difference", "low", "high"))
    return f"{value:+.3f} [{min(low, high):.3f}, {max(low, high):.3f}]".replace("-", "−")


@pytest.fixture(scope="module")
def study():
    """`coarse` is `fine` on a coarser grid, and `twin` is like `coarse`. `noise` looks anywhere.

    `fine` is right where the region is small, and `noise` where it happens to look at the region.
    """
    rng, records, maps = np.random.default_rng(0), [], {name: {} for name in MODELS}
    for n in range(COUNT):
        (x, y), side = rng.integers(0, 10, 2), rng.integers(1, 7)
        box = [int(4 * edge) for edge in (x, y, x + side, y + side)]
        records.append({"question_id": f"q{n}", "image": f"i{n}", "regions": [{"box": box}]})
        fine = rng.random((16, 16))
        fine[y : y + side, x : x + side] += 3
        coarse = fine.reshape(4, 4, 4, 4).mean(axis=(1, 3))
        own = fine, coarse, coarse + rng.random((4, 4)) / 50, rng.random((4, 4))
        for name, grid in zip(MODELS, own):
            maps[name][f"q{n}"] = grid
    study = air_eval.decompose(None, steps=[own | {"width": SIDE, "height": SIDE} for own in records])
    drives = {
        "fine": -study.steps["region_area"].rank(pct=True) + 1,
        "noise": air_eval.score(study, maps["noise"], name="noise").scores["air_e"].rank(pct=True),
    }
    for name, own in maps.items():
        answers = dict(zip(own, 0.7 * drives[name] + 0.3 * rng.random(COUNT))) if name in drives else None
        air_eval.score(study, own, name=name, answers=answers, replace=True)
    return study


@pytest.fixture(scope="module")
def report(study):
    return air_eval.report(study, questions=1)


def overall(study, first, second):
    return air_eval.compare(study, first, second).iloc[-1]


def test_the_tables_of_differences_have_compares_numbers_and_one_correction(study, report):
    rows = [row for stem in ("differences", "against-baselines") for row in report.tables[stem].itertuples()]
    for row in rows:
        expected, prefix = overall(study, row.first, row.second), row.measure.removesuffix("difference")
        found = row.evidence, row.evidence_low, row.evidence_high, row.evidence_p
        np.testing.assert_allclose(
            found, expected[[prefix + n for n in ("difference", "low", "high", "p")]].astype(float)
        )
    plain = [row for row in rows if row.measure == "difference"]
    assert (len(plain), len(rows)) == (6 + 4, 13)
    np.testing.assert_allclose([r.evidence_p_holm for r in plain], holm([r.evidence_p for r in plain]))
    assert "correction over 10 comparisons" in " ".join(report.findings)


def test_findings_say_who_beats_the_baseline(study, report):
    above, rest = report.findings[0].split(" score above center. ")
    for name in MODELS[:3]:
        assert f"{name} ({shown(overall(study, name, 'center'))})" in above
    assert rest == f"noise ({shown(overall(study, 'noise', 'center'))}) scores below center."


def test_findings_say_which_leads_survive_matching(study, report):
    text = report.findings[1]
    coarse, noise = (overall(study, "fine", other) for other in ("coarse", "noise"))
    lost = 1 - noise["matched_difference"] / noise["difference"]
    assert f"coarse ({shown(coarse)})" in re.search(r"fine scores above .*?\)\. ", text)[0]
    assert f"still holds against noise ({shown(noise, 'matched_')}, {lost:.0%} less)" in text
    assert re.search(r"is no longer established against [^A-Z]*coarse \(\+0\.000", text)
    unproved = air_eval.report(study, sources=["twin", "coarse"], questions=1).findings
    assert unproved[0].startswith("No source was compared with a baseline")
    assert re.match(r"No lead of (twin|coarse) is established over", unproved[1])
    assert not re.search(r"\b(equal|same|no difference between)\b", " ".join(report.findings + unproved))


def test_findings_tell_a_link_from_a_confound(study, report):
    rows = air_eval.correlate(study).query("operation == 'all'").set_index("source")
    text = report.findings[-1].replace("−", "-")
    fine, noise = (
        f"{n} (r = {rows['r'][n]:.3f}, adjusted {rows['adjusted_r'][n]:.3f}" for n in ("fine", "noise")
    )
    assert f"better attention goes with better answers for {noise}" in text
    assert re.search(rf"correlates with the answers for {re.escape(fine)}[^)]*\), but once adjusted", text)
    table = report.tables["adjusted-correlations"].set_index("Attention")
    np.testing.assert_allclose(table["evidence"], rows["adjusted_r"][table.index])


def test_a_matched_row_does_not_repeat_its_source_in_latex(report):
    assert b"\\quad matched at 4$\\times$4 &" in report.files["tables/differences.tex"]
    assert b"fine, matched at 4" in report.files["tables/differences.md"]


def test_the_page_and_a_file_hold_the_findings(report):
    assert report.findings[0].encode() in report.files["index.html"]
    assert report.files["findings.md"].decode().count("\n- ") == len(report.findings)


def test_few_images_give_no_claim_and_warnings_come_last(new_study, tables_of):
    study, rng = new_study(), np.random.default_rng(0)
    for name in ("A", "B"):
        air_eval.score(study, {f"{n:03}": rng.normal(size=(3, 3)) for n in range(9)}, name=name)
    findings = tables_of(study).findings
    assert all("cannot be tested" in text and " above " not in text for text in findings[:2])
    assert [text.partition(":")[0] for text in findings[2:]] == ["Warning about A", "Warning about B"]


@pytest.fixture
def planted():
    """A study whose second step never has a region, and a way to add a source that finds the first's."""
    rng = np.random.default_rng(0)
    corners = rng.integers(0, 7, (COUNT, 2))
    records = [
        {"question_id": f"q{n}", "image": f"i{n}", "width": 8, "height": 8}
        | {"steps": [{"operation": "find", "regions": [{"box": [x, y, x + 2, y + 2]}]}, {"operation": "say"}]}
        for n, (x, y) in enumerate(corners.tolist())
    ]
    study = air_eval.decompose(None, steps=records)

    def add(name, weight, on=range(COUNT), side=8, **options):
        maps = {}
        for n in on:
            grid, (x, y) = rng.random((8, 8)), corners[n]
            grid[y : y + 2, x : x + 2] += weight
            grid = grid.reshape(side, 8 // side, side, 8 // side).mean(axis=(1, 3))
            maps[f"q{n}"] = np.stack([grid, grid]) if "frames" in options else grid
        air_eval.score(study, maps, name=name, **options)

    return study, add


def test_sources_on_different_questions_are_not_ranked(planted, tables_of):
    study, add = planted
    add("A", 3, range(40))
    add("B", 0.5, range(40, 80), group="b")
    add("C", 0, range(40, 80), group="c")
    text = " ".join(tables_of(study).findings)
    assert "highest" not in text
    assert f"B scores above C ({shown(overall(study, 'B', 'C'))})" in text
    assert "cannot be compared: A with B and A with C." in text


def test_a_groups_best_model_is_found_behind_its_people(planted, tables_of):
    study, add = planted
    add("people", 5, info=SourceInfo("human"), group="g")
    add("A", 1, group="g")
    add("B", 0.3)
    assert "Among the groups' best models, A has the highest mean AiR-E on the 80 steps" in " ".join(
        tables_of(study).findings
    )


def test_no_match_is_claimed_without_maps(planted, tables_of):
    study, add = planted
    add("A", 1, keep_maps=0)
    add("B", 1, side=2)
    report = tables_of(study)
    assert report.findings[1].endswith("Resolution could not be matched with B, as some maps were not kept.")
    assert "nan" not in " ".join(report.findings)
    assert report.tables["differences"]["measure"].tolist() == ["difference"]


def test_a_small_sample_is_not_blamed_on_the_resolution(planted, tables_of, monkeypatch):
    study, add = planted
    add("A", 0.1)
    add("B", -0.05, side=4)
    monkeypatch.setattr(report_module, "_MOST_MATCHED", 6)
    assert re.search(r"A scores above B .* cannot be judged .* on 6 steps", tables_of(study).findings[1])


def test_every_warning_is_a_finding(planted, tables_of):
    study, add = planted
    for name in "ABCDEF":
        add(name, 1, info=SourceInfo(supervised=name == "A", warnings=("Beware.",)))
    text = tables_of(study).files["findings.md"].decode()
    assert "by looking at regions: A." in text
    assert text.count("Beware.") == 6


def test_an_operation_without_a_score_has_no_column(planted, tables_of):
    study, add = planted
    add("A", 1, answers={f"q{n}": n / COUNT for n in range(COUNT)})
    assert {tuple(table.columns) for table in tables_of(study).main.values()} == {("find",)}


def test_step_maps_are_matched_too(planted, tables_of):
    study, add = planted
    add("A", 1, frames="steps")
    add("B", 1, side=4, frames="steps")
    rows = tables_of(study).tables["step-differences"].query("block == 'Own step' and second == 'B'")
    found = rows[rows["first"] == "A"].set_index("measure")["all"]
    expected = air_eval.compare(study, "A", "B", metric="own_step").iloc[-1]
    assert found.to_dict() == pytest.approx(expected[["difference", "matched_difference"]].to_dict())
