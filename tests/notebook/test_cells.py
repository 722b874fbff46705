"""Running cells again, in a real kernel."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from jupyter_client.manager import KernelManager

import air_eval
from air_eval import AirError
from tests.core.samples import snapshot

START = f"""
import sys, threading
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
import numpy as np, air_eval
from tests.core.samples import QUESTIONS, SCENES
rng = np.random.default_rng(0)
def maps(): return {{i: rng.random((4, 4)) for i in QUESTIONS}}
"""
SCORE = "air_eval.score(study, maps(), name='m');"
TAKEN = "already has a source 'm'"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    manager = KernelManager(connection_file=str(folder / "connection.json"))
    manager.start_kernel(cwd=folder, extra_arguments=[f"--ipython-dir={folder}"])
    client = manager.client()
    client.start_channels()
    client.wait_for_ready(timeout=120)
    yield client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def run(kernel, study):
    """Runs a cell as JupyterLab does or, with no id, as a terminal does. Gives the error's text."""

    def run(code, cell=None, colab=False):
        content = {"code": code, "silent": False, "stop_on_error": False}
        metadata = {"colab": {"cell_id": cell}} if colab else {"cellId": cell} if cell else {}
        kernel.shell_channel.send(
            request := kernel.session.msg("execute_request", content, metadata=metadata)
        )
        while (reply := kernel.get_shell_msg(timeout=120))["parent_header"]["msg_id"] != request["msg_id"]:
            pass
        return reply["content"].get("evalue", "")

    assert not run(f"{START}\nstudy = air_eval.open_study({str(study.folder)!r})")
    return run


def values(study):
    return air_eval.open_study(study).scores("m")["air_e"].tolist()


@pytest.mark.parametrize("colab", [False, True], ids=["jupyter", "colab"])
def test_a_cell_replaces_its_own_source_even_when_edited(run, study, colab):
    assert not run(SCORE, "a", colab)
    first = values(study)
    assert TAKEN in run(SCORE, "b", colab)
    assert not run(SCORE.replace("name='m'", "metrics=['mass'], name='M'.lower()"), "a", colab)
    assert values(study) != first


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("maps(), answers={'77': 'no'}", "maps()", "`answers=`"),
        ("maps(), metrics=['mass']", "maps()", "mass"),
        ("maps(), fit='pad'", "maps()", "pad"),
        ("{'0123': rng.random((3, 4, 4))}, frames='steps'", "maps()", "step maps"),
        ("maps()", "{'77': np.eye(3)}", "this run has 1"),
    ],
)
def test_but_not_with_less(run, study, first, second, message):
    assert not run(SCORE.replace("maps()", first), "a")
    before = snapshot(study.folder)
    assert message in run(SCORE.replace("maps()", second), "a")
    assert snapshot(study.folder) == before


@pytest.mark.parametrize("cell", ["air_eval.score(study, maps()); 1", "job(1)", "%run -i {script} 1"])
def test_nor_when_edited_if_the_name_is_out_of_sight(run, study, tmp_path, cell):
    (script := tmp_path / "job.py").write_text(SCORE)
    cell = cell.format(script=script)
    assert not run(f"def job(model): {SCORE}", "b")
    stamps = set()
    for text in (cell, cell, cell[:-2] + cell[-2:].replace("1", "2")):
        run(text, "a")
        stamps |= {record.stamp for record in air_eval.open_study(study).sources.values()}
    assert len(stamps) == 2


def test_nor_in_a_copy_of_the_study(run, study, tmp_path):
    assert not run(SCORE, "a")
    assert not run(
        f"study = air_eval.open_study({str(shutil.copytree(study.folder, tmp_path / 'c'))!r})", "b"
    )
    assert TAKEN in run(SCORE, "a")


@pytest.mark.parametrize("cell", ["a", None])
@pytest.mark.parametrize("magic", ["%%capture", "%%time"])
def test_so_does_one_under_a_magic(run, study, magic, cell):
    run(f"{magic}\n{SCORE}", cell)
    first = values(study)
    run(f"{magic}\n{SCORE}", cell)
    assert values(study) != first


@pytest.mark.parametrize("cells", [("a", "b", "c"), (None, None, None)], ids=["ids", "no ids"])
def test_a_copy_of_a_cell_does_not(run, study, cells):
    assert not run(SCORE, cells[0])
    before = snapshot(study.folder)
    assert not run("rng = np.random.default_rng(1)", cells[1])
    assert TAKEN in run(SCORE, cells[2])
    assert snapshot(study.folder) == before


def test_without_ids_only_the_same_input_twice_in_a_row_does(run, study):
    assert [run(SCORE), run(SCORE), run(SCORE)] == ["", "", ""]
    assert TAKEN in run(SCORE + " 1")


@pytest.mark.parametrize("cell", ["a", None])
def test_a_loop_does_not(run, cell):
    for _ in range(2):
        assert TAKEN in run(f"for epoch in range(2): {SCORE}", cell)


def test_a_cell_does_not_replace_what_another_process_stored_since(run, study):
    assert not run(SCORE, "a")
    air_eval.score(study, {"77": np.eye(3)}, name="m", replace=True)
    assert TAKEN in run(SCORE, "a")


def test_a_thread_belongs_to_no_cell(run, study):
    code = f"thread = threading.Thread(target=lambda: {SCORE[:-1]}); thread.start(); thread.join()"
    assert not run(code, "a")
    first = values(study)
    run(code, "a")
    assert values(study) == first


def test_a_whole_job_in_one_cell_runs_twice_but_keeps_its_decomposition(run, study, tmp_path):
    job = f"""
study = air_eval.decompose(study.folder, QUESTIONS, SCENES, cooccurrence=SCENES, only=ONLY)
air_eval.score(study, maps(), name="m", answers={{i: rng.random() for i in ONLY}})
air_eval.score_gaze(study, [{{"question_id": "77", "subject": 1, "X": [rng.random() * 90], "Y": [30]}}])
air_eval.score_baseline(study, "shuffled", source="m")
air_eval.correlate(study, out={str(tmp_path / "r.csv")!r})
air_eval.export(study, "m", {str(tmp_path / "m.csv")!r})
air_eval.export(study, format="steps", out={str(tmp_path / "steps.json")!r})
"""
    assert not run("ONLY = list(QUESTIONS)", "b")
    assert [run(job, "a"), run(job, "a")] == ["", ""]
    (tmp_path / "m.csv").write_text("my own notes")
    assert "exists already" in run(job, "a")
    assert not run("ONLY = ['77', '123']", "b")
    assert "different decomposition" in run(job, "a")


def test_the_same_attention_may_be_scored_again_anywhere(study):
    """As after a restart of the kernel."""
    grids, answers = {"77": np.eye(3), "123": np.eye(3)[::-1]}, {"77": "no"}
    air_eval.score(study, grids, name="m")
    air_eval.score(study, grids, name="m", answers=answers)
    assert air_eval.score(study, grids, name="m", answers=answers).notes == [
        "Replaced the earlier scores of m."
    ]
    before = snapshot(study.folder)
    for attention, options in [
        (grids, {}),
        (grids, {"answers": {"77": "yes"}}),
        (grids, {"answers": answers, "keep_maps": 0}),
        (grids, {"answers": answers, "info": air_eval.SourceInfo(simulated=True)}),
        (grids | {"77": 2 * np.eye(3)}, {"answers": answers}),
        ({"77": np.eye(3)}, {"answers": answers}),
    ]:
        with pytest.raises(AirError, match=TAKEN):
            air_eval.score(study, attention, name="m", **options)
    assert snapshot(study.folder) == before
