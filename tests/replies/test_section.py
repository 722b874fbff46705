"""The report's section on replies."""

import numpy as np
import pytest
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from tests.replies.written import one_box, passage, write


def test_the_report_gives_the_verbs_numbers(study):
    found = air_eval.replies(study)
    report = air_eval.report(study, questions=1)
    assert {"replies/reply-positions.pdf", "replies/reply-detection-intervals.tex"} <= set(report.files)
    assert report.tables["reply-outcomes"]["p"].sort_values().tolist() == sorted(found.outcomes["p"])
    fifths = found.positions.query("measure == 'evidence' and scale == 'fifth'")
    assert report.tables["reply-fifths"].loc[0, fifths["position"]].tolist() == fifths["mean"].tolist()
    assert report.tables["reply-detection"].loc[1, "Strength_low"] == found.detection["low"][6]


@pytest.mark.parametrize("texts", [[""], ["yes", ""], ["so " * 9]], ids=["empty", "short", "cut off"])
def test_scanty_replies_still_give_a_report(tmp_path, texts):
    study = air_eval.decompose(
        tmp_path / "s", steps=one_box(3, answer="yes", conventions={"vocabulary": ["dog"]})
    )
    replies = {
        f"q{n}": passage(text, np.ones((len(text.split()), 2, 2)), is_cut_off=len(text) > 9)
        for n, text in enumerate(texts)
    }
    air_eval.score(study, write(tmp_path / "$<b>.npz", replies, dict.fromkeys(replies, "yes")))
    assert CliRunner().invoke(app, ["replies", str(study.path)], catch_exceptions=False).exit_code == 0
    tables = air_eval.report(study, questions=1).tables
    assert tables["reply-mentions"]["find"].tolist() == [0]
    assert "reply-fifths" not in tables
