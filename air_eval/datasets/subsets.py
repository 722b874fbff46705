"""Keeping only some questions, or leaving some out."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from air_eval.errors import AirError, log
from air_eval.formats import files
from air_eval.formats.cells import as_key
from air_eval.formats.files import PathLike
from air_eval.steps.ids import few

Ids = PathLike | Iterable[str | int]


class Subset:
    def __init__(self, only: Ids | None = None, exclude: Ids | None = None) -> None:
        self._only, self._excluded = (None if ids is None else _read_ids(ids) for ids in (only, exclude))
        self._lists = [(given, ids) for given, ids in ((only, self._only), (exclude, self._excluded)) if ids]
        if only is not None and not self._only:
            raise AirError(f"{_name(only)}: holds no question id.")
        self.met: set[str] = set()
        """All that `sift` has returned. A worker's must be added here."""

    def sift(self, ids: Iterable[str], left_out: Counter[str]) -> tuple[set[str], set[str]]:
        """Count and return the ids to leave out; and return those that a list may mean."""
        dropped, met = set(), set()
        for one in ids if self._lists else ():
            if any(one in listed or one.lstrip("0") in listed for _, listed in self._lists):
                met.add(one)
            if self._only is not None and one not in self._only:
                left_out["not among the ids to keep"] += 1
                dropped.add(one)
            elif self._excluded and one in self._excluded:
                left_out["among the ids to exclude"] += 1
                dropped.add(one)
        return dropped, met

    def conclude(self) -> None:
        """Speak of the listed ids that are no question's."""
        zero_led = {one.lstrip("0"): one for one in self.met if one.startswith("0")}
        for given, listed in self._lists:
            unknown = sorted(listed - self.met)
            if lost := [one for one in unknown if one in zero_led]:
                raise AirError(
                    f"{_name(given)}: leading zeros were lost: {lost[0]} may be question "
                    f"{zero_led[lost[0]]!r}. Write the ids as text."
                )
            if len(unknown) == len(listed):
                raise AirError(f"{_name(given)}: none of its ids ({few(unknown)}) is a question's.")
            if unknown:
                log.warning(f"{_name(given)}: {len(unknown):,} of its ids are no question's: {few(unknown)}.")


def _name(ids: Ids | None) -> str:
    return str(ids) if isinstance(ids, str | os.PathLike) else "the ids given"


def _read_ids(source: Any) -> set[str]:
    """One id a line, a table with a column of ids, a list, or an object's keys."""
    from air_eval.formats.cells import header_key
    from air_eval.formats.tables import decoded, load_json, read_table
    from air_eval.grading.answers import ID_COLUMNS

    content, origin = load_json(source, "the ids given")
    if isinstance(content, Path) and files.suffix(content) not in (".parquet", ".pq"):
        with files.reading(content, "a list of ids"):
            lines = [line.strip() for line in decoded(files.read_bytes(content)) if line.strip()]
        is_header = bool(lines) and header_key(lines[0].strip('"')) in map(header_key, ID_COLUMNS)
        if lines[:1] == ["0"] and files.suffix(content) == ".csv":
            raise AirError(
                f"{origin}: its first line, 0, may be an id or pandas' header. Put `question_id` on top."
            )
        if not is_header and not any(mark in line for line in lines[:1] for mark in ",;\t"):
            content = [line.strip('"') for line in lines]
    if (
        isinstance(content, Mapping)
        and content
        and all(
            str(key).isdecimal() and str(value).isalnum() and not str(value).isalpha()
            for key, value in content.items()
        )
    ):
        raise AirError(f"{origin}: either its keys or its values may be the ids. Give them as a list.")
    if isinstance(content, Mapping) and not content.keys().isdisjoint(ID_COLUMNS):
        content = content if all(isinstance(own, list) for own in content.values()) else [content]
    elif not isinstance(content, Path) and not hasattr(content, "columns"):
        content = (
            list(content) if isinstance(content, Iterable) and not isinstance(content, str) else [content]
        )
        if not any(isinstance(item, Mapping) for item in content):
            return {item if isinstance(item, str) else as_key(item) for item in content}
    return set(filter(None, read_table(content, {"id": ID_COLUMNS}, ["id"], origin).text("id")))
