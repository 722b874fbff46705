"""The `air` application, and how it ends when the user has made a mistake."""

import gc
import logging
import sys
from typing import Annotated

import typer

from air_cli import attend, demo, erf, features, fetch, gaze, models, pages, results, study
from air_eval import __version__
from air_eval.errors import AirError, log

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich would treble the time of `air --help`.
)
for commands in (demo, study, results, pages, gaze, fetch, attend, features, models, erf):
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
        print(self.format(record), file=sys.stderr)


def run() -> None:
    # Collecting garbage while libraries load, and again at exit, takes a tenth of a short command's time.
    gc.set_threshold(200_000)
    log.addHandler(_StandardError())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app()
    except (AirError, OSError) as error:
        sys.exit(f"error: {error}")
    finally:
        gc.freeze()
