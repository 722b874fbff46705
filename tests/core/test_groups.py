"""The group of a source: setting it, keeping it and changing it."""

import json

import numpy as np
import pytest

import air_eval
from air_eval import AirError
from air_eval.workflow.loading import load_all, load_index
from tests.core.samples import air, write_json


def groups(study):
    return {name: record.info.group for name, record in air_eval.open_study(study).sources.items()}


def test_a_group_lasts_until_another_is_given(study, grids, tmp_path):
    np.savez(path := tmp_path / "a-1.npz", **grids)
    for given, stored, family in [
        (None, "", "a"),
        ("ours", "ours", "ours"),
        (None, "ours", "ours"),
        ("", "", "a"),
    ]:
        (record,) = air_eval.score(study, path, group=given).sources
        assert (record.info.group, groups(study.folder)) == (stored, {"a-1": stored})
        assert load_all(study, load_index(study))[0].family == family
    air_eval.score(study, path, info=air_eval.SourceInfo(group="theirs"))
    assert groups(study) == {"a-1": "theirs"}


def test_regrouping_scores_nothing_and_deletes_nothing(study, grids):
    scored = air_eval.score(study, grids, name="a")
    air_eval.score_baseline(study, "shuffled")
    assert air("group", study.folder, "Our models", "a").returncode == 0
    assert groups(study) == {"a": "Our models", "shuffled": ""}
    assert study.sources["a"].stamp == scored.sources[0].stamp
    assert len(scored.scores)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("g", "b"), "no source 'b'"),
        (("g", "center"), "baseline"),
        (("a",), "Name the sources"),
        (("g\n", "a"), "one line"),
    ],
)
def test_mistakes_in_grouping(study, grids, arguments, message):
    air_eval.score(study, grids, name="a")
    air_eval.score_baseline(study, "center")
    with pytest.raises(AirError, match=message):
        air_eval.group(study, *arguments)


def test_the_commands_take_a_group(study, grids, tmp_path):
    np.savez(tmp_path / "m.npz", **grids)
    assert "in the group ours" in air("score", study.folder, tmp_path / "m.npz", "--group", "ours").stdout
    gaze = write_json(tmp_path / "gaze.json", [{"question_id": "77", "subject": 1, "X": [20], "Y": [30]}])
    printed = json.loads(air("gaze", study.folder, gaze, "--group", "lab", "--json").stdout)
    assert printed["sources"][0]["info"]["group"] == "lab"
    assert groups(study) == {"m": "ours", "H-Tot": "lab"}
