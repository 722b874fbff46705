"""Remake every picture of the README and the manual, and the demo's tables: `python docs/pictures.py`.

It follows the tutorials, slow examples included, and prints their output to check against the pages.
Name some tutorials, such as `one-photo`, to follow only those. It needs `chromium` on PATH.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(r"(?:<!-- not run: (.+) -->\s*)?^```(bash|python)\n((?s:.*?))^```", re.MULTILINE)
RUNNERS = {"bash": ["bash", "-ec"], "python": ["python", "-c"]}
# For each tutorial, what it writes and where that is kept.
KEPT = {
    "one-photo": {"look.png": "images/look.jpg", "rocket.png": "images/rocket.jpg"},
    "your-benchmark": {"spoon.png": "images/spoon.jpg", "study/report/index.html": "images/report.png"},
    "paper-tables": {
        "steps.png": "images/show.png",
        **{
            f"air-demo/report/{name}": f"../reports/demo/{Path(name).name}"
            for name in ["operations.png", "spatiotemporal.png", "tables/all-sources.md"]
            + [f"tables/table-{number}.md" for number in range(1, 5)]
        },
    },
}


def follow(tutorial: str, folder: Path) -> None:
    page = (DOCS / "tutorials" / f"{tutorial}.md").read_text(encoding="utf-8")
    for reason, language, code in BLOCK.findall(page):
        if not reason or reason.startswith("slow"):
            subprocess.run([*RUNNERS[language], code], cwd=folder, check=True)


def screenshot(page: Path) -> Path:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 900, "height": 720}, device_scale_factor=1.25, offline=True)
        tab.goto(page.as_uri())
        tab.screenshot(path=page.with_suffix(".png"))
    return page.with_suffix(".png")


def keep(made: Path, kept: Path) -> None:
    """Pictures are compressed, as every clone carries them."""
    if kept.suffix == ".md":
        shutil.copy(made, kept)
        return
    picture = Image.open(screenshot(made) if made.suffix == ".html" else made).convert("RGB")
    if kept.suffix == ".jpg":
        picture.save(kept, quality=80, subsampling=0, optimize=True)
    else:
        picture.quantize(256).save(kept, optimize=True)


if __name__ == "__main__":
    for tutorial in sys.argv[1:] or KEPT:
        with tempfile.TemporaryDirectory() as folder:
            follow(tutorial, Path(folder))
            for made, kept in KEPT[tutorial].items():
                keep(Path(folder, made), DOCS / kept)
