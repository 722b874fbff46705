"""GQA's own features: HDF5 shards `gqa_objects_N.h5` or `gqa_spatial_N.h5`, and their JSON index."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from air_eval import limits
from air_eval.errors import AirError
from air_eval.formats.arrays.base import check_size
from air_eval.formats.features.store import ImageFeatures
from air_eval.formats.files import check_bytes, read_json, reading

INDEX_ENDING = "_info.json"
_Place = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct):
    file: _Place
    idx: _Place
    width: int = 0
    height: int = 0
    count: int = msgspec.field(default=0, name="objectsNum")


def read_shards(index: Path) -> Iterator[ImageFeatures]:
    for image_id, entry, features, boxes in _entries(index):
        with reading(index, "GQA's features"):
            values = features[entry.idx]
        if boxes is None:
            yield ImageFeatures(image_id, values.transpose(1, 2, 0))
        else:
            yield ImageFeatures(image_id, values[: entry.count], _fractions(entry, boxes)[: entry.count])


def read_shard_boxes(index: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Each image's boxes with their rows of padding, on which a model may have put weight."""
    for image_id, entry, _, boxes in _entries(index):
        if boxes is None:
            raise AirError(
                f"{index}: these are features of a grid, with no boxes. Give `grid=(7, 7)` instead."
            )
        yield image_id, _fractions(entry, boxes)


def _fractions(entry: _Entry, boxes: np.ndarray) -> np.ndarray:
    fractions = boxes[entry.idx] / ((entry.width, entry.height) * 2)
    fractions[entry.count :] = 0
    return fractions


def _entries(index: Path) -> Iterator[tuple[str, _Entry, Any, np.ndarray | None]]:
    """Each entry of an `…_info.json` with its shard's unread features and its boxes, a shard at a time."""
    import h5py

    by_file = defaultdict(list)
    for image_id, entry in read_json(index, dict[str, _Entry], "the index of GQA's features").items():
        by_file[entry.file].append((image_id, entry))
    prefix = index.name.removesuffix(INDEX_ENDING)
    shards = {index.with_name(f"{prefix}_{number}.h5"): by_file[number] for number in sorted(by_file)}
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise AirError(
            f"{index}: {len(missing)} of its {len(shards)} shards are not beside it, such as {missing[0]}."
            " Unpack the whole archive."
        )
    for shard, entries in shards.items():
        with reading(shard, "a shard of GQA's features"), h5py.File(shard) as file:
            if "features" not in file:
                raise ValueError("it has no `features`")
            features, boxes, shape = file["features"], file.get("bboxes"), file["features"].shape
            check_size(shape[1:])
            if boxes is not None:
                check_bytes(boxes.nbytes, limits.MAX_FILE_BYTES, "`bboxes`")
                boxes = boxes[()]
            for image_id, entry in sorted(entries, key=lambda item: item[1].idx):
                if not _fits(entry, shape, boxes):
                    raise AirError(
                        f"{index}: the entry of image {image_id!r} does not fit the {shape} features"
                        f" of {shard.name}. Take the index that came with the shards."
                    )
                yield image_id, entry, features, boxes


def _fits(entry: _Entry, shape: tuple[int, ...], boxes: np.ndarray | None) -> bool:
    if boxes is None:
        return len(shape) == 4 and entry.idx < shape[0]
    return (
        boxes.shape == (*shape[:2], 4)
        and entry.idx < shape[0]
        and 0 < entry.count <= shape[1]
        and min(entry.width, entry.height) > 0
    )
