"""Taking what is needed out of zip files, here or on a host."""

import shutil
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import requests
import urllib3
from gdown.exceptions import DownloadError, FileURLRetrievalError
from remotezip import RemoteIOError, RemoteZip, RemoteZipError

from air_eval.downloads.transfer import TIMEOUT, by_hand, retrying
from air_eval.errors import AirError
from air_eval.formats.files import is_stray, reading
from air_eval.progress import track

CHUNK = 1 << 20
_REQUEST = {"timeout": TIMEOUT, "allow_redirects": True, "headers": {"Accept-Encoding": "identity"}}


def fetch_members(url: str, names: Sequence[str], folder: Path, stage: Path) -> None:
    """Put some members of a host's zip in `folder`, from a copy of the zip there if it has one."""
    names = [name for name in names if not (folder / name).exists()]
    local = folder / url.rpartition("/")[2]
    if not names:
        return
    if local.exists():
        with reading(local, "a zip file"), zipfile.ZipFile(local) as archive:
            for name in names:
                _copy_member(archive, name, folder, stage, local)
        return
    with by_hand(url, local):
        for name in names:
            retrying()(_fetch_member, url, name, folder, stage)


def _fetch_member(url: str, name: str, folder: Path, stage: Path) -> None:
    try:
        # Some hosts of mirrors refuse a range that counts from the end.
        with RemoteZip(url, support_suffix_range=False, **_REQUEST) as archive:
            _copy_member(archive, name, folder, stage, url)
    except RemoteIOError as error:
        # Only the error that it wraps has the status, which tells a refusal from a busy host.
        raise error.__context__ or error from None
    except RemoteZipError as error:
        raise FileURLRetrievalError(f"the host will not send a part of the file: {error}") from error
    except urllib3.exceptions.HTTPError as error:
        raise requests.ConnectionError(error) from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DownloadError(f"it arrived damaged: {error}") from error


def _copy_member(archive: zipfile.ZipFile, name: str, folder: Path, stage: Path, origin: object) -> None:
    member = next((m for m in archive.infolist() if PurePosixPath(m.filename).name == name), None)
    if member is None:
        raise AirError(f"{origin}: holds no {name}. Is it the published file?")
    _require_room(folder, member.file_size, origin)
    with archive.open(member) as packed, (stage / name).open("wb") as file:
        file.writelines(track(iter(lambda: packed.read(CHUNK), b""), name, -(-member.file_size // CHUNK)))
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
