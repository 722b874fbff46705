"""Scene graphs, indexed for the questions that steps ask of them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set

import msgspec
import numpy as np

from air_eval.datasets.producer import NO_AREA, OUTSIDE, require_few_faults
from air_eval.errors import AirError
from air_eval.limits import MAX_IMAGE_SIDE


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


class Scene(msgspec.Struct, gc=False):
    """One image. Its objects are numbers into `Scenes.objects`; those with no pixels are left out."""

    number: int
    width: int
    height: int
    name_of: dict[str, str]
    named: dict[str, tuple[int, ...]]
    has_empty_box: bool


class Scenes:
    """All the scene graphs of a split."""

    def __init__(self, chunks: Iterable[Mapping[str, SceneGraph]], *, wraps: bool = False) -> None:
        """With `wraps`, a negative coordinate counts from the far edge, as it does in the authors' script."""
        self.by_image: dict[str, Scene] = {}
        self.objects: list[SceneObject] = []
        self._lost: list[tuple[int, str, str]] = []
        """Objects that cover no pixel: their scene's number, why, and where they are."""
        boxes = [self._add(chunk, wraps) for chunk in chunks]
        self.boxes = np.concatenate([np.zeros((0, 4), np.int32), *boxes])
        """Each object's x0, y0, x1, y1, clipped to its image."""
        self.sizes = np.array([(s.width, s.height) for s in self.by_image.values()], np.int32).reshape(-1, 2)

    def count_lost(self, numbers: Set[int]) -> dict[str, int]:
        """The objects of some scenes that cover no pixel, by reason. Many are no slips, and are refused."""
        lost = [(reason, where) for number, reason, where in self._lost if number in numbers]
        total = len(lost) + sum(len(s.name_of) for s in self.by_image.values() if s.number in numbers)
        counts = Counter(reason for reason, _ in lost)
        mend = "Give x, y, w and h in the pixels of each scene's own width and height."
        require_few_faults(counts, dict(reversed(lost)), total, "objects in the questions' scenes", mend)
        return dict(counts)

    def _add(self, graphs: Mapping[str, SceneGraph], wraps: bool) -> np.ndarray:
        objects = [o for graph in graphs.values() for o in graph.objects.values()]
        limits = np.array([(g.width, g.height) * 2 for g in graphs.values()], np.float64).reshape(-1, 4)
        limits = np.repeat(limits, [len(graph.objects) for graph in graphs.values()], axis=0)
        corners = np.array([[o.x for o in objects], [o.y for o in objects]]).T
        extents = np.array([[o.w for o in objects], [o.h for o in objects]]).T
        if len(objects) and 0 < extents.max() <= 1 and corners.max() < 1 < limits.max():
            raise AirError("the scene graphs' boxes lie within 0–1. Give x, y, w and h in pixels.")
        boxes = np.hstack([corners, corners + extents])
        is_outside = (extents > 0).all(axis=1) & ((corners >= limits[:, :2]) | (boxes[:, 2:] <= 0)).any(
            axis=1
        )
        outside = set((len(self.objects) + np.flatnonzero(is_outside)).tolist())
        boxes = np.clip(boxes + limits * (wraps & (boxes < 0)), 0, limits).astype(np.int32)
        has_pixels = iter((boxes[:, 2:] > boxes[:, :2]).all(axis=1).tolist())

        number = len(self.objects)
        for image_id, graph in graphs.items():
            if not (0 < graph.width <= MAX_IMAGE_SIDE and 0 < graph.height <= MAX_IMAGE_SIDE):
                raise AirError(
                    f"scene graph {image_id!r} is {graph.width}×{graph.height} pixels; "
                    f"each side must be from 1 to {MAX_IMAGE_SIDE:,}."
                )
            if image_id in self.by_image:
                raise AirError(f"image {image_id!r} has two scene graphs. Keep one.")
            name_of: dict[str, str] = {}
            named: dict[str, tuple[int, ...]] = {}
            for object_id, thing in graph.objects.items():
                if next(has_pixels):
                    name_of[object_id] = thing.name
                    named[thing.name] = (*named.get(thing.name, ()), number)
                else:
                    where = (
                        f"{image_id!r}, which is {graph.width}×{graph.height} and has object {object_id!r} "
                        f"at {thing.x:g}, {thing.y:g} with a size of {thing.w:g}×{thing.h:g}"
                    )
                    self._lost.append((len(self.by_image), OUTSIDE if number in outside else NO_AREA, where))
                number += 1
            incomplete = len(name_of) < len(graph.objects)
            self.by_image[image_id] = Scene(
                len(self.by_image), graph.width, graph.height, name_of, named, incomplete
            )
        self.objects += objects
        return boxes
