"""Taking what is needed out of zip files, here or on a host."""

import hashlib
import io
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any

import requests
from gdown.exceptions import DownloadError, FileURLRetrievalError

from air_eval.downloads.transfer import TIMEOUT, by_hand, retrying
from air_eval.errors import AirError
from air_eval.formats.files import is_stray, reading, write_whole
from air_eval.progress import track

BLOCK = 1 << 20
"""Bytes in one request: the most that an interruption loses."""


class _RemoteFile(io.RawIOBase):
    """A file on a host, read by byte ranges. Blocks are kept on disk, so a later run resumes."""

    def __init__(self, session: requests.Session, url: str, local: Path, stage: Path) -> None:
        self._session, self._url, self._local, self._position = session, url, local, 0
        headers = retrying()(self._get, 0, 1).headers
        self._size = int(headers["Content-Range"].rpartition("/")[2])
        # Blocks of a file that has since changed must not be joined to new ones.
        version = f"{url} {self._size} {headers.get('ETag')} {headers.get('Last-Modified')}"
        self.blocks = stage / hashlib.sha256(version.encode()).hexdigest()[:16]

    def _get(self, first: int, length: int) -> requests.Response:
        headers = {"Range": f"bytes={first}-{first + length - 1}", "Accept-Encoding": "identity"}
        with self._session.get(self._url, headers=headers, stream=True, timeout=TIMEOUT) as response:
            response.raise_for_status()
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                raise FileURLRetrievalError("the host will not send a part of the file")
            if len(response.content) != length:
                raise DownloadError("the host sent too few bytes")
        return response

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        within = self._position % BLOCK
        first = self._position - within
        block = self.blocks / str(first)
        if not block.exists():
            # Out of the reach of zipfile, which takes any OSError for a damaged archive.
            with by_hand(self._url, self._local):
                content = retrying()(self._get, first, min(BLOCK, self._size - first)).content
            write_whole(block, content)
        with block.open("rb") as file:
            file.seek(within)
            count = file.readinto(buffer)
        self._position += count
        return count


def fetch_members(url: str, names: Sequence[str], folder: Path, stage: Path) -> None:
    """Put some members of a host's zip in `folder`, from a copy of the zip there if it has one."""
    names = [name for name in names if not (folder / name).exists()]
    local = folder / url.rpartition("/")[2]
    if not names:
        return
    if local.exists():
        with reading(local, "a zip file"), zipfile.ZipFile(local) as archive:
            _copy_members(archive, names, folder, stage, local)
        return
    with requests.Session() as session, by_hand(url, local):
        remote = _RemoteFile(session, url, local, stage)
        try:
            with zipfile.ZipFile(io.BufferedReader(remote, BLOCK)) as archive:
                _copy_members(archive, names, folder, stage, url)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            shutil.rmtree(remote.blocks, ignore_errors=True)
            raise DownloadError(f"it arrived damaged: {error}") from error


def _copy_members(
    archive: zipfile.ZipFile, names: Sequence[str], folder: Path, stage: Path, origin: object
) -> None:
    members = {PurePosixPath(member.filename).name: member for member in archive.infolist()}
    for name in names:
        if name not in members:
            raise AirError(f"{origin}: holds no {name}. Is it GQA's questions1.2.zip?")
        _require_room(folder, members[name].file_size, origin)
        with archive.open(members[name]) as packed, (stage / name).open("wb") as file:
            chunks = iter(lambda: packed.read(BLOCK), b"")
            file.writelines(track(chunks, name, -(-members[name].file_size // BLOCK)))
        (stage / name).replace(folder / name)


def unpack(path: Path, marker: str, target: Path, stage: Path) -> None:
    """Make `target` of the zip's folder that holds the folder `marker`."""
    unpacked = stage / "unpacked"
    shutil.rmtree(unpacked, ignore_errors=True)
    with reading(path, "a zip file"), zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.startswith(("/", "\\")) or ".." in name.replace("\\", "/").split("/"):
                raise AirError(
                    f"{path}: its member {name!r:.80} leads out of the folder. Nothing was unpacked."
                )
        members = [m for m in archive.infolist() if not any(map(is_stray, m.filename.split("/")))]
        _require_room(stage, sum(member.file_size for member in members), path)
        for member in track(members, f"Unpacking {path.name}"):
            archive.extract(member, unpacked)
    found = next((folder for folder in unpacked.rglob(marker) if folder.is_dir()), None)
    if found is None:
        raise AirError(f"{path}: holds no folder named {marker}. Remove it, and run the command again.")
    found.parent.replace(target)


def _require_room(folder: Path, size: int, origin: object) -> None:
    if size > shutil.disk_usage(folder).free:
        raise AirError(f"{origin}: unpacks to {size / 1e9:.1f} GB, more than is free in {folder}.")
