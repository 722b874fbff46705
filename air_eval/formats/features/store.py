"""The feature store: every image's region features in one safetensors file.

Its tensors are `features` (regions, channels), `boxes` (regions, 4; empty for grids), `offsets`
(images + 1: where each image's regions start) and `image_ids` (a JSON list as UTF-8 bytes).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from air_eval.errors import AirError
from air_eval.formats.arrays.safetensors import CODES, Tensor, list_tensors, read_metadata
from air_eval.formats.arrays.zips import map_file
from air_eval.formats.files import PathLike, reading

FORMAT = "air-features-1"
TURNED = "turned"
"""The setting of a store that is `yes` if its photos were turned as their EXIF tags say."""


@dataclass(frozen=True)
class ImageFeatures:
    """The image `image_id`: `features` (P, C) with `boxes` (P, 4), or a grid (H, W, C) without.

    Boxes are x0, y0, x1, y1 as fractions of the image's width and height.
    """

    image_id: str
    features: np.ndarray
    boxes: np.ndarray | None = None


@dataclass(frozen=True)
class FeatureBatch:
    """n images, padded with zeros to the R regions of the fullest. Grids are flattened row by row."""

    features: np.ndarray
    """(n, R, C), by default float32."""
    counts: np.ndarray
    """(n,) regions that are not padding."""
    boxes: np.ndarray
    """(n, R, 4) float32 fractions; for a grid, its cells."""


def cell_boxes(rows: int, columns: int) -> np.ndarray:
    """The (rows × columns, 4) cells of a grid, row by row, as fractions of the image."""
    y, x = np.divmod(np.arange(rows * columns), columns)
    return (np.stack([x, y, x + 1, y + 1], axis=1) / [columns, rows, columns, rows]).astype(np.float32)


class FeatureStore:
    """Features by image id. Only the index stays in memory.

    The file is open only during a read, since Windows could not replace or delete it otherwise.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        with reading(self.path, "a feature store made by `air_eval.make_features()`"):
            self._file = self.path.resolve()
            self._stamp = _stamp(self._file)
            metadata, self._places = _parse(content := map_file(self._file))
            tensors = _views(content, self._places)
        self._offsets = tensors["offsets"].copy()
        self.image_ids: list[str] = msgspec.json.decode(tensors["image_ids"].tobytes())
        self._rows = {image_id: row for row, image_id in enumerate(self.image_ids)}
        self.settings: dict[str, str] = msgspec.json.decode(metadata["settings"])
        self.grid = msgspec.json.decode(metadata["grid"], type=tuple[int, int] | None)
        self.kind: Literal["object", "grid"] = "grid" if self.grid else "object"
        self.channels: int = tensors["features"].shape[1]
        self.regions = int(np.diff(self._offsets).max())
        self._cells = cell_boxes(*self.grid) if self.grid else None

    def __len__(self) -> int:
        return len(self.image_ids)

    def __contains__(self, image_id: object) -> bool:
        return image_id in self._rows

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return FeatureStore, (self._file,)

    def __getitem__(self, image_id: str) -> ImageFeatures:
        batch = self.read([image_id])
        if self.grid:
            return ImageFeatures(image_id, batch.features.reshape(*self.grid, self.channels))
        return ImageFeatures(image_id, batch.features[0], batch.boxes[0])

    def boxes(self, image_id: str) -> np.ndarray:
        """An image's (count, 4) proposals or cells, as fractions."""
        return self._boxes_in(self._tensors(), self._span(image_id)).copy()

    def all_boxes(self) -> Iterator[tuple[str, np.ndarray]]:
        tensors = self._tensors()
        return ((i, self._boxes_in(tensors, self._span(i)).copy()) for i in self.image_ids)

    def read(self, image_ids: Sequence[str], *, as_stored: bool = False) -> FeatureBatch:
        """`as_stored` leaves float16 features as they are. NumPy takes longer to widen them than to read."""
        spans = [self._span(image_id) for image_id in image_ids]
        counts = np.array([span.stop - span.start for span in spans], dtype=np.int64)
        shape = len(spans), counts.max(initial=0)
        tensors, boxes = self._tensors(), np.zeros((*shape, 4), np.float32)
        features = np.zeros((*shape, self.channels), tensors["features"].dtype if as_stored else np.float32)
        for row, (span, count) in enumerate(zip(spans, counts)):
            features[row, :count] = tensors["features"][span]
            boxes[row, :count] = self._boxes_in(tensors, span)
        return FeatureBatch(features, counts, boxes)

    def _tensors(self) -> dict[str, np.ndarray]:
        with reading(self.path, "a feature store"):
            content = map_file(self._file)
            if _stamp(self._file) != self._stamp:
                raise AirError("has changed since it was opened. Open it again.")
        return _views(content, self._places)

    def _boxes_in(self, tensors: dict[str, np.ndarray], span: slice) -> np.ndarray:
        return tensors["boxes"][span] if self._cells is None else self._cells

    def _span(self, image_id: str) -> slice:
        row = self._rows.get(image_id)
        if row is None:
            raise AirError(
                f"{self.path}: no features for image {image_id!r} (its ids look like {self.image_ids[0]!r})."
                " Make the store from the images of these questions."
            )
        return slice(int(self._offsets[row]), int(self._offsets[row + 1]))


def open_features(store: FeatureStore | PathLike) -> FeatureStore:
    """Open the file `store`, which `make_features` or `write_features` made."""
    return store if isinstance(store, FeatureStore) else FeatureStore(store)


def is_feature_store(path: Path) -> bool:
    """Whether a safetensors file is a store, and not an array for each id."""
    return read_metadata(map_file(path)).get("format") == FORMAT


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _parse(content: memoryview) -> tuple[dict[str, str], tuple[dict[str, Tensor], int]]:
    metadata = read_metadata(content)
    if metadata.get("format") != FORMAT:
        raise ValueError(f"its format is not {FORMAT}")
    return metadata, list_tensors(content)


def _views(content: memoryview, places: tuple[dict[str, Tensor], int]) -> dict[str, np.ndarray]:
    """The safetensors library would copy each tensor whole."""
    tensors, start = places
    return {
        name: np.frombuffer(content[start:][slice(*t.data_offsets)], CODES[t.dtype]).reshape(
            tuple(map(int, t.shape))
        )
        for name, t in tensors.items()
    }
