"""Under real torchrun, every command that runs a model gives what one process does."""

import json
import re
import shutil
import sys
import zipfile
from contextlib import chdir
from pathlib import Path

import pytest
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from air_eval.errors import AirError
from air_eval.synthetic.world import WorldSize, write_world
from tests.features.test_photos import write_resnet
from tests.pretrained.conftest import write_study
from tests.pretrained.test_attend import saved
from tests.pretrained.test_evaluate import checkpoint
from tests.spreading.commands_script import attend_until
from tests.spreading.launching import DEVICE, torchrun

COMMANDS = {
    "predict": "predict {run} {run} --questions {questions} --batch-size 3 --out answers.json",
    "attend a checkpoint": "attend {run} world --batch-size 5 --out checkpoint.npz",
    "features": "features {photos} --resnet {resnet} --size 448 --out grid.safetensors",
    "erf": "erf {photos} --resnet {resnet} --size 64 --out erf.png",
    "attend": "attend {llava} cups --method contrast --method heads --layers --batch-size 2 --out maps.npz",
    "generate": "attend {llava} cups --generate --max-tokens 3 --method heads --batch-size 4 --out words.npz",
    "resume": "attend {blip} cups --batch-size 2 --out resumed.npz",
    "sweep": "sweep {blip} cups --batch-size 2 --out sweep",
    "causal": "causal {llava} cups --batch-size 2 --out causal",
    "evaluate": "evaluate cups {blip} {trained} --batch-size 2",
}


def files_in(folder):
    return {path.relative_to(folder): content(path) for path in folder.rglob("*") if path.is_file()}


def content(path):
    """Without what tells any two runs apart: times, random stamps and the folder."""
    if path.name == "study.json":
        return re.sub(r'"(stamp|origin)": ".*"', "", path.read_text())
    if path.suffix != ".npz":
        return path.read_bytes()
    with zipfile.ZipFile(path) as bundle:
        return {name: bundle.read(name) for name in bundle.namelist()}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Tiny models, and two studies in the folder `studies`."""
    folder = tmp_path_factory.mktemp("inputs")
    world = write_world(folder / "world", WorldSize(train_scenes=6, val_scenes=4, observed=4, proposals=6))
    questions, scenes = world.questions("val"), world.scene_graphs("val")
    air_eval.decompose(folder / "studies/world", questions, scenes, synthetic=True)
    data = air_eval.load_dataset(questions, world.features("object"), scene_graphs=scenes)
    air_eval.train("updown-air-m", data, folder / "run", preset="small", settings={"epochs": 1}, quiet=True)
    write_study(folder).folder.rename(folder / "studies/cups")
    (folder / "photos/broken.jpg").write_bytes(b"")
    names = {name: folder / name for name in ("run", "photos", "studies")}
    names["trained"] = checkpoint(air_eval.open_study(folder / "studies/cups"), folder)
    names |= {"llava": saved("llava-crop", folder / "llava"), "blip": saved("blip", folder / "blip")}
    return names | {"questions": questions, "resnet": write_resnet(folder / "resnet")}


def arguments(command, inputs):
    return [*(word.format(**inputs) for word in command.split()), "--device", DEVICE, "--json"]


@pytest.fixture(scope="module")
def runs(inputs, tmp_path_factory):
    """The folder, what one process printed, and how two ended. Each has its own copy of the studies."""
    folder = tmp_path_factory.mktemp("runs")
    commands = [arguments(command, inputs) for command in COMMANDS.values()]
    for name in ("one", "machine0", "machine1"):
        shutil.copytree(inputs["studies"], folder / name)
    (folder / "job.json").write_text(json.dumps([commands, str(inputs["blip"]), DEVICE]))
    with chdir(folder / "machine0"), pytest.raises(AirError, match="Stopped"):
        attend_until(2, inputs["blip"], "resumed.npz", DEVICE)
    two = torchrun(2, Path(__file__).with_name("commands_script.py"), cwd=folder)
    assert two.returncode == 0, two.stderr
    with chdir(folder / "one"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIR_CACHE", str(folder / "another cache"))
        printed = [CliRunner().invoke(app, command, catch_exceptions=False).stdout for command in commands]
    return folder, "".join(printed), two


def test_the_files_are_those_of_one_process(runs):
    one, two = files_in(runs[0] / "one"), files_in(runs[0] / "machine0")
    assert one.keys() == two.keys()
    assert [name for name in one if one[name] != two[name]] == []


def test_the_same_is_printed_once(runs):
    _, one, two = runs
    assert two.stdout.replace("machine0", "one") == one
    assert two.stderr.count("cannot be read as a photo") == 2  # by `features` and by `erf`


def test_the_second_process_writes_nothing(runs, inputs):
    assert files_in(runs[0] / "machine1") == files_in(inputs["studies"])


def test_two_processes_resume_the_run_of_one(runs):
    assert runs[2].stderr.count("resumed.npz.partial, in which 2 parts are done") == 1


def test_one_process_resumes_the_run_of_two(runs, inputs, caplog):
    folder, out = runs[0], runs[0] / "stopped.npz"
    with caplog.at_level("INFO", "air_eval"):
        air_eval.attend(inputs["blip"], folder / "one/cups", out, batch_size=2, device=DEVICE)
    assert "in which 3 parts are done" in caplog.text
    assert content(out) == content(folder / "one/resumed.npz")


def test_in_a_script_every_process_gets_the_result_or_the_error(runs):
    first, second = (json.loads((runs[0] / f"{rank}.json").read_text()) for rank in (0, 1))
    assert (first.pop("stopped"), second.pop("stopped")) == ("In process 1: Stopped.", "Stopped.")
    assert first == second
    assert "Process 1 has weights" in first["other weights"]
    assert "Process 1 has the photos" in first["other photos"]
    assert first["evaluated"] == ["blip"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict missing --questions missing.json", "error: missing: "),
        ("correlate missing", "error: `air correlate` runs in one process"),
    ],
    ids=["a mistake", "a command that cannot be spread"],
)
def test_air_ends_with_one_message(command, message, tmp_path):
    ended = torchrun(2, "--no-python", Path(sys.executable).with_name("air"), *command.split(), cwd=tmp_path)
    assert ended.returncode and not ended.stdout
    assert ended.stderr.count("error: ") == ended.stderr.count(message) == 1, ended.stderr
