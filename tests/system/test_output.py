"""The command line under any locale, into a closed pipe, and out of memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import air_eval
from air_cli.output import print_json
from tests.core.samples import COMMAND, QUESTIONS, SCENES

LOCALES = {
    "cp1252": {"PYTHONIOENCODING": "cp1252"},
    "ascii": {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
}


def air(locale, *arguments):
    """What the command prints. It fails if it opens any file in the locale's encoding."""
    strict = {"PYTHONWARNDEFAULTENCODING": "1", "PYTHONWARNINGS": "always::EncodingWarning"}
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, env=os.environ | locale | strict)
    assert done.returncode == 0, done.stderr
    assert not [line for line in done.stderr.splitlines() if b"EncodingWarning" in line and b"air_" in line]
    return done.stdout


@pytest.fixture
def scoring(tmp_path):
    air_eval.decompose(tmp_path / "s", QUESTIONS, SCENES, cooccurrence=SCENES)
    np.savez(tmp_path / "m.npz", **{i: np.eye(7) for i in QUESTIONS})
    return "score", tmp_path / "s", tmp_path / "m.npz", "--replace"


@pytest.mark.parametrize("locale", LOCALES.values(), ids=LOCALES)
def test_text_is_utf_8_in_any_locale(scoring, locale):
    assert "7×7" in air(locale, *scoring).decode()
    assert air(locale, "score", "--help") == air({}, "score", "--help")


def test_the_models_under_cp1252():
    assert air(LOCALES["cp1252"], "models") == air({}, "models")


@pytest.mark.parametrize("locale", LOCALES.values(), ids=LOCALES)
def test_json_reads_the_same_in_any_encoding(scoring, locale):
    printed = air(locale, *scoring, "--json")
    assert "7×7" in str(json.loads(printed.decode("ascii")))
    assert json.loads(printed)["means"] == json.loads(air({}, *scoring, "--json"))["means"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have names in Unicode")
def test_a_path_that_the_locale_cannot_spell(scoring, tmp_path):
    path = scoring[2].rename(tmp_path / "é.npz")
    command = [*COMMAND, *scoring[:2], path, "--name=m"]
    done = subprocess.run(command, capture_output=True, env=os.environ | LOCALES["ascii"])
    assert done.stderr.count(b"\n") == 1 and b"PYTHONUTF8=1" in done.stderr


def test_json_has_null_for_nan_and_plain_numbers_for_numpy(capsys):
    print_json({1: [np.nan, np.float32("inf"), np.float64(0.1), np.arange(2), Path("é")]})
    assert json.loads(capsys.readouterr().out) == {"1": [None, None, 0.1, [0, 1], "é"]}


@pytest.mark.parametrize("option", ["--replace", "--json", "--help"])
def test_a_closed_pipe_ends_the_command_quietly(scoring, option):
    reader, writer = os.pipe()
    os.close(reader)
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with os.fdopen(writer, "wb") as pipe:
        done = subprocess.run([*COMMAND, *scoring, option], stdout=pipe, stderr=subprocess.PIPE, env=buffered)
    assert b"pipe" not in done.stderr.lower() and b"Traceback" not in done.stderr


@pytest.mark.parametrize("allocation", ["bytes(1 << 60)", "__import__('torch').empty(1 << 58)"])
def test_memory_that_runs_out_gives_one_line(allocation):
    code = f"from air_cli.main import app, run\napp.command('fill')(lambda: {allocation})\nrun()"
    done = subprocess.run([sys.executable, "-c", code, "fill"], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.splitlines() == ["error: memory ran out. Allow more, or split the input."]
