"""Reports and pictures of studies that are not GQA's."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from PIL import Image

import air_eval
from air_eval.reporting.overlay import REGION_COLOUR
from tests.core.samples import air

OPERATIONS = [
    *("n", "marks", "block", "Attention", "signature", "performance", "n_low", "=1+1", "'=1+1"),
    *("<b>$a_b$ & 50%", "注意 é", "[x]", "a name that goes on " * 4 + "and on"),
    *(f"filter_material_{number}" for number in range(12)),
]


def record(number, **fields):
    return {"question_id": f"q{number}", "image": f"i{number}", "width": 60, "height": 40} | fields


def box(number):
    return {"box": [number % 30, 5, number % 30 + 8 + number % 7, 30]}


def add_random(study, name="A", *, answered=False, **options):
    rng = np.random.default_rng(list(name.encode()))
    maps = {key: rng.random((4, 6)) for key in study.questions["question_id"]}
    answers = {key: rng.random() for key in maps} if answered else None
    return air_eval.score(study, maps, name=name, answers=answers, **options).scores


@pytest.fixture(scope="module")
def named(tmp_path_factory):
    steps = [
        [{"operation": name, "regions": [box(number + i)]} for i, name in enumerate(OPERATIONS)]
        for number in range(8)
    ]
    records = [record(number, steps=own) for number, own in enumerate(steps)]
    study = air_eval.decompose(tmp_path_factory.mktemp("named") / "study", steps=records)
    add_random(study, answered=True, metrics=["pointing@15"])
    return study, air_eval.report(study)


def test_every_operation_keeps_its_own_numbers_whatever_its_name(named):
    study, report = named
    means = study.scores("A").groupby("operation", observed=True)[["air_e", "pointing@15"]].mean()
    means = means.loc[list(study.operations)]
    for stem, metric, first in (("table-1", "air_e", 2), ("metric-pointing@15", "pointing@15", 2)):
        text = report.files[f"tables/{stem}.csv"].decode()
        header = pd.read_csv(io.StringIO(text), header=None, nrows=1).iloc[0]
        assert header.is_unique
        assert not header.str.startswith("=").any()
        row = pd.read_csv(io.StringIO(text)).iloc[0]
        np.testing.assert_allclose(
            row.iloc[first : first + len(means)].astype(float), means[metric], atol=1e-6
        )
        assert (row["Attention"], row["signature"]) == ("A", study.signature)
    assert report.tables["table-1"]["marks_"][0] == pytest.approx(means["air_e"]["marks"])
    assert b"<b>$a" not in report.files["index.html"]
    assert set(air_eval.correlate(study)["operation"]) == {*OPERATIONS, "all"}
    compared = air_eval.compare(study, "A", "center").set_index("operation")["first"]
    np.testing.assert_allclose(compared[means.index], means["air_e"], atol=1e-6)


def test_a_wide_table_is_cut_into_parts_that_hold_every_number(named, pdflatex):
    _, report = named
    rows = [
        line.split(" | ")[2:]
        for line in report.files["plain/table-1.md"].decode().splitlines()
        if "AiR-E | A" in line
    ]
    assert max(map(len, rows)) <= 9
    shown = [float(cell.strip(" |")) for row in rows for cell in row]
    assert shown == pytest.approx(report.tables["table-1"].iloc[0, 2:28].tolist(), abs=5e-4)
    document = report.path.with_name("tables.tex")
    assert "Overfull" not in pdflatex(document)


def test_one_operation_and_no_answers_give_nothing_empty_and_nothing_of_gqa(tmp_path):
    study = air_eval.decompose(tmp_path / "study", steps=[record(n, regions=[box(n)]) for n in range(8)])
    add_random(study)
    report = air_eval.report(study)
    assert list(report.tables) == ["table-1", "against-baselines", "all-sources", "sources", "left-out"]
    assert "all" not in report.tables["all-sources"]
    assert not [name for name in report.files if "spatiotemporal" in name]
    page = re.sub(rb"(?s)<(script|style).*?</\1>|data:[^\"]*", b"", report.files["index.html"]).decode()
    assert not re.findall(r"GQA|protocol|stand in|program|Pearson|task performance|humans", page)
    assert "correlation" not in air("report", study.folder).stdout


def test_each_tag_gets_a_table_of_its_own(tables_of):
    def tags(n):
        some = {"a/b": "questions" if n % 2 else "all"} if n < 30 else {}
        many = f"v{n if n < 40 else 39}"
        return some | {"a-b": str(9 + n % 3), "depth": "xy"[n % 2], "same": "x", "many": many}

    records = [record(n, regions=[box(n)], tags=tags(n)) for n in range(44)]
    study = air_eval.decompose(None, steps=records)
    scores = add_random(study).set_index("question_id")["air_e"][[f"q{n}" for n in range(44)]].to_numpy()
    report = tables_of(study)
    (slashed,) = [stem for stem in report.tables if stem.startswith("by-tag-a-b-")]
    assert "by-tag-same" not in report.tables
    expected = {
        slashed: {"questions": 30, "all": scores[:30:2].mean(), "questions_": scores[1:30:2].mean()},
        "by-tag-a-b": {"questions": 44} | {str(9 + n): scores[n::3].mean() for n in range(3)},
        "by-tag-depth": {"questions": 44, "x": scores[::2].mean(), "y": scores[1::2].mean()},
    }
    for stem, values in expected.items():
        row = report.tables[stem].iloc[0, 1 : len(values) + 1]
        assert list(row.index) == list(values)
        assert row.to_dict() == pytest.approx(values)
    assert b"lacking this tag: 14 of the study's 44" in report.files[f"breakdowns/{slashed}.md"]
    assert report.tables["by-tag-many"].loc[0, ["questions", "v39_n"]].tolist() == [34, 5]
    assert b"10 other values, on 10 of" in report.files["breakdowns/by-tag-many.md"]


def test_constant_steps_are_told_from_those_without_a_score(tables_of):
    steps = [
        {"operation": "a", "regions": [box(0)]},
        {"operation": "a", "terms": [{"constant": 1}], "no_region": "gone"},
        *[{"operation": "a", "no_region": "gone"}] * 2,
    ]
    study = air_eval.decompose(None, steps=[record(0, steps=steps)])
    add_random(study)
    report = tables_of(study)
    assert report.tables["left-out"][["what", "count"]].to_numpy().tolist() == [
        ["steps with no region: gone", 2]
    ]
    assert b"that. 1 step with no region scores a constant" in report.files["sources/left-out.md"]


def first_tile(shown):
    pixels = np.asarray(Image.open(shown.paths[0]).convert("RGB")).astype(int)
    x0, y0, x1, y1 = shown.figure.axes[0].get_position().extents * np.tile(pixels.shape[1::-1], 2)
    return pixels[len(pixels) - round(y1) : len(pixels) - round(y0), round(x0) : round(x1)]


def test_show_outlines_a_masks_hole_and_parts_and_gives_words_and_answers(ring_study):
    shown = air_eval.show(ring_study, "ring")
    assert shown.steps.loc[0, ["words", "is_mask"]].tolist() == ["the <b>ring", [True, False]]
    assert (shown.answer, shown.answers, shown.tags) == ("yes", ["yes", "sure"], {"kind": "round"})
    texts = [text.get_text() for text in shown.figure.texts]
    assert "Answer: yes / sure" in texts[0]
    assert "the <b>ring" in texts
    tile = first_tile(shown)
    is_line = np.abs(tile - np.multiply(to_rgb(REGION_COLOUR), 255)).max(axis=2) < 70
    crossed = np.flatnonzero(is_line[len(tile) // 3]) * 30 / tile.shape[1]
    assert set(np.rint(crossed)) == {3, 7, 13, 17, 22, 26}
    # Away from the lines, the photo's two colours meet with none between them.
    assert {tuple(pixel) for pixel in tile[-12, 3:-3]} == {(200, 0, 0), (0, 0, 200)}
    assert "2 (1 mask)" in air("show", ring_study.folder, "ring").stdout


def test_a_photo_is_turned_as_its_regions_are(tmp_path):
    photo = Image.new("RGB", (300, 200), "white")
    photo.paste("red", (30, 20, 90, 80))
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "hall.jpg", exif=exif)
    records = [{"question_id": "q", "image": "hall.jpg", "regions": [{"box": [30, 20, 90, 80]}]}]
    tile = first_tile(
        air_eval.show(air_eval.decompose(tmp_path / "study", steps=records, images=tmp_path), "q")
    )
    rows, columns = np.nonzero((tile[..., 0] > 200) & (tile[..., 1] < 60))
    found = np.array([columns.min(), rows.min(), columns.max(), rows.max()]) * 300 / tile.shape[1]
    np.testing.assert_allclose(found, [30, 20, 90, 80], atol=5)


def test_many_steps_go_on_in_further_bands(named):
    shown = air_eval.show(named[0].folder, "q0", sources=["A"])
    assert len(shown.figure.axes) == 2 * len(OPERATIONS)
    assert len({round(axes.get_position().x0, 9) for axes in shown.figure.axes}) == 9


def test_part_credit_is_called_that(tables_of, tmp_path):
    rule = {"answer": ["red"] * 8 + ["pink"] * 2, "conventions": {"grading": "vqa-consensus"}}
    study = air_eval.decompose(
        tmp_path / "study", steps=[record(n, regions=[box(n)], **rule) for n in range(4)]
    )
    said = {"q0": "red", "q1": "pink", "q2": "pink", "q3": "blue"}
    air_eval.score(study, dict.fromkeys(said, np.eye(3)), name="A", answers=said)
    report = tables_of(study)
    assert report.tables["table-1"].query("block == 'Accuracy'")["evidence"].item() == pytest.approx(2.2 / 4)
    assert b"counts by its credit" in report.files["tables/table-1.md"]
    assert b"r is with the answer's credit" in report.files["tables/table-2.md"]
    assert "against the answer's credit" in air("correlate", study.folder).stdout
