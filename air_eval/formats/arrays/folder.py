"""A folder of `<id>.png` or `<id>.npy`."""

from functools import partial
from pathlib import Path

from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.arrays.base import Indexed, Loaded
from air_eval.formats.arrays.raw import decode, split_npy


def holds_arrays(names: list[str]) -> list[str]:
    return [name for name in names if name[-4:].lower() in (".png", ".npy")]


def read(folder: Path) -> Indexed:
    listed = files.list_folder(folder)
    names = holds_arrays(listed)
    if not names:
        raise AirError("holds no <id>.png or <id>.npy file.")
    others = {"files that are neither .png nor .npy": len(listed) - len(names)} if names != listed else {}
    item_bytes = max(array.nbytes for array in _load(folder, names[:: max(1, len(names) // 4)]))
    return Indexed([name[:-4] for name in names], names, partial(_load, folder), item_bytes, others)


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


def _content(folder: Path, name: str) -> bytes:
    with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
        return file.read()
