"""How a command runs as one of torchrun's processes."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path

from air_eval.errors import AirError
from air_eval.runtime.spreading import together

SPREAD = ("attend", "causal", "erf", "evaluate", "features", "predict", "sweep")
_DECIDE_THEMSELVES = ("train", "tune", "reproduce")
_SECONDS_FOR_THE_LEADER = 10


def run_among_others(app: Callable[[], object]) -> None:
    """Only the first process prints."""
    command = next((one for one in sys.argv[1:] if not one.startswith("-")), None)
    try:
        if command in SPREAD:
            _spread(app)
        elif command is None or command in _DECIDE_THEMSELVES or "--help" in sys.argv:
            app()
        else:
            raise AirError(
                f"`air {command}` runs in one process, so start it without torchrun. "
                f"These can be spread: {', '.join(SPREAD)} and train."
            )
    except AirError:
        if os.environ["RANK"] != "0":
            # If the first process has the same to say, torchrun stops this one meanwhile.
            time.sleep(_SECONDS_FOR_THE_LEADER)
        raise


def _spread(app: Callable[[], object]) -> None:
    crew = None
    try:
        with together() as crew, ExitStack() as silence:
            if not crew.leads:
                nowhere = silence.enter_context(Path(os.devnull).open("w", encoding="utf-8"))
                silence.enter_context(redirect_stdout(nowhere))
                silence.enter_context(redirect_stderr(nowhere))
            try:
                app()
            except SystemExit as ending:
                if ending.code:
                    raise
    except Exception:
        if crew and not crew.leads and crew.leader_knows:
            sys.exit(1)
        raise
