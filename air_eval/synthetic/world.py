"""Writing a synthetic world: pictures, scene graphs, questions, simulated gaze and features."""

import random
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from msgspec import Raw

from air_eval.errors import AirError
from air_eval.formats.features.store import ImageFeatures, cell_boxes
from air_eval.formats.features.writer import StoreWriter, writing_features
from air_eval.formats.files import PathLike
from air_eval.progress import track
from air_eval.synthetic.features import GRID, describe_regions, propose
from air_eval.synthetic.layout import Split, World, encoded, new_world, write_json
from air_eval.synthetic.observers import observe
from air_eval.synthetic.pictures import draw_scene
from air_eval.synthetic.questions import ask_about
from air_eval.synthetic.scenes import Sketch, make_scene

__all__ = ["World", "WorldSize", "write_world"]

_CELLS = cell_boxes(*GRID)


@dataclass(frozen=True)
class WorldSize:
    train_scenes: int = 2000
    val_scenes: int = 200
    questions_per_scene: int = 12
    observed: int = 600
    """The most questions of each split that simulated observers are shown, evenly spaced."""
    proposals: int = 18

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value < (least := 0 if name == "observed" else 1):
                raise AirError(f"A world's {name} must be at least {least}, not {value}.")


def write_world(folder: PathLike, size: WorldSize | None = None, *, seed: int = 0) -> World:
    """Write a world into a new folder. The same size and seed give the same files.

    The validation split does not depend on the number of training scenes.
    """
    size, settings = size or WorldSize(), {"source": "synthetic world", "seed": str(seed)}
    with (
        new_world(folder) as world,
        writing_features(world.features("object"), settings=settings) as objects,
        writing_features(world.features("grid"), settings=settings) as grids,
    ):
        writer = _Writer(world, size, seed, objects, grids)
        writer.write_split("val", range(size.val_scenes))
        writer.write_split("train", range(size.val_scenes, size.val_scenes + size.train_scenes))
    return World(Path(folder))


@dataclass(frozen=True)
class _Writer:
    world: World
    size: WorldSize
    seed: int
    objects: StoreWriter
    grids: StoreWriter

    def write_split(self, split: Split, numbers: range) -> None:
        per_scene = self.size.questions_per_scene
        first, end = numbers.start * per_scene, numbers.stop * per_scene
        observed = set(np.linspace(first, end, self.size.observed, endpoint=False, dtype=int).tolist())
        prefix = str(self.seed or "")  # so that one world's features or maps never pass for another's
        graphs, questions = {}, {}
        scanpaths: list[Raw] = []
        for number in track(numbers, f"Drawing {split} scenes"):
            rng = random.Random(f"{self.seed}/{number}")
            scene = make_scene(number, rng)
            scene = replace(scene, id=prefix + scene.id)
            graphs[scene.id] = encoded(scene.graph())
            self._write_image(scene, propose(scene, self.size.proposals, rng))
            for serial, draft in enumerate(ask_about(scene, per_scene, rng), number * per_scene):
                question_id = f"{prefix}{serial:08d}"
                questions[question_id] = encoded(draft.record(scene.id))
                if serial in observed:
                    scanpaths += map(encoded, observe(question_id, scene, draft, rng))
        write_json(self.world.scene_graphs(split), graphs)
        write_json(self.world.questions(split), questions)
        write_json(self.world.scanpaths(split), scanpaths)

    def _write_image(self, scene: Sketch, proposals: np.ndarray) -> None:
        picture = draw_scene(scene)
        picture.save(self.world.images / f"{scene.id}.jpg", quality=90)
        np.save(self.world.boxes / f"{scene.id}.npy", proposals)
        boxes = proposals / (picture.size * 2)
        features = describe_regions(picture, np.vstack([boxes, _CELLS]))
        self.objects.add(ImageFeatures(scene.id, features[: len(boxes)], boxes))
        self.grids.add(ImageFeatures(scene.id, features[len(boxes) :].reshape(*GRID, -1)))
