"""Files of arrays keyed by id, such as attention and boxes. A new container is one file and one entry."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.arrays.base import Arrays

Reader = Callable[[Path], Arrays]


def _reader_in(module: str) -> Reader:
    """Import a reader only when it is needed: h5py and Pillow are slow to load."""
    return lambda path: import_module(f"{__name__}.{module}").read(path)


READERS: dict[str, Reader] = {
    ending: _reader_in(module)
    for module, endings in {
        "pickled": (".npy", ".pkl", ".pickle", ".pt", ".pth"),
        "npz": (".npz",),
        "safetensors": (".safetensors",),
        "hdf5": (".h5", ".hdf5"),
        "parquet": (".parquet",),
        "json_lists": (".json", ".jsonl"),
    }.items()
    for ending in endings
}
"""The reader for each file ending."""
_READ_IN_PLACE = (".npz", ".safetensors", ".h5", ".hdf5", ".pt", ".pth", ".parquet")


def read_arrays(path: Path) -> Arrays:
    """List the ids of a file or folder; the arrays themselves are loaded later, in batches."""
    with files.reading(path, "arrays keyed by id"):
        if path.is_dir():
            return _reader_in("folder")(path)
        if path.suffix.lower() == ".gz" and files.suffix(path) in _READ_IN_PLACE:
            raise AirError(
                "is gzipped, and this format is read in place, a batch at a time. Run gunzip on it."
            )
        if files.suffix(path) in READERS:
            return READERS[files.suffix(path)](path)
        path.stat()
    raise AirError(f"{path}: unknown kind of file. Give a folder of maps, or {', '.join(READERS)}.")
