"""Which pixels the causal check hides: a step's regions, and as many pixels elsewhere."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image


def paint(boxes: ArrayLike, size: tuple[int, int]) -> np.ndarray:
    """(height, width): the pixels in any of (k, 4) boxes, which are given as fractions of the photo."""
    mask = np.zeros(size[::-1], bool)
    for x0, y0, x1, y1 in np.rint(np.reshape(boxes, (-1, 4)) * (size * 2)).astype(int):
        mask[y0:y1, x0:x1] = True
    return mask


def elsewhere(area: int, free: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Exactly `area` of the `free` pixels, in a square that grows from a random one of them."""
    rows, columns = np.nonzero(free)
    centre = rng.integers(len(rows))
    distance = np.maximum(np.abs(rows - rows[centre]), np.abs(columns - columns[centre]))
    nearest = np.argsort(distance, kind="stable")[:area]
    mask = np.zeros_like(free)
    mask[rows[nearest], columns[nearest]] = True
    return mask


def hidden(photo: Image.Image, mask: np.ndarray) -> Image.Image:
    """The photo with these pixels in its mean colour."""
    pixels = np.array(photo)
    pixels[mask] = pixels.mean(axis=(0, 1)).round()
    return Image.fromarray(pixels)
