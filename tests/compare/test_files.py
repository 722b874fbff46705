"""The comparison as a file, as JSON and on the screen."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from air_eval import AirError
from tests.reporting.conftest import pdflatex  # noqa: F401

NAME, VALUE = "=a_b|50%", r"@x & <b>\y"


@pytest.fixture
def study(new_study, add_grids):
    study = new_study(tags=lambda number: {"n": VALUE if number % 2 else "plain"})
    add_grids(study, NAME, (8, 8))
    add_grids(study, "B", (4, 4))
    return study


def test_csv_holds_every_digit_and_no_formula(study, tmp_path):
    table = air_eval.compare(study, NAME, "B", by="n", out=tmp_path / "new" / "t.CSV")
    saved = pd.read_csv(table.attrs["path"])
    np.testing.assert_allclose(saved[table.columns[1:]], table.iloc[:, 1:], atol=1e-14)
    assert saved.loc[0, ["stratum", "first_source", "by"]].tolist() == [f"'{VALUE}", f"'{NAME}", "n"]
    assert saved["matched_variation_p"][0] == pytest.approx(table.attrs["matched_variation"]["p"])


def test_markdown_and_latex_keep_text_as_text(study, tmp_path, pdflatex):  # noqa: F811
    total = air_eval.compare(study, NAME, "B", by="n", out=tmp_path / "t.md").iloc[-1]
    text = (tmp_path / "t.md").read_text()
    assert r"=a\_b\|50% minus B" in text
    assert r"@x &amp; &lt;b&gt;\\y" in text
    assert r"{matched_difference:.3f} | \[{matched_low:.3f}, {matched_high:.3f}\]".format(**total) in text
    air_eval.compare(study, NAME, "B", by="n", out=tmp_path / "t.tex")
    document = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{t}\end{document}"
    (tmp_path / "paper.tex").write_text(document)
    assert "Overfull" not in pdflatex(tmp_path / "paper.tex")


def test_no_other_file_is_overwritten(study, tmp_path):
    for out, message in {
        tmp_path / "t.xlsx": r"\.csv, \.md, \.tex",
        study.folder / "correlations.csv": "belongs to the study",
    }.items():
        with pytest.raises(AirError, match=message):
            air_eval.compare(study, NAME, "B", out=out)
    for _ in range(2):
        air_eval.compare(study, NAME, "B", out=tmp_path / "t.md")
    with pytest.raises(AirError, match="replace"):
        air_eval.compare(study, "B", NAME, out=tmp_path / "t.md")
    air_eval.compare(study, "B", NAME, out=tmp_path / "t.md", replace=True)
    assert (tmp_path / "t.md").read_text().startswith("AiR-E of B minus")


def test_the_command_prints_all_that_the_function_returns(study):
    def air(*options):
        arguments = ["compare", str(study.path), NAME, "B", "--by", "n", *options]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    table, printed = air_eval.compare(study, NAME, "B", by="n"), json.loads(air("--json"))
    pd.testing.assert_frame_equal(pd.DataFrame(printed.pop("strata")), pd.DataFrame(table))
    assert printed == table.attrs
    for text in (VALUE, "Matched in resolution", "varies with n", f"{table['matched_difference'][0]:.3f}"):
        assert text in air()
