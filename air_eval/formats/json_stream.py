"""A large JSON object of records, decoded a few megabytes at a time."""

import codecs
import json
import math
import mmap
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import msgspec

from air_eval.errors import AirError
from air_eval.formats.files import open_binary, reading

T = TypeVar("T")
R = TypeVar("R")
Run = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

BLOCK_BYTES = 4 << 20
_FIRST_FIELD = re.compile(rb'\s*\{\s*"[^"]*"\s*(:\s*\{\s*"[^"]*")')


class _WrongCut(Exception):
    """A piece is not a whole object: the guess was wrong, or the file is damaged."""


class _Piece(NamedTuple):
    load: Callable[[], bytearray]
    opening: bytes | None
    is_last: bool


def map_records(
    path: Path, record: type[T], kind: str, function: Callable[[dict[str, T]], R], run: Run
) -> Iterator[R]:
    """Apply a function to `{id: record}` piece by piece. `run` is `map`, or a parallel one.

    A cut is guessed from how the first record opens. The decoder proves the guess: text that starts
    between two records closes as a whole object only if it also ends between two. After a wrong
    guess the rest is decoded at once.
    """
    decoder = msgspec.json.Decoder(dict[str, record], strict=False)  # type: ignore[valid-type]

    def process(piece: _Piece) -> R:
        text = piece.load()
        try:
            try:
                records = decoder.decode(text)
            except msgspec.ValidationError as error:
                raise _name_the_record(msgspec.json.decode(text), record, path, kind) from error
        except msgspec.DecodeError:
            if piece.is_last:
                raise
            raise _WrongCut from None
        _refuse_repeats(len(records), text, piece.opening, path)
        return function(records)

    done = 0
    with reading(path, kind):
        try:
            for result in run(process, _pieces(path)):
                yield result
                done += 1
        except _WrongCut:
            yield process(deque(_pieces(path, done), maxlen=1)[0])


def _pieces(path: Path, cuts: float = math.inf) -> Iterator[_Piece]:
    with open_binary(path) as file:
        head = file.read(4096)
        start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        opening = match[1] if (match := _FIRST_FIELD.match(head, start)) else None
        if opening and path.is_file() and path.suffix.lower() != ".gz":
            yield from _cut_in_place(path, start, opening, cuts)
        else:
            yield from _cut_stream(file, bytearray(head[start:]), opening, cuts)


def _cut_in_place(path: Path, start: int, opening: bytes, cuts: float) -> Iterator[_Piece]:
    """Only the places are found here: a worker reads its own piece faster than it could be sent."""
    while cuts:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
            cut = text.rfind(b",", start + 1, max(text.find(opening, start + BLOCK_BYTES), 0))
        if cut < 0:
            break
        yield _Piece(partial(_read_span, path, start, cut), opening, False)
        start, cuts = cut, cuts - 1
    yield _Piece(partial(_read_span, path, start, None), opening, True)


def _read_span(path: Path, start: int, end: int | None) -> bytearray:
    """The text from `start` to `end`, with braces for the commas at which it was cut."""
    text = bytearray((path.stat().st_size if end is None else end + 1) - start)
    with path.open("rb") as file:
        file.seek(start)
        file.readinto(text)
    if text.startswith(b","):
        text[:1] = b"{"
    if end is not None:
        text[-1:] = b"}"
    return text


def _cut_stream(file: IO[bytes], text: bytearray, opening: bytes | None, cuts: float) -> Iterator[_Piece]:
    while opening and cuts and (following := file.read(BLOCK_BYTES)):
        text += following
        if (cut := text.rfind(b",", 0, max(text.rfind(opening), 0))) >= 0:
            yield _Piece((text[:cut] + b"}").copy, opening, False)
            text[: cut + 1], cuts = b"{", cuts - 1
    yield _Piece((text + file.read()).copy, opening, True)


def convert_records(records: Any, record: type[T], origin: object, kind: str) -> dict[str, T]:
    """The same records, from Python objects."""
    try:
        return msgspec.convert(records, dict[str, record], strict=False)  # type: ignore[valid-type]
    except msgspec.ValidationError as error:
        raise _name_the_record(records, record, origin, kind) from error


def _refuse_repeats(kept: int, text: bytearray, opening: bytes | None, path: Path) -> None:
    """The decoder keeps the last of two equal keys, so look closer if more records open than were kept."""
    if opening and text.count(opening) > kept:
        for key, count in Counter(key for key, _ in json.loads(text, object_pairs_hook=list)).items():
            if count > 1:
                raise AirError(f"{path}: id {key!r} is given {count} times. Keep one.")


def _name_the_record(records: Any, record: type, origin: object, kind: str) -> AirError:
    for key, value in records.items() if isinstance(records, dict) else ():
        if not isinstance(key, str):
            return AirError(f"{origin}: the id {key!r} is not text, so any leading zeros were lost.")
        try:
            msgspec.convert(value, record, strict=False)
        except msgspec.ValidationError as error:
            return AirError(f"{origin}: record {key!r} is not one of {kind} ({error}). Is it the right file?")
    return AirError(f"{origin}: expected {kind}, as an object keyed by id. Is it the right file?")
