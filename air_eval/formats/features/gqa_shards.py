"""GQA's own features: HDF5 shards `gqa_objects_N.h5` or `gqa_spatial_N.h5`, and their JSON index."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import h5py
import msgspec

from air_eval.errors import AirError
from air_eval.formats.features.store import ImageFeatures
from air_eval.formats.files import read_json, reading

INDEX_ENDING = "_info.json"
_Place = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct):
    file: _Place
    idx: _Place
    width: int = 0
    height: int = 0
    count: int = msgspec.field(default=0, name="objectsNum")


def read_shards(index: Path) -> Iterator[ImageFeatures]:
    """Read the shards that an `…_info.json` names, each once and in order."""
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
            features, boxes = file["features"], file.get("bboxes")
            for image_id, entry in sorted(entries, key=lambda item: item[1].idx):
                if not _fits(entry, features, boxes):
                    raise AirError(
                        f"{index}: the entry of image {image_id!r} does not fit the {features.shape} features"
                        f" of {shard.name}. Take the index that came with the shards."
                    )
                yield _image(image_id, entry, features, boxes)


def _fits(entry: _Entry, features: h5py.Dataset, boxes: h5py.Dataset | None) -> bool:
    if boxes is None:
        return features.ndim == 4 and entry.idx < len(features)
    return (
        boxes.shape == (*features.shape[:2], 4)
        and entry.idx < len(features)
        and 0 < entry.count <= features.shape[1]
        and min(entry.width, entry.height) > 0
    )


def _image(image_id: str, entry: _Entry, features: h5py.Dataset, boxes: h5py.Dataset | None) -> ImageFeatures:
    if boxes is None:
        return ImageFeatures(image_id, features[entry.idx].transpose(1, 2, 0))
    used = entry.idx, slice(entry.count)
    return ImageFeatures(image_id, features[used], boxes[used] / ((entry.width, entry.height) * 2))
