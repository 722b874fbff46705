"""AiR-E on tensors, with gradients.

A region scores c·A / √(AᵀGA). NumPy finds c and G from the geometry alone, with the code that scores a
study, and the plan's rules are that code too. Only the two products are taken on the maps' device.
"""

from math import log2
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from air_eval.analysis.steps import Arrays, aggregate
from air_eval.attention.field import areas
from air_eval.attention.fits import Crop, canvases
from air_eval.attention.lattice import Lattice
from air_eval.attention.maps import Fit
from air_eval.attention.painted import box_contrasts, box_covariances
from air_eval.attention.rounding import noise_of
from air_eval.attention.shapes import Shapes
from air_eval.ragged import owners_of
from air_eval.steps.plan import Plan


class StepScores(NamedTuple):
    values: Tensor
    """0 where there is no score."""
    has_score: Tensor

    def or_nan(self) -> Tensor:
        return torch.where(self.has_score, self.values, torch.nan)


class _Moments(NamedTuple):
    deviations: Tensor
    """For each region, its mean less its image's."""
    variances: Tensor
    """For each map. Exactly 0 for a flat one."""
    is_empty: Tensor


class Tensors(Arrays):
    """A row with no values gives 0 and not NaN, which would reach the gradients."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype = device, dtype

    def __call__(self, array: np.ndarray) -> Tensor:
        dtype = self.dtype if array.dtype.kind == "f" else None
        return torch.as_tensor(array).to(self.device, dtype, memory_format=torch.contiguous_format)

    def take(self, values: Tensor, positions: np.ndarray) -> Tensor:
        return values.index_select(0, self(positions))

    def where(self, condition: np.ndarray, first: Tensor | np.ndarray, second: Tensor) -> Tensor:
        return torch.where(self(condition), first if isinstance(first, Tensor) else self(first), second)

    def max_or_mean(self, values: Tensor, counts: np.ndarray, takes_max: np.ndarray) -> Tensor:
        owners, zeros = self(owners_of(counts)), values.new_zeros(len(counts))
        # Either is a mean over some of the values. Values that tie for the max share its gradient.
        with torch.no_grad():
            tops = zeros.scatter_reduce(0, owners, values, "amax", include_self=False)
            counted = ((values >= tops[owners]) | self(np.repeat(~takes_max, counts))).to(self.dtype)
            shares = counted / zeros.index_add(0, owners, counted)[owners]
        return zeros.index_add(0, owners, values * shares)


def score_steps(
    maps: Tensor,
    plan: Plan,
    sizes: np.ndarray,
    proposals: np.ndarray | None,
    fit: Fit,
    *,
    empty_is_flat: bool = False,
) -> StepScores:
    """Score (n, H, W) grids, or (n, P) weights on (n, P, 4) `proposals`, on the steps of n questions."""
    noise = float(noise_of(1 - round(log2(torch.finfo(maps.dtype).eps))))
    # The variance of weights on boxes is a difference of large terms. Apple's GPUs have no doubles.
    is_double = maps.dtype == torch.float64 or (proposals is not None and maps.device.type != "mps")
    on = Tensors(maps.device, torch.float64 if is_double else torch.float32)
    values, counts, regions = maps.to(on.dtype), plan.box_counts, Shapes.of(plan.boxes)
    if proposals is None:
        moments = _of_grids(on, values, sizes, fit, counts, regions, noise)
    else:
        moments = _of_weights(on, values, sizes, proposals, counts, regions, noise)
    is_flat = moments.variances <= 0
    scales = torch.where(is_flat, 0, torch.where(is_flat, 1, moments.variances).rsqrt())
    steps = aggregate(plan, moments.deviations * on.take(scales, owners_of(counts)), on)
    has_score = on(plan.terms_per_step > 0)
    if not empty_is_flat:
        has_score = has_score & ~on.take(moments.is_empty, owners_of(plan.step_counts))
    return StepScores(torch.where(has_score, steps, 0), has_score)


def _of_grids(
    on: Tensors, grids: Tensor, sizes: np.ndarray, fit: Fit, counts: np.ndarray, regions: Shapes, noise: float
) -> _Moments:
    shape, owners, whole_areas = tuple(grids.shape[1:]), owners_of(counts), regions.areas
    crop = Crop(sizes, canvases(sizes, shape, np.minimum)) if fit == "crop" else None
    if crop:
        regions, sizes = crop.within(counts, regions), crop.inner
    lattice = Lattice(shape, sizes, canvases(sizes, shape, np.maximum) if fit == "pad" else None)
    x, y = lattice.x, lattice.y
    in_mean = on(y.totals / sizes[:, 1:])[:, :, None] * on(x.totals / sizes[:, :1])[:, None]
    if fit == "pad":
        # What lies on the padding must not decide whether a map is flat or empty.
        inside = in_mean.flatten(1).argmax(dim=1, keepdim=True)
        grids = torch.where(in_mean > 1e-12, grids, grids.detach().flatten(1).gather(1, inside)[:, :, None])

    # No score depends on a map's scale, so the squares are kept in range.
    with torch.no_grad():
        low, high = grids.amin(dim=(1, 2)), grids.amax(dim=(1, 2))
        peaks = torch.maximum(high, -low)
        is_level, units = high - low <= noise * peaks, torch.where(peaks == 0, 1, peaks)
        centres = (grids * in_mean).sum(dim=(1, 2))
    centred = (grids - centres[:, None, None]) / torch.where(is_level, torch.inf, units)[:, None, None]
    residuals = (centred * in_mean).sum(dim=(1, 2))
    bands = [
        on(band / sizes[:, i, None]) for i, axis in ((1, y), (0, x)) for band in (axis.diagonal, axis.beside)
    ]
    variances = _MeanSquare.apply(centred, *bands) - residuals**2

    rows, columns = lattice.sides(owners, regions.bounds)
    weights = on(rows / whole_areas[:, None])[:, :, None] * on(columns)[:, None]
    for masks, of_masks in lattice.mask_weights(owners, regions):
        weights[on(masks)] = on(of_masks / whole_areas[masks, None, None])
    parts = regions.areas / whole_areas
    deviations = (weights * on.take(centred, owners)).sum(dim=(1, 2)) - on.take(residuals, owners) * on(parts)
    if crop:
        means, share = centres / units + residuals, on(crop.share)
        deviations = deviations + on.take(means, owners) * on(parts - crop.share[owners])
        variances = share * (variances + (1 - share) * means**2)
    return _Moments(deviations, variances, peaks == 0)


class _MeanSquare(torch.autograd.Function):
    """AᵀGA of each grid. Its gradient, 2GA, is there already, which autograd would not see."""

    @staticmethod
    def forward(context: Any, grids: Tensor, *bands: Tensor) -> Tensor:
        mixed = _mixed(grids, *bands)
        context.save_for_backward(grids, mixed, *bands)
        return (grids * mixed).sum(dim=(1, 2))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        grids, mixed, *bands = context.saved_tensors
        if torch.is_grad_enabled():  # A second derivative may follow.
            mixed = _mixed(grids, *bands)
        return 2 * gradient[:, None, None] * mixed, *[None] * len(bands)


def _mixed(grids: Tensor, *bands: Tensor) -> Tensor:
    """Gy · A · Gx, from the diagonal and the entries beside it of Gy and then of Gx."""
    for axis, (diagonal, beside) in ((1, bands[:2]), (2, bands[2:])):
        pairs = grids.shape[axis] - 1
        mixed, beside = grids * diagonal.unsqueeze(3 - axis), beside[:, :pairs].unsqueeze(3 - axis)
        for first in (0, 1):
            mixed.narrow(axis, first, pairs).addcmul_(grids.narrow(axis, 1 - first, pairs), beside)
        grids = mixed
    return grids


def _of_weights(
    on: Tensors,
    weights: Tensor,
    sizes: np.ndarray,
    proposals: np.ndarray,
    counts: np.ndarray,
    regions: Shapes,
    noise: float,
) -> _Moments:
    corners, pixels = np.ascontiguousarray(proposals.transpose(2, 0, 1)), sizes.prod(axis=1, dtype=np.float64)
    shares = on(areas(proposals) / pixels[:, None])
    weights = torch.where(shares > 0, weights, 0)
    peaks = weights.detach().abs().amax(dim=1)
    weights = weights / torch.where(peaks == 0, 1, peaks)[:, None]
    # Not a matrix product, which autocast would round to half precision.
    variances = ((on(box_covariances(corners, pixels)) * weights[:, None]).sum(dim=2) * weights).sum(dim=1)
    with torch.no_grad():
        # A box over the whole image lifts every pixel alike, however its weight was rounded.
        level = (weights * shares * (shares < 1)).sum(dim=1)
        cancelled = 16 * torch.finfo(on.dtype).eps * (weights.abs() * shares.sqrt()).sum(dim=1) ** 2
        is_flat = variances <= (noise / 4 * level) ** 2 + cancelled
    contrasts = on(box_contrasts(corners, pixels, counts, regions))
    deviations = (contrasts * on.take(weights, owners_of(counts))).sum(dim=1)
    return _Moments(deviations, torch.where(is_flat, 0, variances), peaks == 0)
