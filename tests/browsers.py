"""The installed Chromium and Firefox, both driven by Playwright, with no network."""

import shutil

import pytest

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect
expect.set_options(timeout=30_000)  # On a busy machine, a page may need more than the usual 5 s.

PROGRAMS = {
    "chromium": ("chromium", "chromium-browser", "google-chrome"),
    "firefox": ("firefox-esr", "firefox"),
}
# Playwright itself switches off Chromium's background networking, and most of Firefox's.
OPTIONS = {
    "chromium": {},
    "firefox": {
        "channel": "moz-firefox",  # A stock Firefox, through WebDriver BiDi.
        "args": ["--offline"],
        "firefox_user_prefs": {
            "network.dns.disabled": True,
            "network.captive-portal-service.enabled": False,
            "dom.push.connection.enabled": False,
        },
    },
}


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request):
    name = request.param
    if (program := next(filter(None, map(shutil.which, PROGRAMS[name])), None)) is None:
        pytest.skip(f"{name} is not on PATH")
    with sync_api.sync_playwright() as playwright:
        yield (launched := getattr(playwright, name).launch(executable_path=program, **OPTIONS[name]))
        launched.close()


def _watched_page(browser, problems, **options):
    page = browser.new_context(offline=True, **options).new_page()
    for event in ("pageerror", "console", "dialog", "requestfailed"):
        page.on(event, lambda problem: problems.append(str(problem)))
    return page


@pytest.fixture
def new_page(browser):
    """Open a page, offline. An error, a message or a request fails the test."""
    pages, problems = [], []

    def opened(**options):
        pages.append(_watched_page(browser, problems, **options))
        return pages[-1]

    yield opened
    for page in pages:
        page.context.close()
    assert problems == []


@pytest.fixture(scope="module")
def window(browser):
    problems = []
    return _watched_page(browser, problems), problems


@pytest.fixture
def blank_page(window):
    """As `new_page`, but in one window for all tests, as opening one takes longer than most of them."""
    page, problems = window
    problems.clear()
    yield page
    page.goto("about:blank")
    assert problems == []
