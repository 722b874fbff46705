"""The report's page in Chromium and Firefox."""

import base64
import io
import re
import shlex
from functools import cache

import numpy as np
import pypdf
import pytest
from PIL import Image

import air_eval
from air_eval.study.reply_files import WORD_MAPS
from air_eval.study.word_maps import read_word_maps
from tests.browsers import blank_page, browser, expect, window  # noqa: F401
from tests.core.dense import stretch
from tests.reporting.test_gallery import page_of

page_of = cache(page_of)
PHONE, LAPTOP = {"width": 360, "height": 640}, {"width": 1280, "height": 740}


@pytest.fixture
def visit(blank_page, tmp_path):  # noqa: F811
    """Open a page that lies alone in its folder."""

    def open_page(content, address="", viewport=LAPTOP):
        (path := tmp_path / "sent.html").write_bytes(content)
        blank_page.set_viewport_size(viewport)
        blank_page.goto(path.as_uri() + address)
        expect(blank_page.locator("body.ready")).to_be_attached()
        return blank_page

    return open_page


@pytest.fixture
def paper(paper_report):
    return paper_report.files["index.html"]


def listed(page):
    return page.locator("#list .id").all_inner_texts()


def means(study, name):
    return study.scores(name).groupby("question_id")["air_e"].mean().dropna()


def shown(scores):
    return ["no score" if np.isnan(score) else f"{score:z.2f}" for score in scores]


def row_of(page, name):
    return page.locator(f".strip:has(.who b:text-is('{name}'))")


def pixels(canvas):
    expect(canvas).not_to_have_attribute("aria-busy", "true")
    address = canvas.evaluate("canvas => canvas.toDataURL()")
    return Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("RGB")


def brightest_quarter(canvas):
    return np.asarray(pixels(canvas).convert("L").resize((2, 2), Image.Resampling.BOX)).argmax()


def printed(browser, page):  # noqa: F811
    """The text of each A4 sheet, without its spaces."""
    # Playwright hands Firefox inches for centimetres.
    scale = 2.54 if browser.browser_type.name == "firefox" else 1
    sheets = pypdf.PdfReader(io.BytesIO(page.pdf(width=f"{210 * scale}mm", height=f"{297 * scale}mm"))).pages
    assert sheets[0].mediabox.width == pytest.approx(210 / 25.4 * 72, abs=2)
    return [re.sub(r"\s", "", sheet.extract_text()) for sheet in sheets]


def downloaded(page, selector):
    with page.expect_download() as download:
        page.click(selector)
    return download.value.path().read_bytes()


def test_orders_search_and_filters_run_over_every_question(visit, paper_study, paper):
    page = visit(paper)
    expect(page.locator("#selection")).to_contain_text("40 of the 60")
    expect(page.locator("#meanings")).to_contain_text("H-Tot is the attention of all observers.")
    own, humans = means(paper_study, "A-x"), means(paper_study, "H-Tot")
    right = paper_study.answers("A-x").query("performance > 0.3")["question_id"]
    orders = {"best": -own, "lucky": own[own.index.isin(right)], "gap": (own - humans).dropna(), "worst": own}
    for order, keys in orders.items():
        page.select_option("#sort", order)
        np.testing.assert_allclose(keys[listed(page)], keys.nsmallest(20), atol=0.02)
    expect(page.locator("#list .numbers b")).to_have_text(shown(own[listed(page)]))
    page.select_option("#operation", "relate")
    page.select_option("#outcome", "wrong")
    found = listed(page)
    assert set(found) == {key for key in own.index.difference(right) if int(key) % 4 == 1} != set()
    page.fill("#search", f"VERIFY {found[0]}")
    assert listed(page) == found[:1]
    page.fill("#search", "000")
    assert listed(page) == ["000"], "An id is found whatever the filters."
    page.fill("#search", "compare thing")
    expect(page.locator("#status")).to_contain_text(
        "No questions, of the study's 60. The filters and the order hide 15"
    )


def test_a_question_without_pictures_or_scores_says_so_and_an_unknown_id_says_that(visit, tmp_path):
    ids = ["seen", "--it's $(odd) #1&x=%41+\"<注>", "unscored"]
    records = [
        {"question_id": key, "image": key, "width": 90, "height": 60, "regions": [{"box": [5, 5, 45, 35]}]}
        for key in ids
    ]
    records.append({"question_id": "bare", "image": "bare", "width": 9, "height": 9, "steps": []})
    study = air_eval.decompose(tmp_path / "my study", steps=records)
    air_eval.score(study, {ids[0]: np.eye(3)[::-1], ids[1]: np.eye(3)}, name="A")
    air_eval.score(study, {ids[0]: np.eye(3)[::-1]}, name="B")
    page = visit(page_of(study, 1))
    page.fill("#search", ids[1])
    page.click("#list button")
    page.reload()
    expect(row_of(page, "A").locator(".plain .score")).to_have_text(shown([means(study, "A")[ids[1]]]))
    assert shlex.split(page.inner_text("#command")) == ["air", "show", "--", "my study", ids[1]]
    expect(page.locator("#unscored")).to_be_hidden()
    expect(page.locator("#steps")).to_contain_text("No map of this question: B.")
    page.keyboard.press("Escape")
    for text, status in (
        ("unscored", "is in the study, but no source has"),
        ("bare", "Question bare was left out of the study: no steps."),
        ("q7", "no question with the id “q7”"),
    ):
        page.fill("#search", text)
        expect(page.locator("#status")).to_contain_text(status)
    page.evaluate("location.hash = 'question=unscored'")
    expect(page.locator("#unscored")).to_be_visible()
    page.evaluate("location.hash = 'question=q7&source=none&frame=9&zoom=A&tag=['")
    expect(page.locator("#viewer-title")).to_have_text("The study has no question with the id “q7”.")


def test_the_keyboard_alone_reaches_the_pictures_and_comes_back(visit, paper_study, paper):
    page = visit(paper, "#pictured=on")
    found = listed(page)
    for key in ["/", *["Tab"] * 7, "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#viewer-about")).to_contain_text(f"id {found[1]}")
    page.keyboard.press("n")
    scores = paper_study.scores("A-x").query(f"question_id == '{found[2]}'")["air_e"]
    expect(row_of(page, "A-x").locator(".score")).to_have_text(shown(scores))
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".choices [aria-pressed=true] .score")).to_have_text(shown(scores)[1])
    assert page.locator(".enlarged canvas").bounding_box()["width"] > 800
    page.keyboard.press("Escape")
    expect(page.locator(".tile").nth(1)).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("#list button").nth(2)).to_be_focused()


def test_the_address_holds_the_view_and_back_undoes_it(visit, paper_study):
    page = visit(page_of(paper_study))
    page.select_option("#source", "H-Tot")
    page.select_option("#tag", label="verify")
    page.locator("#search").press_sequentially("thing 1")
    found = listed(page)
    page.locator("#list button").first.click()
    page.locator(".tile").nth(1).click()
    page.locator("#frame").fill("1")
    page.uncheck("#show-regions")
    expect(page).to_have_url(re.compile("frame=1.*regions=off"))
    page.reload()
    scores = paper_study.frame_scores("H-Tot").query(f"question == {int(found[0])} and frame == 1")["air_e"]
    expect(page.locator(".choices [aria-pressed=true] .score")).to_have_text(shown(scores)[1])
    expect(page.locator("#show-regions")).not_to_be_checked()
    page.evaluate("history.back()")
    expect(page.locator(".heads")).to_be_visible()
    page.evaluate("history.back()")
    expect(page.locator("#viewer")).to_be_hidden()
    assert listed(page) == found
    page.evaluate("history.back()")
    expect(page.locator("#search")).to_have_value("")
    expect(page.locator("#list button")).to_have_count(12)
    page.evaluate("history.forward()")
    expect(page.locator("#search")).to_have_value("thing 1")


@pytest.fixture(scope="module")
def people(data):
    study = air_eval.decompose(
        None,
        data / "gqa/questions.json",
        data / "gqa/scene_graphs.json",
        cooccurrence=data / "gqa/scene_graphs.json",
    )
    air_eval.score(study, data / "air_d")
    return study


def test_real_peoples_scores_follow_the_slider_and_play(visit, people):
    page = visit(page_of(people), "#question=00126851")
    score, maps = row_of(page, "H-Inc").locator(".score").first, set()
    expect(score).to_have_text("2.21")
    expect(row_of(page, "H-Inc").locator(".tile + .note").first).to_have_text("2.11 → 3.90 → -0.17")
    for frame, expected in enumerate(("2.11", "3.90", "-0.17")):
        page.locator("#frame").press("ArrowRight")
        expect(score).to_have_text(expected)
        expect(page.locator("#moment")).to_have_text(f"{frame}–{frame + 1} s")
        maps.add(pixels(row_of(page, "H-Inc").locator("canvas").first).tobytes())
    assert len(maps) == 3
    page.evaluate("window.setInterval = (tick) => { window.tick = tick; return 1; }; 0")
    page.click("#play")
    for expected, button in (("2.11", "Stop"), ("3.90", "Stop"), ("-0.17", "Play")):
        expect(score).to_have_text(expected)
        expect(page.locator("#play")).to_have_text(button)
        page.evaluate("tick()")


def test_tables_and_figures_are_downloaded_as_they_are_shown(visit, paper_report, paper):
    page = visit(paper)
    row = paper_report.tables["table-1"].iloc[0]
    cell = page.locator("#table-1 tbody tr").nth(1).locator("td").nth(list(row.index).index("select") - 2)
    value, low, high = (f"{row[key]:z.3f}" for key in ("select", "select_low", "select_high"))
    assert cell.inner_text().splitlines() == [value, f"[{low}, {high}]", f"n {row['select_n']}"]
    assert downloaded(page, "#table-1 [data-ending=tex]") == paper_report.files["tables/table-1.tex"]
    page.uncheck("#show-intervals")
    text = downloaded(page, "#table-1 [data-ending=md]").decode()
    assert "[" not in cell.inner_text() and value in text and low not in text and "n steps" in text
    page.uncheck("#show-counts")
    assert b"n steps" not in downloaded(page, "#table-1 [data-ending=md]")
    for ending in ("png", "pdf"):
        (file,) = [own for name, own in paper_report.files.items() if name.endswith(f"operations.{ending}")]
        assert downloaded(page, f"[download='operations.{ending}']") == file
    figure = page.locator("#figure-operations img")
    before = figure.bounding_box()["width"]
    page.click("#figure-operations .enlarge")
    assert figure.bounding_box()["width"] > before


def test_every_number_is_on_a4_paper(browser, visit, paper):  # noqa: F811
    page = visit(paper, "#tests=on")
    numbers = set(re.findall(r"\d\.\d{3}", " ".join(page.locator("td").all_inner_texts())))
    text = "".join(printed(browser, page))
    assert len(numbers) > 300 and [number for number in numbers if number not in text] == []

    page.evaluate("location.hash = 'pictured=on'")
    page.click("#list button")
    names, text = page.locator(".who b").all_inner_texts(), "".join(sheets := printed(browser, page))
    assert len(sheets) <= 3 and "Table" not in text, "An open question is printed alone."
    assert text.count(re.sub(r"\s", "", page.inner_text("#viewer-title"))) == 1
    assert len(names) > 5 and all(name in text for name in names) and "air-eval:" in text


@pytest.mark.parametrize("viewport", [PHONE, LAPTOP], ids=["phone", "laptop"])
def test_nothing_overflows_and_headings_stay(visit, paper, viewport):
    page = visit(paper, "#pictured=on", viewport)
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    table = page.locator("#all-sources table").first
    table.evaluate("table => scrollBy(0, table.getBoundingClientRect().top + 300)")
    expect(table.locator("thead th").nth(1)).to_be_in_viewport(ratio=0.9)
    expect(table.locator("tbody tr").first).not_to_be_in_viewport()
    assert page.locator("#left-out .scroll").evaluate("box => box.scrollWidth <= box.clientWidth")
    page.locator("#list button").first.click()
    for part in ("#close", "#save", ".tile"):
        expect(page.locator(part).first).to_be_in_viewport(ratio=0.99)


def test_the_people_who_were_wrong_answered_nothing_correctly(visit, new_study):
    study = new_study()
    trials = [
        {"question_id": f"{number:03}", "subject": person, "X": [80], "Y": [70], "subject_answer": said}
        for number in range(3)
        for person, said in enumerate(["yes", "yes", "no"])
    ]
    air_eval.score_gaze(study, trials)
    air_eval.score(study, {"000": np.eye(3) - 0.5}, name="logits")
    page = visit(page_of(study))
    expect(page.locator("#status")).to_contain_text("Warning: 1 of 1 maps have negative values")
    expect(page.locator("#meanings")).to_contain_text(
        re.compile("H-Cor is .* correctly.*H-Inc is .* incorrectly")
    )
    page.select_option("#sort", "lucky")
    for name, status in (
        ("H-Inc", "No questions"),
        ("H-Cor", "3 questions"),
        ("H-Tot", "3 questions that most"),
    ):
        page.select_option("#source", name)
        expect(page.locator("#status")).to_contain_text(status)
    expect(page.locator("#list li").first).to_contain_text("67% were right")
    page.select_option("#sort", "gap")
    expect(page.locator("#status")).to_contain_text("gaps are measured to H-Tot itself")


def test_frames_without_scores_are_not_called_missing_where_no_step_has_a_region(visit):
    steps = {"found": {"regions": [{"box": [0, 0, 5, 5]}]}, "gone": {"no_region": "gone"}}
    about = {"image": "i", "width": 10, "height": 10}
    records = [
        {"question_id": key, "steps": [{"operation": "a"} | step]} | about for key, step in steps.items()
    ]
    study = air_eval.decompose(None, steps=records)
    air_eval.score(study, dict.fromkeys(steps, np.eye(4).reshape(4, 2, 2)), name="A", frames="glimpses")
    page = visit(page_of(study, 0), "#question=gone&frame=1")
    expect(row_of(page, "A")).to_have_text("Aglimpse 2no score")


def test_text_stays_text_and_pictures_line_up_with_a_photo_of_another_shape(visit, photo_study):
    page = visit(page_of(photo_study), "#question=000")
    expect(page.locator("#selection")).to_have_count(0)
    expect(page.locator("#viewer-title")).to_have_text(photo_study.questions["question"][0])

    def bounds(is_part):
        picture = pixels(page.locator(".tile canvas").first).resize((400, 200))
        rows, columns = np.nonzero(is_part(*np.asarray(picture).transpose(2, 0, 1)))
        return pytest.approx([columns.min(), rows.min(), columns.max(), rows.max()], abs=7)

    cup = [40, 40, 120, 100]
    assert cup == bounds(lambda red, green, blue: (green > 180) & (blue > 180))
    page.uncheck("#show-regions")
    assert cup == bounds(lambda red, green, blue: (red > 180) & (green > 100))
    page.uncheck("#show-heat")
    assert cup == bounds(lambda red, green, blue: (red > 180) & (green < 100))

    page.locator(".tile").first.click()
    red, green, _ = np.asarray(Image.open(io.BytesIO(downloaded(page, "#save"))).convert("RGB")).T
    columns, rows = np.nonzero((red > 200) & (green < 50))
    assert [np.ptp(columns), np.ptp(rows)] == pytest.approx([1100 * 80 / 400, 1100 * 60 / 400], abs=12)


def test_a_study_of_ones_own_shows_masks_tags_and_only_the_filters_that_apply(visit, ring_study):
    page = visit(page_of(ring_study))
    for control in ("#operation", "#outcome", "#show-tests", "#pictured"):
        expect(page.locator(control)).to_be_hidden()
    page.select_option("#tag", label="round")
    page.click("#list button")
    expect(page.locator("#player")).to_be_hidden()
    expect(page.locator("#viewer-about")).to_contain_text("Answer: yes / sure · kind: round")
    expect(page.locator(".heads")).to_contain_text("the <b>ring")
    page.uncheck("#show-heat")
    picture = np.asarray(pixels(page.locator(".tile canvas").first))
    row, side = picture[len(picture) * 10 // 30], len(picture) / 30
    assert set(np.rint(np.flatnonzero(row[:, 1] > 100) / side)) == {3, 7, 13, 17, 22, 26}
    assert {tuple(pixel) for pixel in picture[5]} == {(200, 0, 0), (0, 0, 200)}


def test_step_maps_replies_glimpses_and_words(visit, named_study):
    page = visit(page_of(named_study), "#source=center")
    page.select_option("#sort", "vague")
    assert listed(page)[0] == "q3"
    page.fill("#search", "q0")
    page.click("#list button")
    reads, writes, unkept, centre = (row_of(page, name) for name in ("reads", "writes", "unkept", "center"))
    scores = named_study.scores("reads").query("question_id == 'q0'")
    own = [f"own step {score}" for score in shown(scores["own_step"][:2])]
    expect(reads.locator(".score")).to_have_text(["whole map", *own, "no map of its own"])
    expect(reads).to_contain_text(
        re.compile(f"“red cup”.*specificity {scores['specificity'].iloc[1]:z.2f}.*“plate”")
    )
    expect(reads.locator(".lacking + .note")).to_have_text(f"whole map {scores['air_e'].iloc[2]:z.2f}")
    page.uncheck("#show-regions")
    assert [brightest_quarter(canvas) for canvas in reads.locator("canvas").all()[:3]] == [1, 0, 3]
    expect(writes.locator("mark")).to_have_text(["plate", "red cup", "plate"])
    expect(writes.locator("sup")).to_have_text(["1", "0", "1"])
    expect(writes.locator(".reply")).to_contain_text(re.compile(r"I see a <b>plate.*\[cut off]", re.DOTALL))
    expect(unkept.locator(".score").nth(1)).to_contain_text("no map kept")
    expect(centre).to_contain_text("no step maps")

    page.locator("#frame").fill("1")
    frame = shown(named_study.frame_scores("reads").query("question == 0 and frame == 1")["air_e"])
    expect(reads.locator(".score")).to_have_text(["glimpse 2", *frame])
    assert brightest_quarter(reads.locator("canvas").first) == 0

    writes.locator(".word", has_text="beside").click()
    word = named_study.words("writes", ["q0"]).query("word_text == 'beside'")["word"].item()
    grid = dict(read_word_maps(named_study.extra("writes", WORD_MAPS), np.array([0])))[0][word]
    dense = stretch(grid, 100, 80)
    dense = (dense - dense.mean()) / dense.std()
    cup, plate = dense[5:35, 5:45].mean(), dense[45:75, 60:90].mean()
    expect(writes.locator(".score")).to_have_text(["“beside”", *shown([cup, plate, (cup + plate) / 2])])
    expect(page.locator("#over")).to_have_value("words of writes")
    assert brightest_quarter(writes.locator("canvas").first) == grid.argmax()
