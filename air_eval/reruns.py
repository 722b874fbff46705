"""What a notebook's cell has stored, so that its next run may replace that and nothing else."""

import sys
from collections.abc import Hashable
from traceback import walk_stack
from typing import Any

_runs: dict[Hashable, Any] = {}
"""By what was stored, IPython's `ExecutionInfo` of the run that stored it."""


def _this_run() -> Any:
    """None outside a cell, as in a thread. The outermost run counts, as `%%capture` starts one of its own."""
    frames = [frame for frame, _ in walk_stack(sys._getframe()) if frame.f_code.co_name == "run_cell_async"]
    runs = [frame.f_locals.get("info") for frame in frames]
    return next((run for run in reversed(runs) if hasattr(run, "raw_cell")), None)


def remember(stored: Hashable) -> None:
    """`stored` must tell this very content from any that takes its place later."""
    if run := _this_run():
        _runs[stored] = run


def is_from_earlier_run(stored: Hashable) -> bool:
    """Whether the running cell stored this when it ran before."""
    now, then = _this_run(), _runs.get(stored)
    if now is None or then is None or now is then:
        return False
    if cell := getattr(now, "cell_id", None):
        return bool(cell == then.cell_id)
    # Without ids, equal text may be a copy in another cell, after one that changed the variables.
    last = sys.modules["IPython"].get_ipython().last_execution_result
    return last is not None and last.info is then and now.raw_cell == then.raw_cell
