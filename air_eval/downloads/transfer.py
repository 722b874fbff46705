"""Getting one file whole: with retries, resuming, and advice when the host refuses."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path

import gdown
import requests
import tenacity
from gdown.exceptions import DownloadError, FileURLRetrievalError

from air_eval.errors import AirError
from air_eval.formats.files import replacing
from air_eval.formats.locks import locked

ATTEMPTS = 6
FIRST_WAIT = 1.0
"""Seconds before the second attempt; each later wait is twice as long."""
TIMEOUT = 60.0

_SIGNATURES = {".zip": b"PK", ".npy": b"\x93NUMPY"}


class Refused(AirError):
    """The host did not give the file."""


class Absent(Refused):
    """The host has no such file."""


@contextmanager
def staging(folder: Path, name: str) -> Iterator[Path]:
    """A hidden folder for unfinished files, held by one process. It is kept only while it has some."""
    stage = folder / f".{name}.partial"
    with locked(
        stage / "lock", busy=f"{folder}: another fetch of {name} is writing here. Wait for it to end."
    ):
        yield stage
    shutil.rmtree(stage, ignore_errors=True)


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    return None if response is None else response.status_code


def _may_pass(error: BaseException) -> bool:
    if status := _status(error):
        return status >= 500 or status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
    lasting = isinstance(error, FileURLRetrievalError | requests.exceptions.SSLError | ValueError)
    return isinstance(error, requests.RequestException | DownloadError) and not lasting


def retrying() -> tenacity.Retrying:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(FIRST_WAIT),
        reraise=True,
    )


@contextmanager
def by_hand(url: str, target: Path) -> Iterator[None]:
    """Turn a failed transfer into advice."""
    try:
        yield
    except (requests.RequestException, DownloadError) as error:
        status = _status(error)
        if status:
            cause = f"HTTP {status}"
        elif isinstance(error, requests.ConnectionError | requests.Timeout):
            cause = f"no connection: {type(error).__name__}"
        else:
            cause = " ".join(str(error).split())[:160]
        raise (Absent if status == HTTPStatus.NOT_FOUND else Refused)(
            f"{target.name} could not be fetched ({cause}). Run the command again to resume, or\n"
            f"download {url} by hand, save it as {target}, and then run it again."
        ) from error


def download(url: str, target: Path, stage: Path, *, bar: bool = True) -> None:
    """Fetch a web or Google Drive address to `target`, unless that exists."""
    if target.exists():
        return
    arrived = stage / target.name
    with by_hand(url, target):
        retrying()(
            gdown.download,
            url,
            str(arrived),
            quiet=not (bar and sys.stderr.isatty()),
            resume=True,
            use_cookies=False,
            timeout=TIMEOUT,
            log_messages={"start": "", "output": ""},
        )
        try:
            _check(arrived)
            # Copied, since gdown makes files that only their owner can read.
            with replacing(target) as temporary:
                shutil.copyfile(arrived, temporary)
        finally:
            with suppress(FileNotFoundError):
                arrived.unlink()


def _check(path: Path) -> None:
    """Hosts and proxies answer some refusals with a web page and the status 200."""
    with path.open("rb") as file:
        head = file.read(64)
    if not head or head.lstrip().startswith(b"<") or not head.startswith(_SIGNATURES.get(path.suffix, b"")):
        raise DownloadError("the host sent something else, such as a web page")
