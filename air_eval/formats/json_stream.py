"""A large JSON object of records, decoded a few megabytes at a time."""

import codecs
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from air_eval import limits
from air_eval.errors import AirError
from air_eval.formats.files import check_bytes, open_binary, reading

T = TypeVar("T")
R = TypeVar("R")
Run = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

BLOCK_BYTES = 2 << 20
_WINDOW_BYTES = 1 << 18, 1 << 22
_FIRST_FIELD = re.compile(rb'\s*\{\s*"[^"]*"\s*(:\s*\{\s*"[^"]*")')
_MARKS = bytes(byte in b'"{}[],' for byte in range(256))


class _WrongCut(Exception):
    """The piece that starts at this byte is not a whole object: a wrong guess, or a damaged file."""


class _Piece(NamedTuple):
    load: Callable[[], bytearray]
    start: int
    is_guess: bool


class Key:
    """A key that equals no other, so that decoding keeps both of two that are alike."""

    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text


def decode_with_repeats(text: bytes | bytearray, schema: Any = dict[Key, msgspec.Raw]) -> Any:
    return msgspec.json.decode(text, type=schema, dec_hook=operator.call)


def map_records(
    path: Path, record: type[T], kind: str, function: Callable[[dict[str, T]], R], run: Run
) -> Iterator[R]:
    """Apply a function to `{id: record}` piece by piece. `run` is `map`, or a parallel one.

    A cut is guessed from how the first record opens. The decoder proves the guess: text that starts
    between two records closes as a whole object only if it also ends between two. After a wrong
    guess the cuts are found by counting brackets, which is slower.
    """
    decoder = msgspec.json.Decoder(dict[Key, record], strict=False, dec_hook=operator.call)  # type: ignore[valid-type]

    def process(piece: _Piece) -> R:
        text = piece.load()
        try:
            try:
                decoded = decoder.decode(text)
            except msgspec.ValidationError as error:
                content = None if text.lstrip().startswith(b"[") else msgspec.json.decode(text)
                raise _name_the_record(content, record, path, kind) from error
        except msgspec.DecodeError:
            if piece.is_guess:
                raise _WrongCut(piece.start) from None
            raise
        records = {key.text: value for key, value in decoded.items()}
        if len(records) < len(decoded):
            counts = Counter(key.text for key in decoded)
            key = next(key for key, count in counts.items() if count > 1)
            raise AirError(f"{path}: id {key!r} is given {counts[key]} times. Keep one.")
        return function(records)

    with reading(path, kind), open_binary(path) as file:
        head = file.read(4096)
        start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        opening = match[1] if (match := _FIRST_FIELD.match(head, start)) else None
        if opening and path.is_file() and path.suffix.lower() != ".gz":
            pieces = _cut_in_place(path, file, start, opening)
        else:
            pieces = _cut_stream(file, start, opening, head[start:])
        try:
            yield from run(process, pieces)
        except _WrongCut as wrong:
            yield from run(process, _cut_stream(file, file.seek(wrong.args[0]), None))


def _cut_in_place(path: Path, file: IO[bytes], start: int, opening: bytes) -> Iterator[_Piece]:
    """Only the places are found here: a worker reads its own piece faster than it could be sent."""
    while (cut := _cut_after(file, start + BLOCK_BYTES, opening)) > 0:
        yield _Piece(partial(_read_span, path, start, cut), start, True)
        start = cut
    yield from _cut_stream(file, file.seek(start), opening)


def _cut_after(file: IO[bytes], place: int, opening: bytes) -> int:
    """A likely cut soon after a place, or -1."""
    for window in _WINDOW_BYTES:
        file.seek(place)
        if (cut := _guess_cut(file.read(min(BLOCK_BYTES, window)), opening)) >= 0:
            return place + cut
    return -1


def _read_span(path: Path, start: int, end: int) -> bytearray:
    text = bytearray(end + 1 - start)
    with path.open("rb") as file:
        file.seek(start)
        file.readinto(text)
    return _braced(text)


def _braced(text: bytearray) -> bytearray:
    """A piece with braces for the commas at which it was cut."""
    if text.startswith(b","):
        text[:1] = b"{"
    if text.endswith(b","):
        text[-1:] = b"}"
    return text


def _cut_stream(file: IO[bytes], start: int, opening: bytes | None, head: bytes = b"") -> Iterator[_Piece]:
    text = bytearray(head)
    while len(text) <= limits.MAX_RECORD_BYTES:
        wanted = min(max(BLOCK_BYTES, len(text)), limits.MAX_RECORD_BYTES + 1 - len(text))
        text += (following := file.read(wanted))
        if len(following) < wanted:
            yield _Piece(_braced(text + b" ").copy, start, False)  # The space keeps a last comma a comma.
            return
        guess = _guess_cut(text, opening) if opening else -1
        if (cut := guess if guess > 0 else _last_cut(text)) > 0:
            yield _Piece(_braced(text[: cut + 1]).copy, start, guess > 0)
            del text[:cut]
            start += cut
    # Left for the piece's turn, as an earlier guess may yet prove wrong.
    yield _Piece(partial(_too_long, len(text), start), start, False)


def _too_long(size: int, start: int) -> Any:
    check_bytes(size, limits.MAX_RECORD_BYTES, f"the record at byte {start:,}")


def _guess_cut(text: bytes | bytearray, opening: bytes) -> int:
    return text.rfind(b",", 0, max(text.rfind(opening), 0))


def _last_cut(text: bytearray) -> int:
    """The last comma between two records, in text that starts before one. 0 if there is none."""
    plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    places = np.flatnonzero(np.frombuffer(plain.translate(_MARKS), bool))
    marks = np.frombuffer(plain, "S1")[places]
    outside = ~np.logical_xor.accumulate(marks == b'"')
    steps = np.isin(marks, (b"{", b"[")).view(np.int8) - np.isin(marks, (b"}", b"]"))
    depths = np.cumsum(steps * outside, dtype=np.int32) + text.startswith(b",")
    return int(places[outside & (marks == b",") & (depths == 1)].max(initial=0))


def convert_records(records: Any, record: type[T], origin: object, kind: str) -> dict[str, T]:
    """The same records, from Python objects."""
    try:
        return msgspec.convert(records, dict[str, record], strict=False)  # type: ignore[valid-type]
    except msgspec.ValidationError as error:
        raise _name_the_record(records, record, origin, kind) from error


def _name_the_record(records: Any, record: type, origin: object, kind: str) -> AirError:
    for key, value in records.items() if isinstance(records, dict) else ():
        if not isinstance(key, str):
            return AirError(f"{origin}: the id {key!r} is not text, so any leading zeros were lost.")
        try:
            msgspec.convert(value, record, strict=False)
        except msgspec.ValidationError as error:
            return AirError(f"{origin}: record {key!r} is not one of {kind} ({error}). Is it the right file?")
    return AirError(f"{origin}: expected {kind}, as an object keyed by id. Is it the right file?")
