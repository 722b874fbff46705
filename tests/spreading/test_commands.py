"""Under real torchrun, every command that runs a model gives what one process does."""

import json
import shutil
import zipfile
from contextlib import chdir
from pathlib import Path

import pytest
from typer.testing import CliRunner

import air_eval
from air_cli.main import app
from air_eval.synthetic.world import WorldSize, write_world
from tests.pretrained.conftest import write_study
from tests.spreading.launching import DEVICE, torchrun

COMMANDS = {
    "predict": "predict {run} {run} --questions {questions} --batch-size 3 --out answers.json",
    "attend a checkpoint": "attend {run} world --batch-size 5 --out checkpoint.npz",
    "features": "features {photos} --resnet {resnet} --size 448 --out grid.safetensors",
    "erf": "erf {photos} --resnet {resnet} --size 64 --out erf.png",
}


def files_in(folder):
    return {path.relative_to(folder): content(path) for path in folder.rglob("*") if path.is_file()}


def content(path):
    """Without the times that a zip file has."""
    if path.suffix != ".npz":
        return path.read_bytes()
    with zipfile.ZipFile(path) as bundle:
        return {name: bundle.read(name) for name in bundle.namelist()}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Tiny models, and two studies in the folder `studies`."""
    from tests.features.test_photos import write_resnet

    folder = tmp_path_factory.mktemp("inputs")
    world = write_world(folder / "world", WorldSize(train_scenes=6, val_scenes=4, observed=4, proposals=6))
    questions, scenes = world.questions("val"), world.scene_graphs("val")
    air_eval.decompose(folder / "studies/world", questions, scenes, synthetic=True)
    data = air_eval.load_dataset(questions, world.features("object"), scene_graphs=scenes)
    air_eval.train("updown-air-m", data, folder / "run", preset="small", settings={"epochs": 1}, quiet=True)
    write_study(folder).folder.rename(folder / "studies/cups")
    (folder / "photos/broken.jpg").write_bytes(b"")
    names = {name: folder / name for name in ("run", "photos", "studies")}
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
    (folder / "commands.json").write_text(json.dumps(commands))
    two = torchrun(2, Path(__file__).with_name("commands_script.py"), cwd=folder)
    assert two.returncode == 0, two.stderr
    with chdir(folder / "one"):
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
