"""The synthetic world's stand-ins for a detector and a convolutional network."""

import random
from functools import cache

import numpy as np
from PIL import Image, ImageColor

from air_eval.synthetic.icons import COLORS, ICONS, STRIPE
from air_eval.synthetic.scenes import Sketch

GRID = (7, 7)
_PALETTE = [*(icon.ink for icon in ICONS.values()), *COLORS.values(), STRIPE]
_STRIDE = 2
_GAIN = 4
"""Brings the roots of the shares to about unit size."""


def propose(scene: Sketch, count: int, rng: random.Random) -> np.ndarray:
    """(count, 4) boxes in pixels, shuffled: a close and a loose one on each thing, the rest anywhere."""
    boxes = [_jitter(thing.box, spread, rng) for spread in (0.06, 0.25) for thing in scene.things][:count]
    while len(boxes) < count:
        w, h = rng.uniform(0.12, 0.45) * scene.width, rng.uniform(0.12, 0.45) * scene.height
        x, y = rng.uniform(0, scene.width - w), rng.uniform(0, scene.height - h)
        boxes.append([x, y, x + w, y + h])
    rng.shuffle(boxes)
    return np.clip(boxes, 0, [scene.width, scene.height] * 2).astype(np.float32)


def _jitter(box: tuple[int, int, int, int], spread: float, rng: random.Random) -> list[float]:
    sides = [box[2] - box[0], box[3] - box[1]] * 2
    return [edge + rng.uniform(-spread, spread) * side for edge, side in zip(box, sides)]


def describe_regions(picture: Image.Image, boxes: np.ndarray) -> np.ndarray:
    """Features of boxes (fractions of the picture), from its pixels alone.

    Per box: the root of the share of its pixels in each colour of the palette and in all of them
    together, then its centre and its size.
    """
    small = picture.resize((picture.width // _STRIDE, picture.height // _STRIDE), Image.Resampling.NEAREST)
    labels = _label_of_color()[_color_codes(np.asarray(small))]
    counts = np.array(
        [
            np.bincount(labels[y0:y1, x0:x1].ravel(), minlength=len(_PALETTE) + 1)
            for x0, y0, x1, y1 in (boxes * (small.size * 2)).round().astype(int).tolist()
        ]
    )
    shares = counts[:, :-1] / counts.sum(axis=1, keepdims=True)
    centres, sides = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    filled = np.sqrt(shares.sum(axis=1, keepdims=True))
    return np.hstack([_GAIN * np.sqrt(shares), filled, 2 * centres - 1, _GAIN * sides], dtype=np.float32)


def _color_codes(pixels: np.ndarray) -> np.ndarray:
    """RGB as 15 bits."""
    coarse = (pixels >> 3).astype(np.uint16)
    return coarse[..., 0] << 10 | coarse[..., 1] << 5 | coarse[..., 2]


@cache
def _label_of_color() -> np.ndarray:
    """Each colour code's place in the palette, or one past its end."""
    labels = np.full(1 << 15, len(_PALETTE), np.uint8)
    labels[_color_codes(np.array([ImageColor.getrgb(color) for color in _PALETTE]))] = range(len(_PALETTE))
    return labels
