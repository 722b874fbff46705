"""`air_e`: the score of a map or a batch, with no study."""

from typing import Any

import numpy as np

from air_eval.analysis.metrics import find_metric
from air_eval.analysis.scoring import score_block
from air_eval.attention.maps import Fit, Maps
from air_eval.errors import AirError
from air_eval.formats.arrays.base import as_array, first_given
from air_eval.loss.regions import plan_of
from air_eval.sources.boxes import place_stacked
from air_eval.workflow.fits import NO_FIT_FOR_BOXES, parse_fit


def air_e(attention: Any, regions: Any, size: Any = None, *, boxes: Any = None, fit: str = "stretch") -> Any:
    """How far `attention` on the best of `regions` lies above its mean, in standard deviations.

    `attention` is an (H, W) grid or an (n, H, W) batch. With (P, 4) or (n, P, 4) `boxes` it is (P,) or (n, P)
    weights on those. A tensor gives a differentiable tensor on its device.

    A map's `regions` are a box x0, y0, x1, y1 in pixels, a mask, a `Region`, or several of these. A list of
    `Step`s gives a score for each. A batch takes one such entry for each map, such as (n, 4) or (n, k, 4)
    boxes or (n, height, width) masks, padded with zeros. Shorter lists of steps are filled up with NaN.

    `size` is the image's width and height, or (n, 2) of them; masks tell it themselves. `fit` is `stretch`,
    `pad` or `crop`, as in `air_eval.score()`. A map of zeros, or one with no region, scores NaN.

    >>> print(air_e(np.array([[0, 1], [0, 0]]), [50, 0, 100, 50], size=(100, 100)).round(2))
    1.55
    """
    maps, is_tensor = _stacked(attention)
    axes = 2 if boxes is None else 1
    if maps.ndim not in (axes, axes + 1) or 0 in maps.shape:
        wanted = (
            "an (H, W) grid or (n, H, W) grids" if boxes is None else "(P,) or (n, P) weights on `boxes=`"
        )
        raise AirError(f"`attention` must be {wanted}, and not of the shape {tuple(maps.shape)}.")
    if hasattr(regions, "columns"):  # A table would be read column by column.
        regions = regions.to_numpy()
    if is_single := maps.ndim == axes:
        maps, regions, boxes = maps[None], [regions], None if boxes is None else as_array(boxes)[None]
    plan, sizes, has_steps = plan_of(regions, size, len(maps))
    names, chosen = [str(number) for number in range(len(maps))], parse_fit(fit) or "stretch"
    proposals = placed_proposals(boxes, maps.shape[-1], sizes, names, chosen)
    scores: Any
    if is_tensor:
        from air_eval.loss.tensors import score_steps

        scores = score_steps(
            maps if maps.is_floating_point() else maps.float(), plan, sizes, proposals, chosen
        ).or_nan()
    else:
        rows = np.arange(len(maps))
        block = Maps(names, maps, proposals, None if proposals is None else rows, fit=chosen)
        scores = score_block(block, rows, plan, sizes, [find_metric("air_e")], empty_is_flat=False).values[
            :, 0
        ]
    if has_steps:
        is_step = np.arange(plan.step_counts.max()) < plan.step_counts[:, None]
        table = scores.new_full(is_step.shape, np.nan) if is_tensor else np.full(is_step.shape, np.nan)
        table[is_step.nonzero()] = scores
        scores = table
    return scores[0] if is_single else scores


def _stacked(attention: Any) -> tuple[Any, bool]:
    """One array or tensor, and whether it is a tensor."""
    if hasattr(attention, "requires_grad"):
        return attention, True
    if isinstance(attention, list | tuple) and hasattr(first_given(attention), "requires_grad"):
        raise AirError("Give the maps as one tensor, as `torch.stack` makes it.")
    if (maps := as_array(attention)).dtype.kind not in "fiub":
        raise AirError("`attention` must be an array or a tensor of numbers.")
    return maps, False


def placed_proposals(
    boxes: Any, weights: int, sizes: np.ndarray, names: list[str], fit: Fit
) -> np.ndarray | None:
    """The boxes of maps that have so many `weights`, in whole pixels."""
    if boxes is None:
        return None
    if fit != "stretch":
        raise AirError(NO_FIT_FOR_BOXES)
    if (boxes := as_array(boxes)).shape != (wanted := (len(sizes), weights, 4)):
        raise AirError(f"These weights need `boxes=` of the shape {wanted}, and not {boxes.shape}.")
    return place_stacked(boxes, sizes, names)
