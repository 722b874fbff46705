"""The docs' examples run, and their links lead somewhere."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
GENERATED = [DOCS / "reference/api.md", DOCS / "reference/commands.md"]
MANUAL = sorted(DOCS.rglob("*.md"))
WRITTEN = [page for page in MANUAL if page not in GENERATED]
README = ROOT / "README.md"
BLOCK = re.compile(r"(<!-- not run: .+ -->\s*)?^```(bash|python)\n((?s:.*?))^```", re.MULTILINE)
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def name(page):
    return page.relative_to(ROOT).as_posix()


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def links(page):
    """Each link within the repository, as the file and the anchor."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def examples(page):
    return [(language, code) for skipped, language, code in BLOCK.findall(page.read_text()) if not skipped]


def run(command, folder):
    result = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr[-3000:]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    run(["air", "demo", "--size", "tiny"], folder)
    return folder / "air-demo"


@pytest.mark.parametrize("page", [page for page in [README, *WRITTEN] if examples(page)], ids=name)
def test_examples_run(page, demo, tmp_path):
    shutil.copytree(demo, tmp_path / "air-demo")
    lines = [
        code if language == "python" else f"subprocess.run(['bash', '-ec', {code!r}], check=True)"
        for language, code in examples(page)
    ]
    (tmp_path / "examples.py").write_text("\n".join(["import subprocess", *lines]))
    run([sys.executable, "examples.py"], tmp_path)


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *MANUAL, *ROOT.glob("reports/**/*.md")], ids=name)
def test_links_lead_somewhere(page):
    broken = [
        f"{name(target)}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page():
    index = DOCS / "index.md"
    listed = {index} | {target for target, _ in links(index)}
    assert [name(page) for page in MANUAL if page not in listed] == []


def test_the_written_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in WRITTEN) <= 20_000


def test_the_generated_pages_are_current():
    pages = runpy.run_path(DOCS / "generate.py")["pages"]()
    assert sorted(pages) == GENERATED
    stale = [name(page) for page, text in pages.items() if page.read_text() != text]
    assert not stale, "Run `python docs/generate.py`."


def test_every_picture_is_shown_and_can_be_remade():
    kept = runpy.run_path(DOCS / "pictures.py")["KEPT"]
    remade = {(DOCS / path).resolve() for files in kept.values() for path in files.values()}
    shown = {target for page in [README, *MANUAL] for target, _ in links(page)}
    assert set((DOCS / "images").iterdir()) <= remade & shown
