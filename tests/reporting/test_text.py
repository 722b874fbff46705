import csv
import io
import string
from html import escape as html_escape

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from air_eval.reporting import escape
from air_eval.reporting.table import Block, Cell, Row, Table, table_from_frame
from air_eval.reporting.text import frame_to_csv, latex_document, to_csv, to_latex, to_markdown

AWKWARD = [
    "=1+1",
    "../a/b",
    "<b>x</b> &amp; 100%",
    "[1] a_b_c $x$ | y",
    "*star* `tick` ~~no~~",
    "\\input{x} #1 ^ -- ?`",
    "Ünïcödé ß 注意 α→😀 ą",
    string.punctuation,
]
TABLE = Table(
    "Caption.",
    "Attention",
    ["and", "or"],
    [
        Block("AiR-E", [Row("A", [Cell(1.23456, 1.0, 1.5, True, {"n": 7}), Cell(np.nan, details={"n": 0})])]),
        Block("Other", [Row("center", [Cell(-0.0001), Cell(-2.0)], ["baseline"], apart=True)]),
    ],
    "Table 1",
    signature="v1",
)


def named(names):
    return Table(
        names[0], "name", names[:2], [Block("", [Row(n, [Cell(n), Cell(1)]) for n in names])], notes=names
    )


def test_markdown_shows_bold_dashes_marks_and_no_negative_zero():
    assert to_markdown(TABLE).splitlines()[4:6] == [
        "| AiR-E | A | **1.235** | – |",
        "| Other | *center (baseline)* | 0.000 | -2.000 |",
    ]
    assert "**1.235** [1.000, 1.500]" in to_markdown(TABLE, intervals=True)


def test_csv_keeps_every_digit_with_intervals_counts_and_signature():
    first, second = csv.DictReader(io.StringIO(to_csv(TABLE)))
    assert list(first)[:4] == ["block", "Attention", "and", "or"]
    assert [first[key] for key in ("and", "or", "and_low", "and_n", "signature")] == [
        "1.23456",
        "",
        "1.0",
        "7",
        "v1",
    ]
    assert (second["Attention"], second["or"], second["marks"]) == ("center", "-2.0", "baseline")


def test_text_survives_a_markdown_renderer():
    html = MarkdownIt().enable(["table", "strikethrough"]).render(to_markdown(named(AWKWARD)))
    for name in AWKWARD:
        shown = html_escape(name, quote=False).replace('"', "&quot;")
        assert html.count(f'<td style="text-align:left">{shown}</td>') == 2


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text(string.printable + "é注", min_size=1, max_size=8))
def test_no_text_starts_a_formula_or_breaks_a_csv_row(text):
    frame = pd.DataFrame({"a": [text], "b": pd.Categorical([text]), "c": [-1.5]})
    _, row = csv.reader(io.StringIO(frame_to_csv(frame), newline=""))
    assert row[2] == "-1.5"
    for field in row[:2]:
        assert field in (text, "'" + text)
        assert field[0] not in "=+-@\t\r"


def test_any_text_compiles_with_booktabs_alone(tmp_path, pdflatex):
    everything = "".join(map(chr, [*range(0x460), *range(0x2000, 0x2300)]))
    names = AWKWARD + [everything[start : start + 32] for start in range(0, len(everything), 32)]
    body = to_latex(named(names)) + to_latex(TABLE, intervals=True)
    assert body.isascii()
    path = tmp_path / "paper.tex"
    path.write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    assert "Missing character" not in pdflatex(path)


def test_a_long_table_stays_on_its_page(tmp_path, pdflatex):
    table = table_from_frame(pd.DataFrame({"epoch": range(90), "score": 0.5}), "Long.")
    (tmp_path / "long.tex").write_text(to_latex(table))
    (tmp_path / "paper.tex").write_text(latex_document(["long"]))
    assert "too large" not in pdflatex(tmp_path / "paper.tex")


def test_latex_keeps_accents_and_spells_out_what_it_cannot_set():
    assert (
        escape.latex("é Δ 5° 注 Ж a--b")
        == r"\'{e} \ensuremath{\Delta} 5{\textdegree} (U+6CE8) (U+0416) a-{}-b"
    )


def test_a_frame_becomes_a_table_with_whole_numbers_kept_whole():
    table = table_from_frame(pd.DataFrame({"model": ["a"], "n": [12000], "score": [0.5]}), digits=1)
    assert "| a | 12,000 | 0.5 |" in to_markdown(table)
