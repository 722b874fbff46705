import base64
import io
import shutil

import numpy as np
import pytest
from PIL import Image

import air_eval

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a copy of a report's page, alone in a folder and offline. Any error or request fails the test."""
    context, problems = browser.new_context(offline=True), []

    def open_page(report, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 740})
        for event in ("pageerror", "console", "dialog", "requestfailed"):
            page.on(event, lambda problem: problems.append(problem))
        page.goto(shutil.copy(report.path, tmp_path / "sent.html").as_uri())
        return page

    yield open_page
    context.close()
    assert problems == []


def listed(page):
    return [
        text[:3] for text in page.locator("#list li button > span > .note:not(.numbers *)").all_inner_texts()
    ]


def means(study, name):
    return study.scores(name).groupby("question_id")["air_e"].mean().dropna()


def test_a_selection_says_so_and_holds_the_studys_extremes(visit, paper_study, paper_report):
    page = visit(paper_report)
    expect(page.locator("#selection")).to_contain_text("40 of 60 questions")
    own, humans = means(paper_study, "A-x"), means(paper_study, "H-Tot")
    right = paper_study.answers("A-x").query("performance > 0.3")["question_id"]
    orders = {"worst": own, "best": -own, "lucky": own[own.index.isin(right)], "gap": (own - humans).dropna()}
    for order, keys in orders.items():
        page.select_option("#sort", order)
        shown = listed(page)
        assert shown[0] == keys.idxmin()
        assert keys[shown].round(3).is_monotonic_increasing


def test_search_and_filters_narrow_the_list(visit, paper_study, paper_report):
    page = visit(paper_report)
    page.select_option("#operation", "relate")
    page.select_option("#outcome", "false")
    wrong = paper_study.answers("A-x").query("performance <= 0.3")["question_id"]
    shown = listed(page)
    assert shown
    assert set(shown) <= {key for key in wrong if int(key) % 4 == 1}
    page.fill("#search", f"VERIFY {shown[0]}")
    assert listed(page) == shown[:1]
    page.fill("#search", "zebra")
    expect(page.locator("#status")).to_contain_text("No questions")


def test_the_keyboard_alone_reaches_the_overlays_and_comes_back(visit, paper_study, paper_report):
    page = visit(paper_report)
    shown = listed(page)
    for key in ["/", *["Tab"] * 6, "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator("#viewer-about")).to_contain_text(f"id {shown[1]}")
    page.keyboard.press("n")
    scores = paper_study.scores("A-x").query(f"question_id == '{shown[2]}'")["air_e"]
    first_row = page.locator(".strip:not(.heads)").first
    expect(first_row.locator(".tile span")).to_have_text([f"{score:z.2f}" for score in scores])
    page.keyboard.press("Escape")
    expect(page.locator("#list button").nth(2)).to_be_focused()


def test_tables_show_intervals_and_counts_and_can_be_downloaded(visit, paper_report):
    page = visit(paper_report)
    row = paper_report.tables["table-1"].iloc[0]
    cell = page.locator("#table-1 tbody tr").nth(1).locator("td").nth(6)
    value, low, high = (f"{row[key]:z.3f}" for key in ("select", "select_low", "select_high"))
    assert cell.inner_text().splitlines() == [value, f"[{low}, {high}]", f"n {row['select_n']}"]
    page.uncheck("#show-intervals")
    assert "[" not in cell.inner_text()
    with page.expect_download() as download:
        page.click("#table-1 a[download='table-1.tex']")
    assert download.value.path().read_bytes() == paper_report.files["tables/table-1.tex"]


def test_the_people_who_were_wrong_answered_nothing_correctly(visit, new_study, tmp_path):
    study = new_study(tmp_path / "study")
    trials = [
        {"question_id": f"{number:03}", "subject": person, "X": [80], "Y": [70], "subject_answer": said}
        for number in range(3)
        for person, said in enumerate(["yes", "yes", "no"])
    ]
    air_eval.score_gaze(study, trials)
    air_eval.score(study, {"000": np.eye(3) - 0.5}, name="logits")
    page = visit(air_eval.report(study))
    expect(page.locator("#status")).to_contain_text("Warning: 1 of 1 maps have negative values")
    page.select_option("#sort", "lucky")
    for name, status in (
        ("H-Inc", "No questions"),
        ("H-Cor", "3 questions"),
        ("H-Tot", "3 questions that most"),
    ):
        page.select_option("#source", name)
        expect(page.locator("#status")).to_contain_text(status)


def test_nothing_overflows_a_phone(visit, paper_report):
    page = visit(paper_report, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#list button").first.click()
    expect(page.locator("#close")).to_be_in_viewport(ratio=1)
    expect(page.locator(".tile").first).to_be_in_viewport(ratio=1)


def test_text_stays_text_and_overlays_line_up_with_a_photo_of_another_shape(visit, photo_study):
    page = visit(air_eval.report(photo_study))
    expect(page.locator("#selection")).to_have_count(0)
    page.locator("#list button").first.click()
    expect(page.locator("#viewer-title")).to_have_text(photo_study.questions["question"][0])
    tile = page.locator(".tile svg").first
    frame, region = tile.bounding_box(), tile.locator(".region").bounding_box()
    assert (region["x"] - frame["x"]) / frame["width"] == pytest.approx(0.1, abs=0.02)
    page.uncheck("#show-regions")
    for heat_shown in (True, False):
        page.set_checked("#show-heat", heat_shown)
        picture = Image.open(io.BytesIO(tile.screenshot())).convert("RGB").resize((400, 200))
        red, green = np.asarray(picture)[5:130, 5:395, :2].transpose(2, 0, 1)
        rows, columns = np.nonzero((red > 180) & ((green > 100) == heat_shown))
        found = np.array([columns.min(), rows.min(), columns.max(), rows.max()]) + 5
        np.testing.assert_allclose(found, [40, 40, 120, 100], atol=7)


def test_a_study_of_ones_own_shows_masks_tags_and_only_the_filters_that_apply(visit, ring_study):
    page = visit(air_eval.report(ring_study))
    for control in ("#operation", "#outcome", "#show-tests"):
        expect(page.locator(control)).to_be_hidden()
    page.select_option("#tag", label="round")
    expect(page.locator("#list button")).to_have_count(1)
    page.locator("#list button").click()
    expect(page.locator("#viewer-about")).to_contain_text("Answer: yes / sure · kind: round")
    expect(page.locator(".heads")).to_contain_text("the <b>ring")
    on_line = page.locator(".tile path.region").first.evaluate(
        "(path) => [...Array(30).keys()].filter((x) => path.isPointInStroke(new DOMPoint(x, 10)))"
    )
    assert on_line == [3, 7, 13, 17, 22, 26]
    page.uncheck("#show-regions")
    page.uncheck("#show-heat")
    pixels = np.asarray(Image.open(io.BytesIO(page.locator(".tile svg").first.screenshot())).convert("RGB"))
    assert {tuple(pixel) for pixel in pixels[20, 5:-5]} == {(200, 0, 0), (0, 0, 200)}


def test_step_maps_and_replies_are_shown_beside_the_whole_map(visit, named_study):
    page = visit(air_eval.report(named_study), width=360)
    page.select_option("#source", "center")
    page.select_option("#sort", "vague")
    page.locator("#list button").first.click()
    expect(page.locator("#viewer-about")).to_contain_text("id q3")
    page.keyboard.press("Escape")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 1280, "height": 740})
    page.fill("#search", "q0")
    page.locator("#list button").click()
    reads, writes, unkept, centre = page.locator(".strip:not(.heads)").all()
    scores = named_study.scores("reads").query("question_id == 'q0'")
    own = [f"own step {score:z.2f}" for score in scores["own_step"][:2]]
    expect(reads.locator(".tile span")).to_have_text(["whole map", *own, "no map of its own"])
    expect(reads.locator("q")).to_have_text(["red cup", "plate"])
    expect(reads).to_contain_text(f"specificity {scores['specificity'].iloc[1]:z.2f}")
    expect(reads.locator(".lacking + .note")).to_have_text(f"whole map {scores['air_e'].iloc[2]:z.2f}")
    corners = []
    for heat in reads.locator(".heat").all():
        picture = Image.open(io.BytesIO(base64.b64decode(heat.get_attribute("href").partition(",")[2])))
        corners.append(np.asarray(picture.resize((2, 2))).argmax())
    assert corners == [1, 0, 3]
    expect(writes.locator("mark")).to_have_text(["plate", "red cup", "plate"])
    expect(writes.locator("sup")).to_have_text(["1", "0", "1"])
    expect(writes.locator(".reply")).to_contain_text("I see a <b>plate")
    expect(writes.locator(".reply")).to_contain_text("[cut off]")
    expect(unkept.locator(".own .tile span").first).to_contain_text("no map kept")
    expect(centre).to_contain_text("no step maps")
