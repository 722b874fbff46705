"""The report as one HTML file that needs no other file and no network."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from air_eval.analysis.results import Results
from air_eval.reporting.notes import MAP_COLOURS, STEP_MAP_LEGEND, human_meaning
from air_eval.reporting.overlay import HEAT_OPACITY, PLAIN_GROUND, REGION_COLOUR, heat_palette
from air_eval.reporting.packing import packed_json
from air_eval.reporting.section import Section
from air_eval.reporting.single_file import data_url, render_template
from air_eval.reporting.table import Table, detail_lines, heading_lines
from air_eval.reporting.text import to_csv, to_latex, to_markdown

_BASELINES = {
    "center": "a fixed blob in the middle of the photo",
    "proposals": "equal weights on a detector's boxes",
    "shuffled": "a source's maps, moved to questions about other photos",
    "uniform": "the same attention everywhere",
    "oracle": "each step's own regions and nothing else",
}


@dataclass(frozen=True)
class Picture:
    stem: str
    png: bytes
    pdf: bytes
    caption: str


@dataclass(frozen=True)
class Page:
    folder: str | None
    """The name of the study's, unless it is in memory."""
    signature: str
    facts: Sequence[str]
    findings: Sequence[str]
    """Plain sentences, with which the page opens."""
    warnings: Sequence[str]
    sections: Mapping[str, Mapping[str, Table]]
    """`results`, `breakdowns` and `sources`, each with its tables by file stem."""
    further: Sequence[Section]
    """Those that only some studies have."""
    figures: Mapping[str, Sequence[Picture]]
    """By their section's folder, which is empty for the main ones."""
    questions: Mapping[str, Any]
    """The columns of all questions, and the pictures of some, packed."""
    pictured: int
    attended: int
    """How many questions have pictures, and how many those were chosen from."""
    has_stand_ins: bool
    sources: Sequence[Results]
    human: str | None
    """The source that gaps are measured to."""


def source_meaning(source: Results) -> str:
    """A sentence on what a source is, if it is one of ours."""
    meaning = _BASELINES.get(source.baseline or "")
    return f"{source.name} is {meaning}." if meaning else human_meaning(source)


def _downloads(table: Table) -> dict[str, str]:
    """By the file's ending and what is ticked, as in `tex intervals counts`. CSV always holds both."""
    texts = {"csv": to_csv(table)}
    for (ending, write), intervals, counts in product(
        (("md", to_markdown), ("tex", to_latex)), (False, True), (False, True)
    ):
        key = ending + " intervals" * intervals + " counts" * counts
        texts[key] = write(table, intervals=intervals, counts=counts)
    return texts


def _digest(text: str) -> str:
    """By which the Content-Security-Policy allows one script or style sheet."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def render_page(page: Page) -> bytes:
    groups = [*page.sections.values(), *(section.tables for section in page.further)]
    data = {
        "folder": page.folder,
        "human": page.human,
        "downloads": packed_json(
            [(stem, _downloads(table)) for own in groups for stem, table in own.items()]
        ),
        "look": {
            "palette": base64.b64encode(heat_palette().tobytes()).decode(),
            "opacity": HEAT_OPACITY,
            "region": REGION_COLOUR,
            "ground": f"rgb{PLAIN_GROUND}",
        },
    }
    html = render_template(
        "index.html",
        page=page,
        has_answers=any(source.performance_kind for source in page.sources),
        has_step_maps=any("own_step" in source.scores for source in page.sources),
        meanings=list(filter(None, map(source_meaning, page.sources))),
        legends={"colours": MAP_COLOURS, "step_maps": STEP_MAP_LEGEND},
        data={**data, **page.questions},
        style=render_template("explorer.css"),
        script=render_template("explorer.js"),
        digest=_digest,
        details=detail_lines,
        heading_lines=heading_lines,
        data_url=data_url,
    )
    return html.encode()
