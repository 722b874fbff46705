"""Members of a zip by position. `zipfile` would read the whole index again for every batch."""

import mmap
import struct
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from air_eval.formats.arrays.base import check_stored_size

Member = Sequence[int]
"""Its offset, stored size, size, method of compression and checksum."""


def list_members(path: Path) -> tuple[list[str], np.ndarray]:
    """The names, and a row of numbers for each."""
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
    rows = ((e.header_offset, e.compress_size, e.file_size, e.compress_type, e.CRC) for e in entries)
    members = np.fromiter(rows, (np.int64, 5), len(entries))
    # A million entries take a gigabyte, and none of it is freed while their names lie among them.
    names = "".join([f"{entry.filename}\0" for entry in entries])
    del archive, entries
    return names.split("\0")[:-1], members


def map_file(path: Path) -> memoryview:
    """A file's bytes, read as they are touched and released with the last view of them."""
    with path.open("rb") as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def read_member(
    archive: memoryview, member: Member, *, verify: bool = True, most: int = 0
) -> bytes | memoryview:
    """With `most`, no more than that many bytes are unpacked."""
    offset, stored_size, size, compression, checksum = member
    name_size, extra_size = struct.unpack_from("<HH", archive, offset + 26)
    start = offset + 30 + name_size + extra_size
    content: bytes | memoryview = archive[start : start + stored_size]
    if compression:
        check_stored_size(most or size)
        content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, most or size + 1)
    if verify and zlib.crc32(content) != checksum:
        raise zipfile.BadZipFile("a member fails its checksum")
    return content
