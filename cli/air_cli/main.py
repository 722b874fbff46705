"""The `air` application, and how it ends when the user has made a mistake."""

import gc
import io
import logging
import sys
from typing import Annotated

import typer

from air_cli import (
    attend,
    compare,
    demo,
    erf,
    features,
    fetch,
    gaze,
    look,
    models,
    pages,
    replies,
    show,
    statistics,
    study,
    tune,
)
from air_cli.terms import in_our_terms
from air_cli.torchrun import run_among_others
from air_eval import __version__
from air_eval.errors import AirError, log
from air_eval.runtime.spreading import shares_work

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich would treble the time of `air --help`.
)
for commands in (
    look,
    demo,
    study,
    statistics,
    compare,
    replies,
    pages,
    show,
    gaze,
    fetch,
    attend,
    tune,
    features,
    models,
    erf,
):
    app.add_typer(commands.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"air-eval {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Does a vision-language model, or a person, look where the reasoning needs it to?"""


class _StandardError(logging.Handler):
    """Looks `sys.stderr` up for each line, since a progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(in_our_terms(self.format(record)), file=sys.stderr)


def run() -> None:
    # Collecting garbage while libraries load, and again at exit, takes a tenth of a short command's time.
    gc.set_threshold(200_000)
    for stream, errors in ((sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            # By lines, so that a closed pipe is met within the command, which then ends quietly.
            stream.reconfigure(encoding="utf-8", errors=errors, line_buffering=True)
    log.addHandler(_StandardError())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        run_among_others(app) if shares_work() else app()
    except (AirError, OSError) as error:
        failure = str(error)
    except UnicodeEncodeError as error:
        failure = f"{error.object[:200]!r} is not text in this locale. Rename it, or set PYTHONUTF8=1."
    except (MemoryError, RuntimeError) as error:
        # torch has no MemoryError.
        if isinstance(error, RuntimeError) and "DefaultCPUAllocator" not in str(error):
            raise
        failure = "memory ran out. Allow more, or split the input."
    else:
        return
    finally:
        gc.freeze()
    # Only here is the error gone, and with it the frames that may hold all the memory.
    sys.exit(f"error: {in_our_terms(failure)}")
