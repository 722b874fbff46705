"""The regions of some questions, from the forms that they are given in to whole pixels."""

import math
from collections import Counter
from collections.abc import Callable
from hashlib import blake2b
from itertools import chain
from typing import Any

import numpy as np

from air_eval.attention.masks import NO_MASKS
from air_eval.attention.shapes import NO_MASK, Shapes
from air_eval.datasets.producer import NO_AREA, OUTSIDE
from air_eval.errors import AirError
from air_eval.formats import rle
from air_eval.formats.mask_pictures import read_mask
from air_eval.limits import MAX_IMAGE_SIDE
from air_eval.steps.question import Region, Rle

Size = tuple[int, int]
Box = tuple[int, int, int, int]
EMPTY_MASK = "a mask with no pixel"
CUT = "over a tenth of the image's side beyond its edge"
"""Such a region is clipped and kept."""


class RegionList:
    """`find_mask` gives the path of a mask's picture. `strict` refuses a box that is inside out."""

    def __init__(self, find_mask: Callable[[Any], Any], *, strict: bool) -> None:
        self._find_mask, self._strict = find_mask, strict
        self._shapes: list[Box | int] = []
        self._masks: dict[tuple[bytes, Size], int] = {}
        self._mask_origins: list[str] = []
        self.total = 0
        self.faults: Counter[str] = Counter()
        self.first: dict[str, str] = {}

    def pixels(self, region: Region, size: Size, where: str) -> Box | int | None:
        """A box, or a mask's number. None if it covers no pixel, which is counted."""
        given = [name for name in region.__struct_fields__ if getattr(region, name) is not None]
        if len(given) != 1:
            raise AirError(f"a region takes one of box, polygon, rle and mask; this has {given or 'none'}.")
        self.total += 1
        if region.box is not None:
            return self._box(region.box, size, where)
        if region.polygon is not None:
            polygons = _flat_polygons(region.polygon)
            if points := list(chain.from_iterable(polygons)):
                self._check_scale(points, size, where)
            encoded = rle.from_polygons(polygons, *size)
        else:
            encoded = _from_rle(region.rle, size) if region.rle else self._from_picture(region.mask, size)
        if (encoded, size) not in self._masks:
            # No pixel lies inside if there is one length alone, which has seven characters at most.
            if len(encoded) <= 8 and encoded.rstrip(b"0") == rle.from_polygons([], *size).rstrip(b"0"):
                self._note(EMPTY_MASK, size, where)
                return None
            self._masks[encoded, size] = len(self._masks)
            self._mask_origins.append(where)
        return self._masks[encoded, size]

    def add(self, pixels: Box | int) -> int:
        self._shapes.append(pixels)
        return len(self._shapes) - 1

    def shapes(self) -> tuple[Shapes, list[bytes]]:
        """All that were added, and a key for each mask."""
        numbers = np.array([shape if isinstance(shape, int) else NO_MASK for shape in self._shapes], np.int64)
        bounds = np.array([(0,) * 4 if isinstance(s, int) else s for s in self._shapes], np.int32).reshape(
            -1, 4
        )
        if not self._masks:
            return Shapes(bounds, numbers, NO_MASKS), []
        encoded, sizes = zip(*self._masks)
        try:
            masks = rle.decode(encoded, np.array(sizes))
            if not masks.counts.all():
                raise rle.BrokenRle(masks.counts.argmin())
        except rle.BrokenRle as error:
            where = self._mask_origins[error.args[0]]
            raise AirError(f"{where}: its `counts` are no RLE of its size. Encode the mask again.") from None
        bounds[numbers != NO_MASK] = masks.bounds()[numbers[numbers != NO_MASK]]
        keys = [blake2b(b"%d %d %b" % (*size, text), digest_size=16).digest() for text, size in self._masks]
        return Shapes(bounds, numbers, masks), keys

    def _box(self, box: tuple[float, float, float, float], size: Size, where: str) -> Box | None:
        if self._strict and (box[2] < box[0] or box[3] < box[1]):
            raise AirError(
                f"the box {list(box)} ends before it begins. Give x0, y0, x1, y1, and not a width and height."
            )
        self._check_scale(box, size, where)
        x0, y0, x1, y1 = map(round, box)
        clipped = max(x0, 0), max(y0, 0), min(x1, size[0]), min(y1, size[1])
        if clipped[2] > clipped[0] and clipped[3] > clipped[1]:
            return clipped
        self._note(OUTSIDE if x1 > x0 and y1 > y0 else NO_AREA, size, where)
        return None

    def _check_scale(self, points: Any, size: Size, where: str) -> None:
        right, bottom, least = max(points[::2]), max(points[1::2]), min(points)
        if not math.isfinite(sum(points)) or max(right, bottom, -least) > 2 * MAX_IMAGE_SIDE:
            raise AirError("a region's coordinates are not all pixels: one is NaN or far beyond any image.")
        if max(right, bottom) < 1.1 and any(point % 1 for point in points) and least > -0.1:
            raise AirError("a region lies within 0–1. Give pixels: multiply by the image's width and height.")
        if right > 1.1 * size[0] or bottom > 1.1 * size[1]:
            self._note(CUT, size, where)

    def _from_picture(self, source: Any, size: Size) -> bytes:
        inside = read_mask(self._find_mask(source))
        _require_size("the mask", inside.shape[::-1], size)
        return rle.from_pixels(inside)

    def _note(self, fault: str, size: Size, where: str) -> None:
        self.faults[fault] += 1
        self.first.setdefault(fault, f"{where}, whose image is {size[0]}×{size[1]}")


def _from_rle(given: Rle, size: Size) -> bytes:
    _require_size("the RLE, whose `size` is a height and a width,", given.size[::-1], size)
    if isinstance(given.counts, str):
        return given.counts.encode()
    if sum(given.counts) != math.prod(size) or min(given.counts) < 0:
        raise AirError(f"the RLE's `counts` are not lengths that add up to {math.prod(size):,} pixels.")
    return rle.from_lengths(given.counts, *size)


def _require_size(what: str, found: tuple[int, ...], size: Size) -> None:
    if found != size:
        raise AirError(f"{what} is {found[0]}×{found[1]}, but its image is {size[0]}×{size[1]}.")


def _flat_polygons(polygon: Any) -> list[list[float]]:
    """Each part as `[x, y, x, y, …]`."""
    if all(isinstance(part, list) and len(part) == 1 and _is_point(part[0]) for part in polygon):
        polygon = [point for (point,) in polygon]  # A contour of OpenCV's.
    is_one = not all(isinstance(part, list) for part in polygon) or all(map(_is_point, polygon))
    parts = []
    for part in [polygon] if is_one else polygon:
        flat = list(chain.from_iterable(part)) if all(map(_is_point, part)) else part
        if len(flat) % 2 or not set(map(type, flat)) <= {float}:
            raise AirError("a polygon must be points [[x, y], …], flat [x, y, x, y, …], or a list of either.")
        parts.append(flat)
    return parts


def _is_point(item: Any) -> bool:
    return not isinstance(item, float) and len(item) == 2 and isinstance(item[0], float)
