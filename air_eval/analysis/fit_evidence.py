"""Whether grids show that their photos were padded or cropped, and not stretched.

A reading's lead is what the maps score on their own photos, minus what they score on others. The right
reading leads by more than a wrong one. But so does any that enlarges maps which are too small or too central
for their regions, or shrinks those that are too large. That helps along both sides of a photo, whereas
padding and cropping change only one. So a fit must also beat its decoy: the same change along the other side.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from air_eval.analysis.metrics import air_e
from air_eval.analysis.shuffling import partners_elsewhere
from air_eval.attention.field import Field
from air_eval.attention.fits import Cropped, Padded, canvases, padding_cells
from air_eval.attention.grids import Grids
from air_eval.attention.maps import FITS, Fit
from air_eval.steps.ids import Catalog
from air_eval.steps.plan import Plan

CLEAR_T = 2.5
"""`benchmarks/fits.py` measures how often a fit gets past it, rightly and wrongly."""
FEWEST_IMAGES = 20
_MARGIN = 1.05
"""A lead must be so many times its rival's, or a large sample would make much of a trifle."""
_OTHER_SHAPE = 1.1
_MOST_CELLS = 32
"""Along a side. Finer grids cost more and tell no more."""


def tells_fits_apart(sizes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """For each image, whether a grid's shape is clearly not its own."""
    return (canvases(sizes, shape, np.maximum) > _OTHER_SHAPE * sizes).any(axis=1)


@dataclass(frozen=True)
class Grouped:
    """Grids of one shape."""

    shape: tuple[int, ...]
    questions: np.ndarray
    values: np.ndarray
    """As `coarse` gives them."""


def coarse(values: np.ndarray) -> np.ndarray:
    """(n, H, W) grids with few cells and a mean of 0. A crop then claims nothing of what it cuts off."""
    for axis in (1, 2):
        if (cells := values.shape[axis]) > _MOST_CELLS:
            cuts = np.rint(np.arange(1, _MOST_CELLS) * cells / _MOST_CELLS).astype(np.int64)
            values = np.stack([band.mean(axis, np.float64) for band in np.split(values, cuts, axis)], axis)
    return values - values.mean(axis=(1, 2), keepdims=True, dtype=np.float64)


class _Trial:
    """A group's maps on their own photos, and then each photo with the map of another."""

    def __init__(self, group: Grouped, plan: Plan, catalog: Catalog) -> None:
        images, sizes = catalog.images[group.questions], catalog.sizes[group.questions]
        donors = partners_elsewhere(images, np.random.default_rng(0), padding_cells(sizes, group.shape))
        moved = np.flatnonzero(images[donors] != images)
        questions = np.tile(group.questions[moved], 2)
        self._shape, self._values = group.shape, group.values[np.r_[moved, donors[moved]]]
        self._plan, self._sizes = plan.take(questions), catalog.sizes[questions]
        self.images = np.repeat(images[moved], plan.step_counts[group.questions[moved]])
        """Of each step."""

    def leads(self, fit: Fit, is_decoy: bool) -> np.ndarray:
        """For each step. Scores are damped, or a few hits on tiny regions would outweigh all else."""
        field = self._field(fit, is_decoy)
        scores = air_e(field, self._plan)
        if isinstance(field, Cropped):
            # Narrowing a map lowers its AiR-E by this much on a region that still holds all of it.
            scores /= np.repeat(np.sqrt(field.share), self._plan.step_counts)
        own, moved = np.arcsinh(scores).reshape(2, -1)
        return own - moved

    def _field(self, fit: Fit, is_decoy: bool) -> Field:
        sizes = self._sizes
        if fit == "stretch":
            return Grids(self._values, sizes)
        canvas = canvases(sizes, self._shape, np.maximum if fit == "pad" else np.minimum)
        if is_decoy:
            canvas = np.ceil(sizes * (canvas / sizes)[:, ::-1]).astype(np.int64)
        return (Padded if fit == "pad" else Cropped)(self._values, sizes, canvas)


class FitEvidence:
    """Paired t-tests with one value for each photo. The groups' questions must have regions."""

    def __init__(self, groups: Sequence[Grouped], plan: Plan, catalog: Catalog) -> None:
        self._trials = [
            _Trial(group, plan, catalog) for group in groups if np.ptp(catalog.images[group.questions])
        ]
        images = np.concatenate([np.zeros(0, np.int64), *(trial.images for trial in self._trials)])
        distinct, self._image_of = np.unique(images, return_inverse=True)
        self.images = len(distinct)

    def favoured(self, threshold: float = CLEAR_T) -> Fit:
        """The fit that clearly beats stretching, chance and its decoy, if there is one."""
        if self.images < FEWEST_IMAGES:
            return "stretch"
        best: Fit = "stretch"
        stretched = self._leads(best)
        for fit in FITS[1:]:
            leads = self._leads(fit)
            if (t := min(_t(leads), _t(leads - _MARGIN * stretched))) <= threshold:
                continue
            if (t := min(t, _t(leads - _MARGIN * self._leads(fit, is_decoy=True)))) > threshold:
                best, threshold = fit, t
        return best

    def _leads(self, fit: Fit, *, is_decoy: bool = False) -> np.ndarray:
        leads = np.concatenate([trial.leads(fit, is_decoy) for trial in self._trials])
        scored = np.maximum(np.bincount(self._image_of, ~np.isnan(leads)), 1)
        return np.bincount(self._image_of, np.nan_to_num(leads)) / scored


def _t(values: np.ndarray) -> float:
    # Equal maps differ by rounding, which must not count as a difference without spread.
    return float(values.mean() * np.sqrt(len(values)) / max(values.std(ddof=1), 1e-6))
