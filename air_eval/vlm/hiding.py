"""Which pixels the causal check hides: a step's regions, and as many pixels elsewhere."""

import numpy as np
from PIL import Image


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
