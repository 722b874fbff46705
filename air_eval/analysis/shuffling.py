"""Pairing each question with one about another image, which shows what a map scores by chance."""

import numpy as np


def partners_elsewhere(
    images: np.ndarray, rng: np.random.Generator, kinds: np.ndarray | None = None
) -> np.ndarray:
    """A permutation that gives each item one of another image, unless one image holds over half of them.

    `kinds` numbers the kind of each item's image. Partners are then mostly of the same kind, or the nearest.
    """
    # In an order that keeps each image's items together, a turn by the largest group leaves it.
    order = np.lexsort((rng.random(len(images)), rng.permutation(images.max(initial=0) + 1)[images]))
    if kinds is not None:
        order = order[np.argsort(kinds[order], kind="stable")]
    partners = np.empty_like(order)
    partners[order] = np.roll(order, np.bincount(images).max(initial=0))
    return partners
