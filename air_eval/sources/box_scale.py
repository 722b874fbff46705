"""Whether boxes are on their scenes' scale. A detector's reach the edges of the picture, and stop there."""

import numpy as np

from air_eval.attention.field import areas
from air_eval.errors import AirError, MapDoubt, doubt
from air_eval.ragged import owners_of, reduce_rows

_ENOUGH = 20
"""Fewer boxes than this say little about their scale."""


def check_scale(
    boxes: np.ndarray,
    counts: np.ndarray,
    sizes: np.ndarray,
    names: list[str],
    origin: object,
    *,
    is_declared: bool,
) -> None:
    """Refuse, or doubt, unclipped (total, 4) boxes in the pixels of scenes of `sizes`.

    Where the user has declared the scale, boxes that stay clear of the edges are no fault.
    """
    owners = owners_of(counts)
    extents = np.column_stack([reduce_rows(np.maximum, boxes[:, axis], counts, 0) for axis in (2, 3)])
    reach = extents / sizes
    farthest = reach.max(axis=1)
    has_area = areas(boxes) > 0
    real = np.bincount(owners, has_area)
    edges = np.repeat(sizes.T, counts, axis=1).T
    beyond = np.maximum(boxes[:, 2:] - edges, -boxes[:, :2]) > 0.03 * edges + 1
    over = np.bincount(owners, beyond.any(axis=1) & has_area)
    many = real >= _ENOUGH

    suspects = (many | (reach.min(axis=1) > 1.45)) & (over > real / 2)
    if real.sum() >= _ENOUGH:
        if over.sum() > real.sum() / 3 or np.count_nonzero(over[many]) > max(many.sum() / 2, 4):
            suspects = over > 0
        elif not is_declared and (farthest < 0.85).mean() > 0.9:
            suspects = farthest < 0.85
        elif not is_declared and _share_an_extent(extents[many], reach[many]):
            suspects = many & (np.abs(reach - 1).max(axis=1) > 0.1)
    if suspects.any():
        first = suspects.argmax()
        advice = (
            "Check `BoxFile(size=)` and `BoxFile(format=)`."
            if is_declared
            else 'Say what they are measured in: `BoxFile(size=(W, H))`, `BoxFile(size="photo")`, or '
            '`BoxFile(size="scene")` to take them as they are.'
        )
        raise AirError(
            f"the boxes seem to be on another scale than the study's images: those of {names[first]!r} reach "
            f"{extents[first, 0]:.0f}×{extents[first, 1]:.0f} in an image of "
            f"{sizes[first, 0]}×{sizes[first, 1]}.\n{advice}"
        )
    if _are_padded(reach[many], sizes[many]):
        raise AirError(
            "the boxes seem to be on another scale than the study's images: that of a photo padded "
            "to a square.\n"
            'Bring them to the pixels of the study\'s images, and give `BoxFile(size="scene")`.'
        )
    odd = over > 0
    is_short = many & ((farthest < 0.96) | (reach.min(axis=1) < 0.85))
    if is_short.sum() >= 5 and is_short.mean() > 0.7:
        odd |= is_short
    elif not is_declared:
        odd |= many & (farthest < 0.7)
    if odd.any():
        doubt(
            origin,
            MapDoubt(
                f"The boxes of {odd.sum():,} of {len(odd):,} images, such as {names[odd.argmax()]!r}, "
                "run over the scene's edge (and are clipped) or stop short of it, so they may be on another "
                "scale."
            ),
        )


def _are_padded(reach: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether boxes span the long side of oblong scenes, and end where a square's padding would start."""
    shares = sizes.min(axis=1) / sizes.max(axis=1)
    oblong = np.flatnonzero(shares < 0.85)
    short_side = sizes[oblong].argmin(axis=1)
    # With the photo in the middle of the square, half of the padding comes after it.
    stops = reach[oblong, short_side] < (1 + shares[oblong]) / 2 + 0.02
    return len(oblong) >= 5 and bool((stops & (reach[oblong, 1 - short_side] > 0.9)).mean() > 0.9)


def _share_an_extent(extents: np.ndarray, reach: np.ndarray) -> bool:
    """Whether boxes end alike in scenes of many sizes, as they do in a model's input frame."""
    if len(extents) < 5:
        return False
    in_pixels, in_scenes = (values.std(axis=0) / values.mean(axis=0) for values in (extents, reach))
    return bool((in_pixels < in_scenes / 2).all())
