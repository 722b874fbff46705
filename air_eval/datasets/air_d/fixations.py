"""AiR-D's fixations: `fix/<question id>/<subject>.mat`, in a folder or a zip."""

import io
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

import numpy as np

from air_eval.formats.cells import as_key
from air_eval.formats.files import check_bytes, is_stray, list_folder, reading
from air_eval.gaze.recording import Recording, from_scanpaths, match_trials
from air_eval.limits import MAX_TABLE_BYTES
from air_eval.parallel import in_parallel
from air_eval.progress import track
from air_eval.steps.ids import UNKNOWN, Catalog

BATCH = 512
"""Files that a worker parses at a time."""


def recognises(path: object) -> bool:
    if not isinstance(path, Path):
        return False
    if path.is_dir():
        root = _root(path)
        folders = (root / name for name in list_folder(root)[:20])
        return any(folder.is_dir() and any(map(_is_trial, list_folder(folder))) for folder in folders)
    if path.suffix.lower() == ".zip" and path.is_file():
        with reading(path, "a zip file"), zipfile.ZipFile(path) as archive:
            return any(map(_is_zipped_trial, archive.namelist()))
    return False


def _root(folder: Path) -> Path:
    return folder / "fix" if (folder / "fix").is_dir() else folder


def _is_trial(name: str) -> bool:
    return name.lower().endswith(".mat")


def _is_zipped_trial(name: str) -> bool:
    return _is_trial(name) and "/" in name and not any(map(is_stray, name.split("/")))


def read(path: Path, catalog: Catalog) -> Recording:
    load: Callable[[str], bytes]
    with reading(path, "AiR-D's fixations"), ExitStack() as stack:
        if path.is_dir():
            root = _root(path)
            folders = [name for name in list_folder(root) if (root / name).is_dir()]
            names = [f"{q}/{name}" for q in folders for name in list_folder(root / q) if _is_trial(name)]
            load = lambda name: (root / name).read_bytes()  # noqa: E731
        else:
            archive = stack.enter_context(zipfile.ZipFile(path))
            names, load = sorted(filter(_is_zipped_trial, archive.namelist())), archive.read
            check_bytes(
                sum(archive.getinfo(name).file_size for name in names), MAX_TABLE_BYTES, "its content"
            )
        question_ids = [name.split("/")[-2] for name in names]
        questions = match_trials(question_ids, catalog, path)
        contents = (b"" if code == UNKNOWN else load(name) for name, code in zip(names, questions.tolist()))
        batches = in_parallel(_parser(), iter(lambda: list(islice(contents, BATCH)), []))
        scanpaths = list(track(chain.from_iterable(batches), "Reading fixations", len(names)))
    subjects = [as_key(name.rpartition("/")[2].rpartition(".")[0]) for name in names]
    unanswered = np.full(len(names), np.nan)
    return from_scanpaths(question_ids, questions, subjects, unanswered, scanpaths, catalog.sizes[questions])


def _parser() -> Callable[[list[bytes]], list[np.ndarray | None]]:
    """Parses files to rows of x, y, start and end. SciPy is imported here once, not by every worker."""
    from scipy.io.matlab import MatReadError, loadmat

    def parse(content: bytes) -> np.ndarray | None:
        try:
            fields = loadmat(io.BytesIO(content), variable_names=("xy", "t"))
            # As floats at once: `t` is unsigned, and its differences would wrap.
            xy, times = np.asarray(fields["xy"], float), np.asarray(fields["t"], float)
        except (MatReadError, LookupError, ValueError, TypeError, OSError, NotImplementedError, zlib.error):
            return None
        if not xy.size and not times.size:
            return np.empty((0, 4))
        return np.hstack([xy, times]) if xy.shape == times.shape and xy.shape[1:] == (2,) else None

    return lambda contents: list(map(parse, contents))
