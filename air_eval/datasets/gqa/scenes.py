"""Scene graphs, indexed for the questions that steps ask of them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa

from air_eval.columns import numbered, texts
from air_eval.datasets.gqa.lookup import MISSING, Index, hashes, numbers_in, paired, renumbered
from air_eval.datasets.producer import NO_AREA, OUTSIDE, require_few_faults
from air_eval.errors import AirError
from air_eval.limits import MAX_IMAGE_SIDE
from air_eval.ragged import offsets_of, owners_of, ranges
from air_eval.steps.plan import lengths


class SceneObject(msgspec.Struct, gc=False):
    name: str
    x: float
    y: float
    w: float
    h: float
    attributes: tuple[str, ...] = ()


class SceneGraph(msgspec.Struct, gc=False):
    """The fields of a GQA scene graph that are read."""

    width: int
    height: int
    objects: dict[str, SceneObject]


class SceneColumns(NamedTuple):
    """Some scene graphs as flat arrays, which is how they leave the worker that has decoded them."""

    image_ids: list[str]
    sizes: np.ndarray
    object_counts: np.ndarray
    object_ids: pa.Array
    id_hashes: np.ndarray
    corners: np.ndarray
    extents: np.ndarray
    names: tuple[dict[str, int], np.ndarray]
    attribute_counts: np.ndarray
    attributes: tuple[dict[str, int], np.ndarray]

    @classmethod
    def of(cls, graphs: Mapping[str, SceneGraph]) -> Self:
        objects = [o for graph in graphs.values() for o in graph.objects.values()]
        corners = np.array([[o.x for o in objects], [o.y for o in objects]]).T
        extents = np.array([[o.w for o in objects], [o.h for o in objects]]).T
        sizes = [(graph.width, graph.height) for graph in graphs.values()]
        if objects and 0 < extents.max() <= 1 and corners.max() < 1 < max(map(max, sizes)):
            raise AirError("the scene graphs' boxes lie within 0–1. Give x, y, w and h in pixels.")
        for image_id, (width, height) in zip(graphs, sizes):
            if not (0 < width <= MAX_IMAGE_SIDE and 0 < height <= MAX_IMAGE_SIDE):
                raise AirError(
                    f"scene graph {image_id!r} is {width}×{height} pixels; "
                    f"each side must be from 1 to {MAX_IMAGE_SIDE:,}."
                )
        object_ids = list(chain.from_iterable(graph.objects for graph in graphs.values()))
        attributes = [o.attributes for o in objects]
        return cls(
            list(graphs),
            np.array(sizes, np.int32).reshape(-1, 2),
            lengths([graph.objects for graph in graphs.values()]),
            texts(object_ids),
            hashes(object_ids),
            corners,
            extents,
            numbered([o.name for o in objects]),
            lengths(attributes),
            numbered(chain.from_iterable(attributes)),
        )


class Scenes:
    """All the scene graphs of a split. Scenes and objects are numbered in the file's order.

    A group is all the objects of one name in one scene. An object with no pixels is in none.
    """

    def __init__(self, parts: Iterable[SceneColumns], *, wraps: bool = False) -> None:
        """With `wraps`, a negative coordinate counts from the far edge, as it does in the authors' script."""
        image_ids, sizes, counts, ids, id_hashes, corners, extents, names, attribute_counts, attributes = zip(
            SceneColumns.of({}), *parts
        )
        self.number_of, numbers = numbered(chain.from_iterable(image_ids))
        if len(self.number_of) < len(numbers):
            twice = list(self.number_of)[numbers[np.argmax(numbers != np.arange(len(numbers)))]]
            raise AirError(f"image {twice!r} has two scene graphs. Keep one.")
        self.sizes, self.corners, self.extents = map(np.concatenate, (sizes, corners, extents))
        self.scene_of = owners_of(np.concatenate(counts))
        limits = np.tile(self.sizes, 2)[self.scene_of]
        boxes = np.hstack([self.corners, self.corners + self.extents])
        self.boxes = np.clip(boxes + limits * (boxes < 0) if wraps else boxes, 0, limits).astype(np.int32)
        """Each object's x0, y0, x1, y1, clipped to its image."""
        x0, y0, x1, y1 = self.boxes.T
        self.has_pixels = (x1 > x0) & (y1 > y0)

        self._ids, self._by_id = pa.chunked_array(ids), Index(self.scene_of + np.concatenate(id_hashes))
        self._attribute_number, own_attributes = renumbered(attributes)
        self._attributes = Index(paired(owners_of(np.concatenate(attribute_counts)), own_attributes))
        self.name_number, own_names = renumbered(names)
        shown = np.flatnonzero(self.has_pixels)
        keys, groups, self._group_sizes = np.unique(
            paired(self.scene_of[shown], own_names[shown]), return_inverse=True, return_counts=True
        )
        self._groups = Index(keys)
        self._members = shown[np.argsort(groups, kind="stable")].astype(np.int32)
        self._group_starts = offsets_of(self._group_sizes)
        self._group_of = np.full(len(boxes) + 1, MISSING, np.int32)
        self._group_of[shown] = groups
        firsts = self._members[self._group_starts[:-1]]
        self.group_names = np.array(list(self.name_number), object)[own_names[firsts]]

    def groups_with_ids(self, scenes: np.ndarray, object_ids: Iterable[str]) -> np.ndarray:
        """The group of an object in each scene, or `MISSING`."""
        return self._group_of[self._by_id.find(scenes + hashes(object_ids))]

    def groups_named(self, scenes: np.ndarray, names: np.ndarray) -> np.ndarray:
        """The same for names, as `name_number` has them."""
        return self._groups.find(paired(scenes, names))

    def members(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The groups' objects, joined, behind the position of each one's group."""
        sizes = self._group_sizes[groups]
        return owners_of(sizes), self._members[ranges(self._group_starts[groups], sizes)]

    def have(self, objects: np.ndarray, attributes: Iterable[str]) -> np.ndarray:
        """Whether each object's graph lists an attribute."""
        return self._attributes.has(paired(objects, numbers_in(self._attribute_number, attributes)))

    def count_lost(self, is_asked_about: np.ndarray) -> dict[str, int]:
        """The objects of some scenes that cover no pixel, by reason. Many are no slips, and are refused."""
        counted = is_asked_about[self.scene_of]
        lost = np.flatnonzero(counted & ~self.has_pixels)
        corners, extents = self.corners[lost], self.extents[lost]
        is_beyond = (corners >= self.sizes[self.scene_of[lost]]) | (corners + extents <= 0)
        reasons = np.where((extents > 0).all(axis=1) & is_beyond.any(axis=1), OUTSIDE, NO_AREA).tolist()
        counts = Counter(reasons)
        first = {reason: self._describe(lost[reasons.index(reason)]) for reason in counts}
        mend = "Give x, y, w and h in the pixels of each scene's own width and height."
        require_few_faults(counts, first, int(counted.sum()), "objects in the questions' scenes", mend)
        return dict(counts)

    def _describe(self, thing: int) -> str:
        scene, object_id = self.scene_of[thing], self._ids[int(thing)].as_py()
        (width, height), (x, y), (w, h) = self.sizes[scene], self.corners[thing], self.extents[thing]
        return (
            f"{list(self.number_of)[scene]!r}, which is {width}×{height} and has object {object_id!r} "
            f"at {x:g}, {y:g} with a size of {w:g}×{h:g}"
        )
