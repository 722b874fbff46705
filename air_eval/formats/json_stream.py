"""A large JSON object of records, decoded a few megabytes at a time."""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from air_eval.errors import AirError
from air_eval.formats.files import open_binary, reading

T = TypeVar("T")

BLOCK_BYTES = 4 << 20
_FIRST_FIELD = re.compile(rb'\s*\{\s*"[^"]*"\s*(:\s*\{\s*"[^"]*")')


def read_records(path: Path, record: type[T], kind: str) -> Iterator[dict[str, T]]:
    """Yield `{id: record}` in pieces.

    A cut is guessed from how the first record opens. The decoder proves the guess: text that starts
    between two records closes as a whole object only if it also ends between two. After a wrong
    guess the rest is decoded at once.
    """
    decoder = msgspec.json.Decoder(dict[str, record])  # type: ignore[valid-type]
    with reading(path, kind), open_binary(path) as file:
        text = bytearray(file.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8))
        head = _FIRST_FIELD.match(bytes(text[:4096]))
        opening = head[1] if head else None
        while opening and (cut := text.rfind(b",", 0, max(text.rfind(opening), 0))) > 0:
            piece = text[: cut + 1]
            piece[cut] = ord("}")
            try:
                records = decoder.decode(piece)
            except msgspec.DecodeError:
                break
            yield _without_repeats(records, piece, opening, path)
            text[: cut + 1] = b"{"
            text += file.read(BLOCK_BYTES)
        text += file.read()
        try:
            records = decoder.decode(text)
        except msgspec.ValidationError as error:
            raise _name_the_record(msgspec.json.decode(text), record, path, kind) from error
        yield _without_repeats(records, text, opening, path)


def convert_records(records: Any, record: type[T], origin: object, kind: str) -> dict[str, T]:
    """The same records, from Python objects."""
    try:
        return msgspec.convert(records, dict[str, record])  # type: ignore[valid-type]
    except msgspec.ValidationError as error:
        raise _name_the_record(records, record, origin, kind) from error


def _without_repeats(
    records: dict[str, T], text: bytearray, opening: bytes | None, path: Path
) -> dict[str, T]:
    """The decoder keeps the last of two equal keys, so look closer if more records open than were kept."""
    if opening and text.count(opening) > len(records):
        pairs = json.loads(text, object_pairs_hook=list)
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise AirError(f"{path}: id {key!r} is given {count} times. Keep one.")
    return records


def _name_the_record(records: Any, record: type, origin: object, kind: str) -> AirError:
    for key, value in records.items() if isinstance(records, dict) else ():
        if not isinstance(key, str):
            return AirError(f"{origin}: the id {key!r} is not text, so any leading zeros were lost.")
        try:
            msgspec.convert(value, record)
        except msgspec.ValidationError as error:
            return AirError(f"{origin}: record {key!r} is not one of {kind} ({error}). Is it the right file?")
    return AirError(f"{origin}: expected {kind}, as an object keyed by id. Is it the right file?")
