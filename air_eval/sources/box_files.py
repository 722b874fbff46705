"""Finding the boxes of some images in a container of arrays, or in a file of features."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from air_eval.errors import AirError
from air_eval.formats.arrays import read_arrays
from air_eval.formats.arrays.arrangement import taking_boxes
from air_eval.formats.arrays.base import Arrays, from_mapping, stacks
from air_eval.formats.features.published import boxes_of_features
from air_eval.formats.files import PathLike
from air_eval.steps.ids import few


@taking_boxes()
def find_boxes(
    source: PathLike | Mapping[str, Any], wanted: Collection[str]
) -> tuple[dict[str, np.ndarray], bool]:
    """The wanted images' (P, 4) boxes, and whether the format itself makes them fractions."""
    found: dict[str, np.ndarray] = {}
    features = None if isinstance(source, Mapping) else boxes_of_features(Path(source))
    ids: list[str] = []
    if features is not None:
        for image_id, boxes in features:
            ids.append(image_id)
            if image_id in wanted:
                _add(found, image_id, boxes)
    else:
        arrays = from_mapping(source) if isinstance(source, Mapping) else read_arrays(Path(source))
        ids = _as_text(arrays.ids, wanted)
        for position, boxes in _load(arrays, np.flatnonzero([image_id in wanted for image_id in ids])):
            _add(found, ids[position], boxes)
    if not found:
        raise AirError(
            f"has boxes for none of the questions' images. It has {few(ids)}; they are on "
            f"{few(list(wanted))}.\nIs it keyed by image id?"
        )
    return found, features is not None


def _as_text(ids: Sequence[Any], wanted: Collection[str]) -> list[str]:
    numbers = {str(image_id) for image_id in ids if not isinstance(image_id, str)}
    for name in wanted if numbers else ():
        if name.startswith("0") and name.lstrip("0") in numbers:
            raise AirError(
                f"leading zeros were lost when its ids were stored as numbers: {name.lstrip('0')} may be "
                f"image {name!r}. Write the file again with ids as text."
            )
    return [str(image_id) for image_id in ids]


def _load(arrays: Arrays, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    for positions, load in arrays.batches(wanted):
        for rows, stacked in stacks(load()):
            yield from zip(positions[rows].tolist(), stacked)


def _add(found: dict[str, np.ndarray], image_id: str, boxes: np.ndarray) -> None:
    if not boxes.size:
        return
    if boxes.dtype.kind not in "fiu":
        raise AirError(f"image {image_id!r} has text or null where the numbers of its boxes belong.")
    if boxes.shape[1:] != (4,):
        raise AirError(f"image {image_id!r} has an array of shape {boxes.shape}, not (P, 4) numbers.")
    if found.setdefault(image_id, boxes) is not boxes and not np.array_equal(found[image_id], boxes):
        raise AirError(f"image {image_id!r} is given twice, with different boxes. Keep one.")
