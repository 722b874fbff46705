"""Members of a zip by position. `zipfile` would read the whole index again for every batch."""

import mmap
import struct
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

from air_eval.limits import MAX_CELLS


class Member(NamedTuple):
    offset: int
    stored_size: int
    size: int
    is_deflated: bool
    checksum: int


def list_members(path: Path) -> list[tuple[str, Member]]:
    with zipfile.ZipFile(path) as archive:
        return [
            (i.filename, Member(i.header_offset, i.compress_size, i.file_size, i.compress_type != 0, i.CRC))
            for i in archive.infolist()
        ]


def map_file(path: Path) -> memoryview:
    """A file's bytes, read as they are touched and released with the last view of them."""
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def read_member(archive: memoryview, member: Member, *, verify: bool = True) -> bytes | memoryview:
    offset, stored_size, size, is_deflated, checksum = member
    name_size, extra_size = struct.unpack_from("<HH", archive, offset + 26)
    start = offset + 30 + name_size + extra_size
    content: bytes | memoryview = archive[start : start + stored_size]
    if is_deflated:
        if size > 16 * MAX_CELLS:
            raise ValueError(f"a member of {size:,} bytes is over the limit of {MAX_CELLS:,} values")
        content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, size + 1)
    if verify and zlib.crc32(content) != checksum:
        raise zipfile.BadZipFile("a member fails its checksum")
    return content
