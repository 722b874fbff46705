"""A large JSON object of records, decoded a few megabytes at a time."""

import codecs
import json
import math
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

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
    text: bytearray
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
    decoder = msgspec.json.Decoder(dict[str, record])  # type: ignore[valid-type]

    def process(piece: _Piece) -> R:
        try:
            try:
                records = decoder.decode(piece.text)
            except msgspec.ValidationError as error:
                raise _name_the_record(msgspec.json.decode(piece.text), record, path, kind) from error
        except msgspec.DecodeError:
            if piece.is_last:
                raise
            raise _WrongCut from None
        _refuse_repeats(len(records), piece, path)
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
        text = bytearray(file.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8))
        head = _FIRST_FIELD.match(bytes(text[:4096]))
        opening = head[1] if head else None
        while opening and cuts and (following := file.read(BLOCK_BYTES)):
            if (cut := text.rfind(b",", 0, max(text.rfind(opening), 0))) < 0:
                text += following
                continue
            rest = bytearray(b"{") + text[cut + 1 :] + following
            text[cut:] = b"}"
            yield _Piece(text, opening, False)
            text, cuts = rest, cuts - 1
        yield _Piece(text + file.read(), opening, True)


def convert_records(records: Any, record: type[T], origin: object, kind: str) -> dict[str, T]:
    """The same records, from Python objects."""
    try:
        return msgspec.convert(records, dict[str, record])  # type: ignore[valid-type]
    except msgspec.ValidationError as error:
        raise _name_the_record(records, record, origin, kind) from error


def _refuse_repeats(kept: int, piece: _Piece, path: Path) -> None:
    """The decoder keeps the last of two equal keys, so look closer if more records open than were kept."""
    if piece.opening and piece.text.count(piece.opening) > kept:
        for key, count in Counter(key for key, _ in json.loads(piece.text, object_pairs_hook=list)).items():
            if count > 1:
                raise AirError(f"{path}: id {key!r} is given {count} times. Keep one.")


def _name_the_record(records: Any, record: type, origin: object, kind: str) -> AirError:
    for key, value in records.items() if isinstance(records, dict) else ():
        if not isinstance(key, str):
            return AirError(f"{origin}: the id {key!r} is not text, so any leading zeros were lost.")
        try:
            msgspec.convert(value, record)
        except msgspec.ValidationError as error:
            return AirError(f"{origin}: record {key!r} is not one of {kind} ({error}). Is it the right file?")
    return AirError(f"{origin}: expected {kind}, as an object keyed by id. Is it the right file?")
