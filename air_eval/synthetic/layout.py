"""Where a world's files lie: GQA's own layout, with features and gaze beside it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from air_eval.errors import AirError
from air_eval.formats.files import PathLike

Split = Literal["train", "val"]


@dataclass(frozen=True)
class World:
    folder: Path

    def questions(self, split: Split) -> Path:
        return self.folder / "questions" / f"{split}_balanced_questions.json"

    def scene_graphs(self, split: Split) -> Path:
        return self.folder / "scene_graphs" / f"{split}_sceneGraphs.json"

    def scanpaths(self, split: Split) -> Path:
        return self.folder / "gaze" / f"{split}_scanpaths.json"

    def features(self, kind: str) -> Path:
        """The store of `object` or `grid` features, for both splits."""
        return self.folder / "features" / f"{kind}.safetensors"

    @property
    def images(self) -> Path:
        return self.folder / "images"

    @property
    def boxes(self) -> Path:
        """A folder of `<imageId>.npy`: the proposals as x0, y0, x1, y1 in pixels."""
        return self.folder / "boxes"


@contextmanager
def new_world(folder: PathLike) -> Iterator[World]:
    """Yield an empty world that moves to `folder` once the block has succeeded."""
    target = Path(folder).resolve()
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise AirError(f"{folder}: it is not an empty folder. Name a new one for the synthetic world.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as temporary:
        world = World(Path(temporary) / "world")
        for inner in (world.images, world.boxes):
            inner.mkdir(parents=True)
        yield world
        world.folder.replace(target)


def encoded(record: Any) -> msgspec.Raw:
    """A record as JSON, which takes a tenth of the memory until it is written."""
    return msgspec.Raw(msgspec.json.encode(record))


def write_json(path: Path, records: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(msgspec.json.encode(records))
