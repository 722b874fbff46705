"""Detector proposals by image, brought to the scene's pixels, with a check that they belong there."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from air_eval.attention.field import areas
from air_eval.attention.painted import whole_pixels
from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.files import PathLike
from air_eval.limits import MAX_PROPOSALS
from air_eval.ragged import offsets_of, owners_of
from air_eval.sources.box_files import find_boxes
from air_eval.sources.box_scale import check_scale
from air_eval.sources.sides import parse_sides
from air_eval.steps.ids import Catalog

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
FRACTIONS = (1, 1)

_LARGEST_FRACTION = 1.5
"""Boxes in 0–1 may pass the edge a little."""


@dataclass(frozen=True)
class BoxFile:
    """Where the proposals are, and how they are written.

    Args:
        source: A file or folder of boxes by image, or `{image id: (P, 4) array}`.
        format: The four numbers of a box: `xyxy`, `xywh` or `cxcywh`.
        size: The width and height that the boxes are measured in, `photo` or `scene`. None: the scene's or
            0–1.
    """

    source: PathLike | Mapping[str, Any]
    format: BoxFormat = "xyxy"
    size: tuple[int, int] | str | None = None

    def __post_init__(self) -> None:
        if self.format not in get_args(BoxFormat):
            raise AirError(f"{self.format!r} is not a box format. Choose xyxy, xywh or cxcywh.")
        object.__setattr__(self, "size", parse_sides(self.size, "BoxFile(size=)", "photo", "scene"))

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
        found, are_fractions = find_boxes(file.source, position_of)
        used = np.array([position_of[image_id] for image_id in found])
        counts = np.array([len(boxes) for boxes in found.values()])
        if counts.max() > MAX_PROPOSALS:
            raise AirError(f"an image has {counts.max():,} boxes, and the limit is {MAX_PROPOSALS:,}.")
        size = FRACTIONS if are_fractions else file.size
        frames = np.array([photo_size(image_id) for image_id in found]) if size == "photo" else size
        boxes = np.concatenate(list(found.values()), dtype=np.float64)
        layout = "xyxy" if are_fractions else file.format
        sizes, names = catalog.image_sizes[used], list(found)
        placed = place(boxes, counts, sizes, names, layout, frames, file, check=not are_fractions)
    proposals = Proposals(
        np.zeros((len(catalog.image_names), counts.max(), 4), np.int16),
        np.zeros(len(catalog.image_names), int),
    )
    owners = owners_of(counts)
    proposals.boxes[used[owners], np.arange(len(placed)) - offsets_of(counts)[owners]] = placed
    proposals.counts[used] = counts
    return proposals


def place(
    boxes: np.ndarray,
    counts: np.ndarray,
    sizes: np.ndarray,
    names: list[str],
    layout: BoxFormat = "xyxy",
    frames: Any = None,
    origin: object = "the boxes given",
    *,
    check: bool = True,
) -> np.ndarray:
    """Bring (total, 4) boxes, `counts` to a scene, to whole pixels of scenes of `sizes`.

    `frames` is the width and height in which the boxes are measured, for all scenes or for each, or
    `scene`. Without it they must be 0–1 or look like the scenes' pixels. `names` is for messages.
    Turn `check` off for a format that fixes the scale itself.
    """
    # Column by column, since NumPy is slow along an axis of four.
    boxes, owners = np.asfortranarray(boxes), owners_of(counts)

    def refuse(marked: np.ndarray, problem: str) -> None:
        if marked.any():
            raise AirError(f"the boxes of {names[marked.argmax()]!r} {problem}")

    def any_box(marked: np.ndarray | np.bool_) -> np.ndarray:
        return np.bincount(owners[marked], minlength=len(counts)) > 0

    refuse(any_box(~np.isfinite(boxes).all(axis=1)), "hold NaN or infinity.")
    if layout != "xyxy":
        corners = boxes[:, :2] - boxes[:, 2:] * (0.5 if layout == "cxcywh" else 0)
        boxes = np.hstack([corners, corners + boxes[:, 2:]])
    refuse(
        any_box((boxes[:, 2] < boxes[:, 0]) | (boxes[:, 3] < boxes[:, 1])),
        'end before they start, so they are not x0, y0, x1, y1. For xywh, give `BoxFile(format="xywh")`.',
    )
    are_fractions = ~any_box((boxes > _LARGEST_FRACTION).any(axis=1)) & any_box(areas(boxes) > 0)
    if frames is None and boxes.max() <= _LARGEST_FRACTION:
        frames = FRACTIONS
    measure = sizes if frames is None or isinstance(frames, str) else np.broadcast_to(frames, sizes.shape)
    refuse(
        are_fractions & (measure.min(axis=1) > 2),
        "are in 0–1, and so on another scale than "
        + ("other images'. Write them all alike." if frames is None else "`BoxFile(size=)`. Leave it out."),
    )
    if measure is not sizes:
        # The nudge keeps a whole pixel whole: 0.29 × 100 is 28.999… in floating point.
        boxes = boxes * np.repeat(np.tile(sizes / measure, 2).T, counts, axis=1).T + 1e-3
    placed = whole_pixels(boxes, np.repeat(sizes.T, counts, axis=1).T)
    refuse(
        ~any_box(areas(placed) > 0),
        "have no pixel in the image. Are they empty, or on another scale? `BoxFile(size=)` gives it.",
    )
    if check and not isinstance(frames, str):
        check_scale(boxes, counts, sizes, names, origin, is_declared=frames is not None)
    return placed


def place_stacked(boxes: np.ndarray, sizes: np.ndarray, names: list[str], frames: Any = None) -> np.ndarray:
    """`place` for (n, P, 4) boxes."""
    counts = np.full(len(boxes), boxes.shape[1])
    placed = place(boxes.reshape(-1, 4), counts, sizes, names, frames=frames, check=frames is None)
    return placed.reshape(boxes.shape)
