"""A study is stored as the earliest format that loses nothing of it."""

import json

import numpy as np

import air_eval


def test_a_version_that_would_erase_groups_is_kept_out_only_while_there_are_some(study):
    def version():
        return json.loads((study.path / "study.json").read_bytes())["format_version"]

    air_eval.score(study, {"77": np.eye(3)}, name="m", group="mine")
    assert (version(), air_eval.open_study(study.path).sources["m"].info.group) == (4, "mine")
    air_eval.group(study, "", "m")
    assert version() == 2
