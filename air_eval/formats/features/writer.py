"""Writing a feature store from a stream of images, whole or not at all."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

import msgspec
import numpy as np

from air_eval.errors import AirError
from air_eval.formats.arrays.safetensors import CODES, LENGTH_BYTES
from air_eval.formats.features.store import FORMAT, FeatureStore, ImageFeatures
from air_eval.formats.files import PathLike, replacing

Precision = Literal["float16", "float32"]
_PRECISIONS = {"float16": "F16", "float32": "F32"}
_HEADER_ROOM = 4096
"""Left for the tensors' shapes, which are known last but stand first."""


class StoreWriter:
    """Appends images to an open file. Features go straight to it; boxes wait in `spool`."""

    def __init__(self, file: IO[bytes], spool: IO[bytes], settings: Mapping[str, str], dtype: Precision):
        self._file, self._spool, self._code = file, spool, _PRECISIONS[dtype]
        self._settings = msgspec.json.encode(settings).decode()
        self._start = _HEADER_ROOM * (2 + len(msgspec.json.encode(self._settings)) // _HEADER_ROOM)
        self._counts: dict[str, int] = {}
        self._shape: tuple[int, ...] = ()
        """What all images share: (C,) for proposals, (H, W, C) for grids."""
        file.seek(self._start)

    def add(self, image: ImageFeatures) -> None:
        with np.errstate(over="ignore"):
            values = np.ascontiguousarray(image.features, CODES[self._code])
        problem = self._problem(image, values)
        if problem:
            raise AirError(f"Image {image.image_id!r}: {problem}")
        self._counts[image.image_id] = values.size // values.shape[-1]
        self._file.write(values.data)
        if image.boxes is not None:
            self._spool.write(np.asarray(image.boxes, CODES["F32"]).tobytes())

    def _problem(self, image: ImageFeatures, values: np.ndarray) -> str | None:
        if not isinstance(image.image_id, str):
            return "image ids are text. Pass it as it is written in the questions."
        if image.image_id in self._counts:
            return "it comes twice. Give each image once."
        if values.ndim != (3 if image.boxes is None else 2) or not values.size:
            return f"expected features (P, C) with boxes or (H, W, C) without, got {values.shape}."
        shape = values.shape if image.boxes is None else values.shape[1:]
        self._shape = self._shape or shape
        if shape != self._shape:
            return f"its features are {shape}, the first image's {self._shape}. Make a store for each kind."
        if not np.isfinite(values).all():
            if np.isfinite(image.features).all():
                return f'its features are too large for {values.dtype}. Store them with `dtype="float32"`.'
            return "its features hold NaN or infinity. Extract them again."
        return None if image.boxes is None else _box_problem(np.asarray(image.boxes), len(values))

    def finish(self) -> None:
        if not self._counts:
            raise AirError("There are no images to store. Check the input.")
        offsets = np.cumsum([0, *self._counts.values()], dtype=CODES["I64"])
        ids = msgspec.json.encode(list(self._counts))
        self._spool.seek(0)
        shutil.copyfileobj(self._spool, self._file)
        self._file.write(offsets.tobytes() + ids)

        grid, regions = self._shape[:-1] or None, int(offsets[-1])
        metadata = {"format": FORMAT, "grid": msgspec.json.encode(grid).decode(), "settings": self._settings}
        header: dict[str, Any] = {"__metadata__": metadata}
        position = 0
        for name, code, shape in (
            ("features", self._code, (regions, self._shape[-1])),
            ("boxes", "F32", (0 if grid else regions, 4)),
            ("offsets", "I64", offsets.shape),
            ("image_ids", "U8", (len(ids),)),
        ):
            end = position + math.prod(shape) * np.dtype(CODES[code]).itemsize
            header[name] = {"dtype": code, "shape": shape, "data_offsets": (position, end)}
            position = end
        length = self._start - LENGTH_BYTES
        self._file.seek(0)
        self._file.write(length.to_bytes(LENGTH_BYTES, "little") + msgspec.json.encode(header).ljust(length))


def _box_problem(boxes: np.ndarray, count: int) -> str | None:
    if boxes.shape != (count, 4):
        return f"expected ({count}, 4) boxes for its {count} feature vectors, got {boxes.shape}."
    # Detectors overshoot the edge a little; pixels overshoot it a lot. NaN fails the test too.
    if not (np.abs(boxes - 0.5) <= 1).all() or (boxes[:, 2:] < boxes[:, :2]).any():
        return "its boxes do not fit the image. They must be x0, y0, x1, y1 as fractions of its size."
    return None


@contextmanager
def writing_features(
    path: PathLike, *, settings: Mapping[str, str] | None = None, dtype: Precision = "float16"
) -> Iterator[StoreWriter]:
    """Yield a writer whose store appears at `path` once the block has succeeded."""
    if dtype not in _PRECISIONS:
        raise AirError(f"Features are stored as float16 or float32, not {dtype!r}.")
    with (
        replacing(Path(path)) as temporary,
        temporary.open("wb") as file,
        tempfile.TemporaryFile(dir=temporary.parent) as spool,
    ):
        writer = StoreWriter(file, spool, settings or {}, dtype)
        yield writer
        writer.finish()


def write_features(
    path: PathLike,
    images: Iterable[ImageFeatures],
    *,
    settings: Mapping[str, str] | None = None,
    dtype: Precision = "float16",
) -> FeatureStore:
    """Stream `images` into a new store at `path`, holding one at a time.

    `settings` records how they were made, and `dtype` is the precision that the features are stored in.
    """
    with writing_features(path, settings=settings, dtype=dtype) as writer:
        for image in images:
            writer.add(image)
    return FeatureStore(path)
