"""Finished work, kept on disk so that an interrupted run can go on where it stopped."""

import io
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from air_eval import __version__
from air_eval.errors import AirError, log

T = TypeVar("T")
MADE_BY = {"air-eval": __version__, "revision": "8"}
"""Raise the revision with every change to what `open_journal` is given to store, or to how it is computed."""
_SETTINGS = "settings"
_SECONDS_TO_WAIT = 60
"""For another process's write."""


class Journal:
    """Results by key. Each is stored whole or not at all, and several processes may share them."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.execute("CREATE TABLE IF NOT EXISTS work (key TEXT PRIMARY KEY, result BLOB)")

    def remember(self, key: str, result_type: type[T], compute: Callable[[], T]) -> T:
        """The stored result for `key`, or else what `compute` returns, once it is stored."""
        stored = self.recall(key, result_type)
        return self.store(key, compute()) if stored is None else stored

    def recall(self, key: str, result_type: type[T]) -> T | None:
        stored = self._database.execute("SELECT result FROM work WHERE key = ?", [key]).fetchone()
        return stored and msgspec.msgpack.decode(stored[0], type=result_type, dec_hook=_load_array)

    def store(self, key: str, result: T) -> T:
        encoded = msgspec.msgpack.encode(result, enc_hook=_save_array)
        with self._database:
            self._database.execute("INSERT OR REPLACE INTO work VALUES (?, ?)", [key, encoded])
        return result

    def stored_keys(self) -> set[str]:
        return {key for (key,) in self._database.execute("SELECT key FROM work")}

    def forget(self, keys: Iterable[str]) -> None:
        with self._database:
            self._database.executemany("DELETE FROM work WHERE key = ?", zip(keys))

    def changes(self, key: str, settings: dict[str, str]) -> dict[str, str]:
        """Where `settings` differ from those first given under `key`: by name, as in `size '3', not '4'`."""
        earlier = self.remember(key, dict[str, str], lambda: settings)
        return {
            name: f"{name} {earlier.get(name)!r}, not {settings.get(name)!r}"
            for name in earlier | settings
            if earlier.get(name) != settings.get(name)
        }


@contextmanager
def lasting_journal(path: Path) -> Iterator[Journal]:
    """The journal in the file `path`, which stays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=_SECONDS_TO_WAIT)) as database:
            yield Journal(database)
    except sqlite3.Error as error:
        raise AirError(f"{path}: cannot keep the finished work ({error}). Move it away.") from error


@contextmanager
def open_journal(out: Path | None, settings: dict[str, str], replace: bool = False) -> Iterator[Journal]:
    """The journal `OUT.partial`, which goes once the block has succeeded. Without `out`, none is kept.

    Work that was done with other `settings` is refused, or with `replace` dropped.
    """
    if out is None:
        with closing(sqlite3.connect("")) as temporary:
            yield Journal(temporary)
        return
    path = _partial(out)
    with lasting_journal(path) as journal:
        _resume(journal, settings | MADE_BY, path, replace)
        yield journal
    path.unlink()


def check_journal(out: Path, settings: dict[str, str]) -> None:
    """Refuse now what `open_journal` would, judging by some of its settings. An empty one may be absent."""
    if not (path := _partial(out)).exists():
        return
    with lasting_journal(path) as journal:
        if earlier := journal.recall(_SETTINGS, dict[str, str]):
            known = {name: value for name, value in settings.items() if value or name in earlier}
            changes = journal.changes(_SETTINGS, earlier | known | MADE_BY)
            if changes and journal.stored_keys() - {_SETTINGS}:
                raise _refusal(path, changes)


def _partial(out: Path) -> Path:
    return out.resolve().with_name(f"{out.resolve().name}.partial")


def _refusal(path: Path, changes: dict[str, str]) -> AirError:
    if MADE_BY.keys() & changes:
        return AirError(
            f"{path}: another version of air-eval began this run, and its numbers may differ. "
            "Give `replace=True` to start again."
        )
    return AirError(
        f"{path}: an unfinished run has {next(iter(changes.values()))}. "
        "Repeat its options to resume it, or give `replace=True` to start again."
    )


def _resume(journal: Journal, settings: dict[str, str], path: Path, replace: bool) -> None:
    changes, done = journal.changes(_SETTINGS, settings), journal.stored_keys() - {_SETTINGS}
    if changes and done and not replace:
        raise _refusal(path, changes)
    if changes:
        journal.forget(done)
        journal.store(_SETTINGS, settings)
    elif done:
        log.info("Resuming from %s, in which %d parts are done.", path, len(done))


def _save_array(array: np.ndarray | np.generic) -> object:
    if isinstance(array, np.generic):
        return array.item()
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _load_array(_: type, data: Any) -> np.ndarray:
    return np.load(io.BytesIO(data), allow_pickle=False)
