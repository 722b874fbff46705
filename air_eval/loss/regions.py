"""From the regions that `air_e` is given to a plan, by the rules of the steps file."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from air_eval.datasets.producer import NO_AREA, require_few_faults
from air_eval.datasets.question_fields import as_question, plain
from air_eval.datasets.region_list import EMPTY_MASK, RegionList
from air_eval.datasets.step_rules import ground
from air_eval.errors import AirError, log
from air_eval.formats.arrays.base import as_array
from air_eval.formats.mask_pictures import read_mask
from air_eval.limits import MAX_IMAGE_SIDE
from air_eval.steps.plan import Plan
from air_eval.steps.question import Region, Step

_CHECK_SIZE = "Give regions in pixels, and `size` as the width and then the height."


def plan_of(regions: Any, size: Any, count: int) -> tuple[Plan, np.ndarray, bool]:
    """The plan of `count` maps, their images' sizes, and whether any was given steps."""
    if not _is_sequence(regions) or len(regions) != count:
        raise AirError(f"A batch of {count} maps needs a list of {count} entries, with each map's regions.")
    if size is not None and (plan := _of_plain_boxes(regions, sizes := _sizes(size, count))):
        return plan, sizes, False
    records = [_record(own) for own in regions]
    sizes = _sizes([_size_of_masks(record) for record in records] if size is None else size, count)
    found, programs = RegionList(lambda mask: mask, strict=True), []
    for number, (record, own_size) in enumerate(zip(records, map(tuple, sizes.tolist()))):
        try:
            question = as_question(record | {"question_id": number, "image": "image"})
            programs.append(ground(question, own_size, found, f"map {number}"))
        except AirError as error:
            raise AirError(f"The regions of map {number}: {error}") from error
    # Empty boxes and masks are how a batch is padded.
    del found.faults[NO_AREA], found.faults[EMPTY_MASK]
    require_few_faults(found.faults, found.first, found.total, "regions", _CHECK_SIZE)
    for fault, number in found.faults.items():
        log.warning(f"{number:,} regions have {fault}, as in {found.first[fault]}. {_CHECK_SIZE}")
    return Plan.build(programs, found.shapes()[0]), sizes, any("steps" in record for record in records)


def _sizes(size: Any, count: int) -> np.ndarray:
    sides = as_array(size)
    is_right = sides.shape in ((2,), (count, 2)) and sides.dtype.kind in "iuf"
    if not (is_right and ((sides >= 1) & (sides <= MAX_IMAGE_SIDE) & (sides % 1 == 0)).all()):
        raise AirError(
            f"`size` must be a width and a height of 1 to {MAX_IMAGE_SIDE:,} whole pixels, "
            "or such a pair for each map."
        )
    return np.broadcast_to(sides, (count, 2)).astype(np.int64)


def _of_plain_boxes(regions: Any, sizes: np.ndarray) -> Plan | None:
    """The quick way, for (n, 4) or (n, k, 4) boxes that need no clipping and no warning."""
    if getattr(regions, "ndim", 0) not in (2, 3) or regions.shape[-1] != 4:
        return None
    if (boxes := as_array(regions)).dtype.kind not in "iuf":
        return None
    boxes = np.rint(boxes.reshape(len(sizes), -1, 4))
    starts, stops, is_box = boxes[..., :2], boxes[..., 2:], as_array(regions).reshape(boxes.shape).any(axis=2)
    is_plain = ((starts >= 0) & (starts < stops) & (stops > 1) & (stops <= sizes[:, None])).all(axis=2)
    return Plan.of_boxes(is_box.sum(axis=1), boxes[is_box]) if (is_plain == is_box).all() else None


def _is_sequence(given: Any) -> bool:
    return isinstance(given, list | tuple) or getattr(given, "ndim", 0) > 0


def _record(given: Any) -> dict[str, Any]:
    """One map's `regions` or `steps`, as a steps file has them."""
    parts = [given] if _is_one(given) else list(given)
    if any(isinstance(part, Step) or (isinstance(part, Mapping) and "operation" in part) for part in parts):
        return plain({"steps": parts})
    return plain({"regions": list(map(_region, parts))})


def _is_one(given: Any) -> bool:
    """Four columns of numbers are boxes. Any other table is a mask."""
    if not _is_sequence(given) or not len(given):
        return not _is_sequence(given)
    if hasattr(given, "ndim") and given.ndim == 2:
        return given.shape[1] != 4 or "bool" in str(given.dtype)
    return isinstance(given[0], int | float) or getattr(given[0], "ndim", None) == 0


def _region(given: Any) -> Any:
    if isinstance(given, Region | Mapping):
        return given
    if isinstance(given, str | os.PathLike | Image.Image):
        return {"mask": given}
    if (array := as_array(given)).shape != (4,) and array.ndim < 2:
        raise AirError(f"A region is a box of four numbers or a mask, and not {given!r:.60}.")
    return {"box" if array.ndim == 1 else "mask": array}


def _size_of_masks(record: dict[str, Any]) -> tuple[int, ...]:
    for step in record.get("steps", [record]):
        for region in step.get("regions", ()):
            if "mask" in region:
                return read_mask(region["mask"]).shape[::-1]
    raise AirError("Give `size`, the width and height of the image that the regions lie on.")
