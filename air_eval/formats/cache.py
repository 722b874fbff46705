"""The user's folder of features that can be made again. Its files may be deleted at any time."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from air_eval.errors import AirError
from air_eval.formats.files import write_whole

CACHE_MB = 2048
_OURS = re.compile(r"\.?[0-9a-f]{32}\.safetensors")
"""With a dot, it is being written, or was when its process was killed."""
_COUNTS = 32
"""How often a process counts the folder while it fills it. In between, it does not see what others add."""


@dataclass(frozen=True)
class CacheSize:
    path: Path
    files: int
    megabytes: float


def feature_cache(*, clear: bool = False) -> CacheSize:
    """Where pretrained models' features of photos are kept, and how much is there. `clear` deletes them.

    The folder is `features` within `AIR_CACHE`, if the environment names that, or else within the user's
    cache folder for air-eval.
    """
    folder = _folder()
    for path in _files(folder) if clear else ():
        path.unlink(missing_ok=True)
    files = _files(folder).values()
    return CacheSize(folder, len(files), sum(one.st_size for one in files) / 2**20)


def checked_megabytes(cache: float | None) -> float:
    if cache is not None and not cache >= 0:
        raise AirError(f"`cache=` is a number of megabytes, 0 or more, not {cache!r}.")
    return CACHE_MB if cache is None else cache


class Shelf:
    """One run's use of the folder. Files that have lain unused for longest make room for new ones.

    Those that this run has used stay: or else a study that does not fit would push out each file just
    before the next command needs it.
    """

    def __init__(self, megabytes: float) -> None:
        self.folder, self._most, self._started = _folder(), megabytes * 2**20, time.time()
        self._room = 0.0
        self._is_full = {True: False, False: False}
        """By whether others may go."""

    def find(self, key: str) -> Path:
        """The file, which may not be there."""
        path = self.folder / f"{key}.safetensors"
        with suppress(OSError):
            os.utime(path, (time.time(),) * 2)
        return path

    def has_room(self, size: int, displace: bool) -> bool:
        if size > self._room and size <= self._most and not self._is_full[displace]:
            self._count(min(self._most, max(size, self._most / _COUNTS)), displace)
            self._is_full[displace] = size > self._room
        return size <= self._room

    def put(self, key: str, content: bytes) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # Features give away much of their photo.
        self._room -= len(content)
        with suppress(FileNotFoundError):  # It was cleared meanwhile.
            write_whole(self.folder / f"{key}.safetensors", content)
        self.find(key)

    def _count(self, wanted: float, displace: bool) -> None:
        files = _files(self.folder)
        free = self._most - sum(one.st_size for one in files.values())
        for path in sorted(files, key=lambda path: files[path].st_mtime):
            if free >= wanted or not displace or files[path].st_mtime >= self._started:
                break
            path.unlink(missing_ok=True)
            free += files[path].st_size
        self._room = min(free, wanted)


def _folder() -> Path:
    named = os.environ.get("AIR_CACHE")
    return (Path(named).expanduser().absolute() if named else user_cache_path("air-eval", False)) / "features"


def _files(folder: Path) -> dict[Path, os.stat_result]:
    files = {}
    for path in folder.glob("*.safetensors"):
        if _OURS.fullmatch(path.name):
            with suppress(FileNotFoundError):
                files[path] = path.stat()
    return files
