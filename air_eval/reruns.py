"""What a notebook's cell has stored, so that its next run may replace that and nothing else."""

import re
import sys
from collections.abc import Hashable
from traceback import walk_stack
from typing import Any, NamedTuple


class _Run(NamedTuple):
    info: Any
    """IPython's `ExecutionInfo`, of which each run has its own."""
    cell_id: str | None
    previous: Any
    """The `info` of the run before it."""


_runs: dict[Hashable, _Run] = {}
"""By what was stored, the run that stored it."""


def _this_run() -> _Run | None:
    """None outside a cell, as in a thread. The outermost run counts, as `%%capture` starts one of its own."""
    for frame, _ in reversed(list(walk_stack(sys._getframe()))):
        if frame.f_code.co_name == "run_cell_async" and hasattr(frame.f_locals.get("info"), "raw_cell"):
            info, shell = frame.f_locals["info"], frame.f_locals.get("self")
            # Colab sends the id where IPython does not look for it.
            colab = getattr(shell, "parent_header", {}).get("metadata", {}).get("colab", {})
            previous = getattr(getattr(shell, "last_execution_result", None), "info", None)
            return _Run(info, getattr(info, "cell_id", None) or colab.get("cell_id"), previous)
    return None


def remember(stored: Hashable) -> None:
    """`stored` must tell this very content from any that takes its place later."""
    if run := _this_run():
        _runs[stored] = run


def is_from_earlier_run(stored: Hashable, name: str | None = None) -> bool:
    """Whether the running cell stored this when it ran before.

    With a `name`, a cell that was edited since must give it, in quotes or by `name=`. A name that comes from
    a default, a function or a script is out of sight, and the edit may well be meant to add a second thing.
    """
    now, then = _this_run(), _runs.get(stored)
    if now is None or then is None or now.info is then.info or now.cell_id != then.cell_id:
        return False
    is_edited = now.info.raw_cell != then.info.raw_cell
    if not now.cell_id:
        # Equal text may be a copy in another cell, after one that changed the variables.
        return now.previous is then.info and not is_edited
    if name is None or not is_edited:
        return True
    return re.search(rf"""[(,]\s*name\s*=|["']{re.escape(name)}["']""", now.info.raw_cell) is not None
