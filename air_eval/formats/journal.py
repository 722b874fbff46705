"""Finished work, kept on disk so that an interrupted run can go on where it stopped."""

import io
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from air_eval import __version__
from air_eval.errors import AirError, log

T = TypeVar("T")
MADE_BY = {"air-eval": __version__, "revision": "3"}
"""Raise the revision with every change to what is stored, or to how it is computed."""


class Journal:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS work (key TEXT PRIMARY KEY, result BLOB)")

    def start(self, settings: dict[str, str], path: Path, replace: bool) -> None:
        """Go on with the stored work, which must have been done with these settings."""
        earlier = self.remember("settings", dict[str, str], lambda: settings)
        (done,) = self._database.execute("SELECT count(*) - 1 FROM work").fetchone()
        changed = [name for name in earlier | settings if earlier.get(name) != settings.get(name)]
        if changed and done and not replace:
            if MADE_BY.keys() & changed:
                raise AirError(
                    f"{path}: another version of air-eval began this run, and its numbers may differ. "
                    "Give --replace to start again."
                )
            was, now = earlier.get(changed[0]), settings.get(changed[0])
            raise AirError(
                f"{path}: an unfinished run has {changed[0]} {was!r}, not {now!r}. "
                "Repeat its options to resume it, or give --replace to start again."
            )
        if changed:
            self._database.execute("DELETE FROM work")
            self.remember("settings", dict[str, str], lambda: settings)
        elif done:
            log.info("Resuming from %s: %d photos are done.", path, done)

    def remember(self, key: str, result_type: type[T], compute: Callable[[], T]) -> T:
        """The stored result for `key`, or else what `compute` returns, once it is stored."""
        if stored := self._database.execute("SELECT result FROM work WHERE key = ?", [key]).fetchone():
            return msgspec.msgpack.decode(stored[0], type=result_type, dec_hook=_load_array)
        result = compute()
        encoded = msgspec.msgpack.encode(result, enc_hook=_save_array)
        with self._database:
            self._database.execute("INSERT OR REPLACE INTO work VALUES (?, ?)", [key, encoded])
        return result


@contextmanager
def open_journal(out: Path | None, settings: dict[str, str], replace: bool = False) -> Iterator[Journal]:
    """The journal `OUT.partial`, which goes once the block has succeeded. Without `out`, none is kept."""
    if out is None:
        with closing(sqlite3.connect("")) as temporary:
            yield Journal(temporary)
        return
    path = out.resolve().with_name(f"{out.resolve().name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path)) as database:
            journal = Journal(database)
            journal.start(settings | MADE_BY, path, replace)
            yield journal
    except sqlite3.Error as error:
        raise AirError(
            f"{path}: cannot keep the unfinished work ({error}). Move it, or change --out."
        ) from error
    path.unlink()


def _save_array(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _load_array(_: type, data: Any) -> np.ndarray:
    return np.load(io.BytesIO(data), allow_pickle=False)
