"""Detector proposals by image, brought to the scene's pixels, with a check that they belong there."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from air_eval.attention.field import areas
from air_eval.attention.painted import whole_pixels
from air_eval.errors import AirError, log
from air_eval.formats import files
from air_eval.formats.arrays import read_arrays
from air_eval.formats.arrays.base import from_mapping, stacks
from air_eval.formats.files import PathLike
from air_eval.formats.ids import Catalog, few
from air_eval.limits import MAX_PROPOSALS
from air_eval.ragged import offsets_of, owners_of, reduce_rows

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
FRACTIONS = (1, 1)

_ENOUGH = 20
"""Fewer boxes than this say little about their scale."""


@dataclass(frozen=True)
class BoxFile:
    """Where the proposals are, and how they are written."""

    source: PathLike | Mapping[str, Any]
    format: BoxFormat = "xyxy"
    size: tuple[int, int] | Literal["scene", "photo"] | None = None
    """The width and height that the boxes are measured in. None: the scene's, or 0–1, and checked."""

    def __str__(self) -> str:
        return "the boxes given" if isinstance(self.source, Mapping) else str(self.source)


@dataclass(frozen=True)
class Proposals:
    """Boxes for each image of a study."""

    boxes: np.ndarray
    """(images, P, 4) in the scene's whole pixels, padded with zeros."""
    counts: np.ndarray
    """Rows that the file has for each image, its own padding included. 0: the file lacks the image."""


def read_proposals(
    file: BoxFile, catalog: Catalog, images: np.ndarray, photo_size: Callable[[str], tuple[int, int]]
) -> Proposals:
    """The proposals of some images, given as positions in `catalog.image_names`."""
    with files.reading(file, "boxes by image id"):
        position_of = {catalog.image_names[image]: image for image in np.unique(images).tolist()}
        found, are_fractions = _read(file.source, position_of)
        used = np.array([position_of[image_id] for image_id in found])
        counts = np.array([len(boxes) for boxes in found.values()])
        if counts.max() > MAX_PROPOSALS:
            raise AirError(f"an image has {counts.max():,} boxes, and the limit is {MAX_PROPOSALS:,}.")
        size = FRACTIONS if are_fractions else file.size
        frames = np.array([photo_size(image_id) for image_id in found]) if size == "photo" else size
        boxes = np.concatenate(list(found.values()), dtype=np.float64)
        layout = "xyxy" if are_fractions else file.format
        placed = place(boxes, counts, catalog.image_sizes[used], list(found), layout, frames, file)
    proposals = Proposals(
        np.zeros((len(catalog.image_names), counts.max(), 4), np.int16),
        np.zeros(len(catalog.image_names), int),
    )
    owners = owners_of(counts)
    proposals.boxes[used[owners], np.arange(len(placed)) - offsets_of(counts)[owners]] = placed
    proposals.counts[used] = counts
    return proposals


def _read(
    source: PathLike | Mapping[str, Any], wanted: Mapping[str, int]
) -> tuple[dict[str, np.ndarray], bool]:
    """The wanted images' (P, 4) boxes, and whether the format itself makes them fractions."""
    found: dict[str, np.ndarray] = {}
    features = None if isinstance(source, Mapping) else _boxes_of_features(Path(source))
    ids: list[str] = []
    if features is not None:
        for image_id, boxes in features:
            ids.append(image_id)
            if image_id in wanted:
                _add(found, image_id, boxes)
    else:
        arrays = from_mapping(source) if isinstance(source, Mapping) else read_arrays(Path(source))
        ids = [str(image_id) for image_id in arrays.ids]
        for positions, load in arrays.batches(np.flatnonzero([image_id in wanted for image_id in ids])):
            for rows, stacked in stacks(load()):
                for position, boxes in zip(positions[rows].tolist(), stacked):
                    _add(found, ids[position], boxes)
    if not found:
        raise AirError(
            f"has boxes for none of the questions' images. It has {few(ids)}; they are on "
            f"{few(list(wanted))}.\nIs it keyed by image id?"
        )
    return found, features is not None


def _add(found: dict[str, np.ndarray], image_id: str, boxes: np.ndarray) -> None:
    if not boxes.size:
        return
    if boxes.ndim != 2 or boxes.shape[1] != 4 or boxes.dtype.kind not in "fiu":
        raise AirError(f"image {image_id!r} has an array of shape {boxes.shape}, not (P, 4) numbers.")
    if found.setdefault(image_id, boxes) is not boxes and not np.array_equal(found[image_id], boxes):
        raise AirError(f"image {image_id!r} is given twice, with different boxes. Keep one.")


def _boxes_of_features(path: Path) -> Iterable[tuple[str, np.ndarray]] | None:
    """The boxes that come with detector features, as fractions. None if the file is not of that kind."""
    if files.suffix(path) == ".tsv":
        from air_eval.formats.features.bottom_up import read_bottom_up_boxes

        return read_bottom_up_boxes(path)
    if index := next(path.glob("*_info.json"), None) if path.is_dir() else path.match("*_info.json") and path:
        from air_eval.formats.features.gqa_shards import read_shard_boxes

        return read_shard_boxes(index)
    if files.suffix(path) == ".safetensors":
        from air_eval.formats.features.store import is_feature_store, open_features

        if is_feature_store(path):
            store = open_features(path)
            return ((image_id, store.boxes(image_id)) for image_id in store.image_ids)
    return None


def place(
    boxes: np.ndarray,
    counts: np.ndarray,
    sizes: np.ndarray,
    names: list[str],
    layout: BoxFormat = "xyxy",
    frames: Any = None,
    origin: object = "the boxes given",
) -> np.ndarray:
    """Bring (total, 4) boxes, `counts` to a scene, to whole pixels of scenes of `sizes`.

    `frames` is the width and height in which the boxes are measured, for all scenes or for each, or
    `scene`. Without it they must be 0–1 or look like the scenes' pixels. `names` is for messages.
    """
    owners = owners_of(counts)

    def refuse(marked: np.ndarray, problem: str) -> None:
        if marked.any():
            raise AirError(f"the boxes of {names[marked.argmax()]!r} {problem}")

    def any_box(marked: np.ndarray) -> np.ndarray:
        return np.bincount(owners[marked], minlength=len(counts)) > 0

    refuse(any_box(~np.isfinite(boxes).all(axis=1)), "hold NaN or infinity.")
    if layout != "xyxy":
        corners = boxes[:, :2] - boxes[:, 2:] * (0.5 if layout == "cxcywh" else 0)
        boxes = np.hstack([corners, corners + boxes[:, 2:]])
    refuse(
        any_box((boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])),
        "end before they start, so they are not x0, y0, x1, y1. For xywh, give --box-format xywh.",
    )
    if frames is None and boxes.max() <= 1.5:
        frames = FRACTIONS
    limits = sizes[owners]
    if frames is not None and not isinstance(frames, str):
        # The nudge keeps a whole pixel whole: 0.29 × 100 is 28.999… in floating point.
        boxes = boxes * np.tile(sizes / np.asarray(frames), 2)[owners] + 1e-3
    placed = whole_pixels(boxes, limits)
    refuse(
        ~any_box(areas(placed) > 0),
        "have no pixel in the scene. Are they empty, or on another scale (--box-size)?",
    )
    if frames is None:
        _check_scale(boxes, counts, sizes, names, origin)
    return placed


def _check_scale(
    boxes: np.ndarray, counts: np.ndarray, sizes: np.ndarray, names: list[str], origin: object
) -> None:
    """A detector's boxes reach the edges of the picture that it saw, and do not pass them."""
    owners = owners_of(counts)
    extents = np.column_stack([reduce_rows(np.maximum, boxes[:, axis], counts, 0) for axis in (2, 3)])
    reach = extents / sizes
    real = np.bincount(owners, areas(boxes) > 0)
    over = np.bincount(owners, (boxes[:, 2:] > 1.05 * sizes[owners] + 1).any(axis=1))
    many = real >= _ENOUGH

    suspects = (many & (over > real / 2)) | (reach.min(axis=1) > 1.45) & (over > real / 2)
    if real.sum() >= _ENOUGH:
        if over.sum() > real.sum() / 3:
            suspects = over > 0
        elif (reach.max(axis=1) < 0.85).mean() > 0.9:
            suspects = reach.max(axis=1) < 0.85
        elif many.sum() >= 5 and (_spread(extents[many]) < _spread(reach[many]) / 2).all():
            # One extent for scenes of many sizes: the boxes are in a model's input frame.
            suspects = many & (np.abs(reach - 1).max(axis=1) > 0.1)
    if suspects.any():
        first = suspects.argmax()
        raise AirError(
            f"the boxes seem to be on another scale than the scenes: those of {names[first]!r} reach "
            f"{extents[first, 0]:.0f}×{extents[first, 1]:.0f} in a scene of {sizes[first, 0]}×{sizes[first, 1]}."
            "\nSay what they are measured in: --box-size WxH, photo, or scene to take them as they are."
        )
    odd = (over > 0) | (many & (reach.max(axis=1) < 0.7))
    if odd.any():
        log.warning(
            f"{origin}: the boxes of {odd.sum():,} of {len(odd):,} images, such as {names[odd.argmax()]!r}, run "
            "over the scene's edge (and are clipped) or stop far short of it. If they are on another scale, "
            "give --box-size."
        )


def _spread(values: np.ndarray) -> np.ndarray:
    return values.std(axis=0) / values.mean(axis=0)


def place_stacked(boxes: np.ndarray, sizes: np.ndarray, names: list[str], frames: Any = None) -> np.ndarray:
    """`place` for (n, P, 4) boxes."""
    counts = np.full(len(boxes), boxes.shape[1])
    return place(boxes.reshape(-1, 4), counts, sizes, names, frames=frames).reshape(boxes.shape)
