"""Sharing out work, and failing together, under real torchrun."""

import json
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch

from air_eval.errors import AirError
from air_eval.runtime.devices import pick_device
from air_eval.runtime.links import Links
from air_eval.runtime.spreading import together
from tests.spreading import launching


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crew")
    return folder, launching.torchrun(3, Path(__file__).with_name("crew_script.py"), cwd=folder)


@pytest.fixture(scope="module")
def outcomes(run):
    """For each case, what came of it in each process."""
    folder, ended = run
    assert (folder / "0.json").exists(), ended.stderr
    by_rank = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(3)]
    return {case: [own.get(case) for own in by_rank] for case in by_rank[0]}


@pytest.mark.parametrize("case", ["order", "after failures"])
def test_each_unit_is_done_once_and_all_get_the_results_in_order(outcomes, case):
    assert outcomes[case] == [[[unit, unit % 3] for unit in range(50)]] * 3


def test_there_may_be_more_processes_than_units(outcomes):
    assert outcomes["few"] == [[[], [[0, 0]], [[0, 0], [1, 1]]]] * 3


def test_a_failure_anywhere_is_raised_everywhere(outcomes):
    passed_on = "AirError: In process 2: Mend it."
    assert outcomes["follower's mistake"] == [passed_on, passed_on, "AirError: Mend it."]
    assert outcomes["leader's mistake"] == ["AirError: Mend it."] * 3
    assert all("KeyError: 'oops'" in one for one in outcomes["last unit's bug"])
    assert outcomes["last unit's bug"][0].startswith("RuntimeError: In process 1: Traceback")
    assert all("No such file" in one for one in outcomes["mistake in taking"])


def test_processes_that_differ_are_refused(outcomes):
    assert all(
        "Process 2 has the option True, and process 0 has False" in one for one in outcomes["other options"]
    )
    assert all("Process 1 has called 'another'" in one for one in outcomes["other calls"])


def test_one_process_can_work_alone(outcomes):
    assert outcomes["alone"] == [None, [[0, 1], [1, 1]], None]


def test_only_the_leader_speaks(run):
    assert run[1].stderr.count("Said once.") == 1


def test_nobody_tires_of_waiting(outcomes):
    assert outcomes["slow"] == [6] * 3


def test_few_results_wait_for_a_slow_leader(outcomes):
    assert 8 <= outcomes["ahead"][0] <= 12


def test_a_killed_process_ends_the_others(outcomes):
    assert all("Process 1 has ended early" in one for one in outcomes["killed"][::2])


def test_each_process_takes_its_own_gpu_or_is_told_how_to_share(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert pick_device() == torch.device("cuda:1")
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert pick_device("cuda:0") == torch.device("cuda:0")
    with pytest.raises(AirError, match="more processes than GPUs"):
        pick_device()


def test_a_job_that_only_exports_a_rank_runs_by_itself(monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with together() as crew:
        assert (crew.leads, crew.size) == (True, 1)


def test_a_follower_that_calls_by_itself_is_told_why_it_waits(monkeypatch, caplog):
    monkeypatch.setattr("air_eval.runtime.links._SECONDS_TO_WONDER", 0.01)
    Links._meet(Mock(rank=1, size=2), Mock(check=Mock(side_effect=[False, False, False, True])))
    assert caplog.text.count("air_eval.alone()") == 1
