"""Opening what users bring, plain, gzipped or zipped, and writing files whole or not at all."""

import codecs
import errno
import filecmp
import gzip
import io
import os
import pickle
import struct
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, AnyStr, cast

import msgspec

from air_eval import limits, reruns
from air_eval.errors import AirError

PathLike = str | os.PathLike[str]

_CHUNK_BYTES = 16 << 20
_DAMAGE = (
    ValueError,
    KeyError,
    EOFError,
    OverflowError,
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    pickle.PickleError,
    msgspec.DecodeError,
    OSError,
    RuntimeError,  # From h5py, from zipfile for a password or an unknown method, and for deep nesting.
    SyntaxError,  # This and the next are from NumPy, for an .npy header.
    tokenize.TokenError,
)


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Make sure that an `AirError` names the file that it is about."""
    try:
        yield
    except AirError as error:
        if str(error).startswith(str(path)):
            raise
        raise AirError(f"{path}: {error}") from error


@contextmanager
def reading(path: object, kind: str) -> Iterator[None]:
    """Turn a library's complaint about a file into an `AirError` that names the file."""
    try:
        with naming(path):
            yield
    except AirError:
        raise
    except FileNotFoundError as error:
        raise AirError(f"{path}: no such file or folder. Check the path.") from error
    except (MemoryError, *_DAMAGE) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            raise AirError(f"{path}: memory ran out while reading it. Split it, or allow more.") from error
        cause = (str(error).splitlines() or [type(error).__name__])[0][:200]
        raise AirError(
            f"{path}: cannot be read as {kind} ({cause}). Is it cut short, or another kind of file?"
        ) from error


def suffix(path: Path) -> str:
    """The ending that tells the format: `.json` for both `a.JSON` and `a.json.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem(path: Path) -> str:
    return path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem


def is_stray(name: str) -> bool:
    """Whether a file is an operating system's litter, such as `.DS_Store` or `._x.png`."""
    return name.startswith(".") or name.lower() in ("thumbs.db", "desktop.ini", "__macosx")


def list_folder(folder: Path) -> list[str]:
    """The names in a folder, sorted, without stray files."""
    return sorted(name for name in os.listdir(folder) if not is_stray(name))  # noqa: PTH208 (Paths are slow)


def archive_of(path: Path) -> Path | None:
    """The zip file that a path such as `sceneGraphs.zip/val_sceneGraphs.json` leads into."""
    return next((p for p in path.parents if p.suffix.lower() == ".zip" and p.is_file()), None)


def zip_members(archive: Path) -> list[Path]:
    """The files of a zip, as paths that `open_binary` takes."""
    with reading(archive, "a zip file"), zipfile.ZipFile(archive) as opened:
        names = [name for name in opened.namelist() if not name.endswith("/")]
    return [archive / name for name in sorted(names) if not any(map(is_stray, name.split("/")))]


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """Open a file, or a member of a zip, and undo gzip where the name ends in `.gz`."""
    archive = archive_of(path)
    location = zipfile.Path(archive, path.relative_to(archive).as_posix()) if archive else path
    with location.open("rb") as raw:
        yield cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if path.suffix.lower() == ".gz" else raw


def check_bytes(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise AirError(f"{what} is over the limit of {limit / 2**20:,g} MiB. Is it the right file?")


def check_rows(count: int) -> None:
    if count > limits.MAX_ROWS:
        raise AirError(f"is over the limit of {limits.MAX_ROWS:,} rows. Is it the right file?")


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    """A whole file, unpacked. One that is packed is measured first, so that refusing it takes no memory."""
    limit = limit or limits.MAX_FILE_BYTES
    with naming(path), open_binary(path) as file:
        if isinstance(file, io.BufferedReader):
            size = path.stat().st_size if path.is_file() else limit  # A pipe has no size.
        elif (size := len(head := file.read(_CHUNK_BYTES))) < min(_CHUNK_BYTES, limit):
            return head
        else:
            while size <= limit and (more := len(file.read(1 << 18))):
                size += more
            file.seek(0)
        check_bytes(size, limit, "its content")
        content = file.read(size + 1)
        check_bytes(len(content), limit, "its content")
        return content


def numbered_lines(file: IO[AnyStr]) -> Iterator[tuple[int, AnyStr]]:
    """A file's lines, counted from 1, within the limits on their length and number."""
    number, limit = 0, limits.MAX_RECORD_BYTES
    while line := file.readline(limit + 1):
        number += 1
        if len(line) > limit or number > limits.MAX_ROWS:
            check_rows(number)
            check_bytes(len(line), limit, f"line {number}")
        yield number, line


def read_json(path: Path, schema: Any, kind: str) -> Any:
    """Decode a JSON file into `schema`, skipping the fields that it does not name."""
    with reading(path, kind):
        return msgspec.json.decode(read_bytes(path).removeprefix(codecs.BOM_UTF8), type=schema)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def require_free(path: Path, replace: bool, content: bytes | None = None) -> None:
    """Refuse to overwrite a file unasked, unless it holds this very content or this cell wrote it."""
    if path.is_dir():
        raise AirError(f"{path}: is a folder, where a file is to be written. Give another `out=`.")
    if path.exists() and not (replace or _holds(path, content) or _is_of_this_cell(path)):
        raise AirError(f"{path}: exists already. Give another `out=`, or `replace=True` to overwrite it.")


def _holds(path: Path, content: bytes | None) -> bool:
    return content is not None and path.stat().st_size == len(content) and path.read_bytes() == content


def write_files(contents: Mapping[Path, bytes], replace: bool) -> None:
    """Write results, which a notebook's cell may write again."""
    for path, content in contents.items():
        require_free(path, replace, content)
    for path, content in contents.items():
        write_whole(path, content)
        reruns.remember(_version(path))


@contextmanager
def writing_result(path: Path, replace: bool) -> Iterator[Path]:
    """The same for one result that is too large to hold in memory. Write it to the path yielded."""
    with replacing(path) as temporary:
        yield temporary
        is_same = path.is_file() and filecmp.cmp(path, temporary, shallow=False)
        require_free(path, replace or is_same)
    reruns.remember(_version(path))


def _is_of_this_cell(path: Path) -> bool:
    return reruns.is_from_earlier_run(_version(path))


def _version(path: Path) -> tuple[Path, int, int]:
    return path.resolve(), path.stat().st_size, path.stat().st_mtime_ns
