import io
import shutil
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import Image

from air_eval.reporting.overlay import heat_palette
from tests.browsers import browser, expect, new_page  # noqa: F401
from tests.core.dense import stretch
from tests.look.simulated import COLUMNS, ROWS, cell_of, looked

LONG = " ".join(f"word{number}" for number in range(500))
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def visit(new_page, tmp_path):  # noqa: F811
    """Open a look's page, or any HTML."""

    def open_page(shown, **options):
        page, path = new_page(**options), tmp_path / "sent.html"
        if isinstance(shown, str):
            path.write_text(f"<!doctype html><meta charset=utf-8>{shown}", encoding="utf-8")
        else:
            shutil.move(shown.save(tmp_path)[1], path)
        page.goto(path.as_uri())
        return page

    return open_page


def word(page, text):
    return page.get_by_role("button", name=text, exact=True)


def brightest_cell(page, within=None):
    """As the screen has it."""
    scene = (within or page).locator("#scene")
    if within:
        scene.scroll_into_view_if_needed()
    x, y, width, height = (scene.bounding_box()[key] for key in ("x", "y", "width", "height"))
    seen = Image.open(io.BytesIO(page.screenshot())).convert("L").crop((x, y, x + width, y + height))
    return divmod(int(np.argmax(seen.resize((COLUMNS, ROWS), Image.Resampling.BOX))), COLUMNS)


def test_pointing_shows_a_words_map_and_a_click_keeps_it(visit):
    page = visit(looked(boxes=[(0, 0, 4, 4), (396, 296, 400, 300)]))
    assert brightest_cell(page) == cell_of(0)
    for number, text in ((2, "color"), (5, "cup"), (8, "red")):
        word(page, text).hover()
        assert brightest_cell(page) == cell_of(number)
        expect(page.locator("figcaption")).to_contain_text(f"{text} {number}% of its attention")
        expect(page.locator("output")).to_have_text([f"{number}.00", f"{number}.10"])
    word(page, "cup").click()
    word(page, "red").hover()
    page.mouse.move(0, 0)
    assert brightest_cell(page) == cell_of(5)
    word(page, "Whole question").click()
    assert brightest_cell(page) == cell_of(0)


def test_the_map_is_stretched_as_the_scores_have_it_and_cells_shows_the_grid(visit):
    shown = looked()
    page, grid = visit(shown), shown.reply.maps[2]
    levels = (grid - grid.min()) / np.ptp(grid) * 255
    word(page, "red").click()
    for expected in (stretch(levels, 320, 320), levels):
        with urlopen(page.locator("canvas").evaluate("canvas => canvas.toDataURL()")) as png:
            drawn = np.asarray(Image.open(png).convert("RGB"), int)
        assert np.abs(drawn - heat_palette()[np.rint(expected).astype(int)]).max() <= 5
        page.check("#cells")
    page.uncheck("#heat")
    expect(page.locator("canvas")).to_have_css("opacity", "0")


def test_a_box_lies_where_it_was_given(visit):
    page = visit(looked(boxes=[(100, 60, 300, 150)]))
    scene, box = (page.locator(name).bounding_box() for name in ("#scene", ".box"))
    found = [box["x"] - scene["x"], box["y"] - scene["y"], box["width"], box["height"]]
    assert np.multiply(found, 400 / scene["width"]) == pytest.approx([100, 60, 200, 90], abs=0.5)


def test_the_keyboard_reaches_every_word_with_one_tab_stop(visit):
    page = visit(looked())
    for keys, chosen in [
        (["Tab"] * 5, "What"),
        (["ArrowRight"] * 5, "It"),
        (["ArrowLeft"], "cup"),
        (["End", "ArrowRight"], "red"),
        (["Shift+Tab", "Tab"], "red"),
        (["Home"], "What"),
        (["Escape"], "Whole question"),
    ]:
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator("#chosen")).to_have_text(chosen)
        expect(word(page, chosen)).to_be_focused()
        expect(page.locator("[aria-pressed=true]")).to_have_text([chosen])


def test_play_goes_through_the_words_and_stops(visit):
    page = visit(looked(None, "A red cup"))
    page.clock.install()
    page.clock.pause_at("2100-01-01")
    page.click("#play")
    for chosen in ("A", "red", "cup", "cup"):
        expect(page.locator("#chosen")).to_have_text(chosen)
        page.clock.run_for(550)
    expect(page.locator("#play")).to_have_text("Play")


def test_pointing_at_the_photo_marks_the_words_that_looked_there(visit):
    page = visit(looked())
    scene, (row, column) = page.locator("#scene").bounding_box(), cell_of(5)
    place = {"x": (column + 0.5) / COLUMNS * scene["width"], "y": (row + 0.5) / ROWS * scene["height"]}
    page.hover("#scene", position=place)
    marked = "all => all.filter(w => w.style.getPropertyValue('--here') > 0.5).map(w => w.textContent)"
    assert page.locator(".passage span").evaluate_all(marked) == ["cup"]
    page.mouse.move(0, 0)
    assert page.locator(".passage span").evaluate_all(marked) == []


def test_on_a_phone_the_photo_stays_in_view_beside_the_last_of_500_words(browser, visit):  # noqa: F811
    page = visit(looked(None, LONG, is_cut_off=True), **PHONE)
    # Playwright cannot tap in Firefox.
    getattr(word(page, "word499"), "click" if browser.browser_type.name == "firefox" else "tap")()
    expect(page.locator("#scene")).to_be_in_viewport(ratio=1)
    assert brightest_cell(page) == cell_of(500)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.get_by_text("cut off")).to_be_visible()


def test_text_stays_text(visit):
    question = """Is </title></script><img src=x onerror="alert(1)"> {{ 7*7 }} &amp; 🐈 猫 $x$ <!-- here?"""
    reply = "</style><script>alert(2)</script>\n\n- `a` ${b} \\ 'c' שלום"
    page = visit(looked(question, reply))
    assert page.locator(".passage").all_text_contents() == [question, reply]
    assert page.title().startswith("Is </title></script>")
    word(page, "猫").hover()
    expect(page.locator("#chosen")).to_have_text("猫")


def test_no_words_and_a_flat_map_are_said(visit):
    shown = looked(None, "")
    shown.whole[:] = 1
    page = visit(shown)
    expect(page.get_by_text("The model said nothing.")).to_be_visible()
    expect(page.locator("#remark")).to_have_text("no place stands out")
    expect(page.locator("#play")).to_be_disabled()


def test_outputs_of_one_notebook_leave_each_other_and_the_notebook_alone(visit):
    first, second = looked()._repr_html_(), looked(None, "A red cup")._repr_html_()
    page = visit(f"<h2>Mine</h2><script>const data = 1, start = 2</script>{first}{second}{first}")
    cells = page.locator("[data-air-look]")
    word(cells.nth(2), "color").click()
    word(cells.nth(1), "cup").click()
    expect(page.locator("#chosen")).to_have_text(["Whole question", "cup", "color"])
    assert [brightest_cell(page, cells.nth(number)) for number in range(3)] == [
        cell_of(0),
        cell_of(3),
        cell_of(2),
    ]
    expect(page.get_by_text("Mine")).to_have_css("text-transform", "none")
    expect(page.locator("[data-air-look] > img").first).to_be_hidden()


def test_without_scripts_the_figure_stands_in(browser, visit):  # noqa: F811
    if browser.browser_type.name == "firefox":
        pytest.skip("Playwright cannot measure a page without scripts in Firefox")
    for shown in (looked(), looked()._repr_html_()):
        page = visit(shown, java_script_enabled=False)
        still = page.get_by_alt_text("Question: What color is the cup? Answer: It is red.")
        assert still.bounding_box()["width"] > 900 and page.inner_text("body").strip() == ""


@pytest.mark.parametrize(("shape", "most"), [((16, 16), 500_000), ((96, 128), 1_200_000)])
def test_the_page_of_500_words_is_small(visit, tmp_path, shape, most):
    page = visit(looked(None, LONG, shape=shape))
    assert (tmp_path / "sent.html").stat().st_size < most
    assert ("averaged down" in page.inner_text("footer")) == (shape != (16, 16))
