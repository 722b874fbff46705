"""CLEVR's scene files, such as `CLEVR_val_scenes.json`, and the boxes that they imply."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
import numpy as np

from air_eval.errors import AirError
from air_eval.formats.files import PathLike, read_json

WIDTH, HEIGHT = 480, 320
_FOCAL_LENGTH = WIDTH * 35 / 32  # A 35 mm lens on a 32 mm sensor.
# The camera looks at the origin. Each scene moves it from here by up to 0.5 an axis, which turns it by
# a few degrees at most.
_CAMERA = np.array([7.48, -6.51, 5.34])
_AHEAD = -_CAMERA / np.linalg.norm(_CAMERA)
_RIGHT = np.cross(_AHEAD, (0, 0, 1)) / np.hypot(*_AHEAD[:2])
_TO_CAMERA = np.column_stack((_RIGHT, np.cross(_AHEAD, _RIGHT), _AHEAD))
_MIDDLE = np.array([WIDTH, HEIGHT]) / 2
_MOST_PIXELS_OFF = 48

_ANGLES = np.arange(32) * np.pi / 16
_CIRCLE = np.column_stack((np.cos(_ANGLES), np.sin(_ANGLES)))
_SQUARE = np.repeat([(1, 1), (1, -1), (-1, 1), (-1, -1)], len(_CIRCLE) // 4, axis=0)
_ROUNDED = 0.95  # How far a cube's rounded corners reach, judged on the images.
_LEVELS = np.repeat((-1, 1), len(_CIRCLE))


class Object(msgspec.Struct, gc=False, rename={"position": "3d_coords"}):
    color: str
    material: str
    shape: Literal["cube", "cylinder", "sphere"]
    size: str
    rotation: float
    """Drawn from 0 to 360, but rendered as radians."""
    position: tuple[float, float, float]
    """Its centre. It stands on the ground, so the height is also its radius."""
    pixel_coords: tuple[float, float, Annotated[float, msgspec.Meta(gt=2)]]
    """Its centre in the image, and its depth."""


class ClevrScene(msgspec.Struct, gc=False):
    image_filename: str
    objects: Annotated[list[Object], msgspec.Meta(min_length=1)]
    relationships: dict[str, list[list[int]]]
    """By relation and object, the objects that stand so to it."""


class _File(msgspec.Struct):
    scenes: list[ClevrScene]


def read_scenes(path: PathLike) -> dict[str, ClevrScene]:
    """The scenes by their image's file name."""
    scenes: dict[str, ClevrScene] = {}
    for scene in read_json(Path(path), _File, "CLEVR scenes").scenes:
        if scenes.setdefault(scene.image_filename, scene) != scene:
            raise AirError(f"{path}: has two different scenes for {scene.image_filename}. Keep one.")
    return scenes


def boxes(scene: ClevrScene) -> np.ndarray:
    """Each object's x0, y0, x1, y1, hidden parts included: the bounds of its solid as the camera sees it."""
    positions = np.array([thing.position for thing in scene.objects])
    pixels, depths = np.hsplit(np.array([thing.pixel_coords for thing in scene.objects]), [2])
    expected = _project((positions - _CAMERA) @ _TO_CAMERA)
    if np.abs(pixels - expected).mean(0).max() > _MOST_PIXELS_OFF:
        raise AirError(
            f"{scene.image_filename} was not rendered at {WIDTH}×{HEIGHT} with CLEVR's camera, so its boxes "
            "are unknown. Give them as `steps=`."
        )
    centres = np.hstack(((pixels - _MIDDLE) * depths / _FOCAL_LENGTH, depths))
    rims = np.stack([_rim(thing, centre) for thing, centre in zip(scene.objects, centres)])
    outlines = _project(centres[:, None] + rims * positions[:, 2, None, None])
    return np.hstack((outlines.min(1), outlines.max(1)))


def _project(points: np.ndarray) -> np.ndarray:
    return _MIDDLE + _FOCAL_LENGTH * points[..., :2] / points[..., 2:]


def _rim(thing: Object, centre: np.ndarray) -> np.ndarray:
    """Points that span its outline if its radius is 1, from its centre along the camera's axes."""
    if thing.shape == "sphere":
        x, y, z = centre
        across = np.array(
            [(z, 0, -x), (-x * y, x * x + z * z, -y * z)]
        )  # Both are square to the line of sight.
        return np.tile(_CIRCLE, (2, 1)) @ (across / np.linalg.norm(across, axis=1, keepdims=True))
    if thing.shape == "cylinder":
        return np.column_stack((np.tile(_CIRCLE, (2, 1)), _LEVELS)) @ _TO_CAMERA
    cos, sin = np.cos(thing.rotation), np.sin(thing.rotation)
    corners = np.tile(_SQUARE @ ((cos, sin), (-sin, cos)), (2, 1))
    return _ROUNDED * np.column_stack((corners, _LEVELS)) @ _TO_CAMERA
