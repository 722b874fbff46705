import subprocess
import sys

import pytest

from air_eval.errors import AirError
from air_eval.formats.locks import claiming, locked

HOLDER = """
import pathlib, sys
from air_eval.formats.locks import locked
with locked(pathlib.Path(sys.argv[1])):
    print("held", flush=True)
    input()
"""


def test_a_lock_keeps_others_out_until_its_process_is_killed(tmp_path):
    path = tmp_path / "new/.lock"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, path], text=True, **pipes) as holder:
        assert holder.stdout.readline() == "held\n"
        with claiming(path) as is_ours:
            assert not is_ours
        with pytest.raises(AirError, match="in use"), locked(path, busy="in use"):
            pass
        holder.kill()
        with locked(path), claiming(path) as is_ours:
            assert not is_ours
    with claiming(path) as is_ours:
        assert is_ours
