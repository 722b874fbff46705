"""A folder of `<id>.png` or `<id>.npy`. The array of the id `a/001` is in the subfolder `a`."""

import os
import struct
from functools import partial
from pathlib import Path

from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.arrays.base import Indexed, Loaded, check_stored_size
from air_eval.formats.arrays.raw import decode, split_npy


def holds_arrays(names: list[str]) -> list[str]:
    return [name for name in names if name[-4:].lower() in (".png", ".npy")]


def read(folder: Path) -> Indexed:
    listed = _files_below(folder)
    names = holds_arrays(listed)
    if not names:
        raise AirError("holds no <id>.png or <id>.npy file.")
    others = {"files that are neither .png nor .npy": len(listed) - len(names)} if names != listed else {}
    ids = [name[:-4] for name in names]
    return Indexed(ids, names, partial(_load, folder), partial(_sizes, folder), others)


def _files_below(folder: Path) -> list[str]:
    with os.scandir(folder) as listing:
        entries = {e.name: e.is_dir(follow_symlinks=False) for e in listing if not files.is_stray(e.name)}
    names = []
    for name in sorted(entries):
        names += [f"{name}/{file}" for file in _files_below(folder / name)] if entries[name] else [name]
    return names


def _sizes(folder: Path, names: list[str]) -> list[int]:
    sizes = [0] * len(names)
    for position, name in enumerate(names):
        try:
            if name[-4:].lower() == ".png":
                sizes[position] = _png_bytes(_content(folder, name, 26))
            else:
                sizes[position] = os.stat(f"{folder}/{name}").st_size  # noqa: PTH116 (Paths are slow)
                check_stored_size(sizes[position])
        except OSError:
            pass  # Loading it says what is wrong.
        except AirError as error:
            raise AirError(f"{folder}/{name}: {error}") from error
    return sizes


def _png_bytes(header: bytes) -> int:
    """What a picture takes once decoded. A damaged header is left for the decoder to refuse."""
    width, height, depth, colour = struct.unpack(">16xIIBB", header.ljust(26, b"\0"))
    return width * height * max(depth // 8, 1) * (4 if colour else 1)


def _load(folder: Path, names: list[str]) -> Loaded:
    if all(name.endswith(".npy") for name in names):
        try:
            return decode([split_npy(_content(folder, name)) for name in names])
        except ValueError:
            pass  # Go through them one by one, to name the file.
    arrays = []
    for name in names:
        with files.reading(f"{folder}/{name}", f"a {name[-4:]} file"):
            if name[-4:].lower() == ".png":
                from air_eval.formats.arrays.png import decode_png

                arrays.append(decode_png(_content(folder, name)))
            else:
                arrays.append(decode([split_npy(_content(folder, name))])[0])
    return arrays


def _content(folder: Path, name: str, size: int = -1) -> bytes:
    with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
        return file.read(size)
