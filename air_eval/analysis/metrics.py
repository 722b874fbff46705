"""The metrics that score a map on each step's regions. A new one is a function with `@register_metric`."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from air_eval.analysis.steps import aggregate
from air_eval.attention.field import Field, areas, ratio
from air_eval.errors import AirError
from air_eval.ragged import owners_of, reduce_rows
from air_eval.registry import Registry
from air_eval.steps.plan import Plan

Measure = Callable[[Field, Plan], np.ndarray]
"""Takes n maps and the plan of their n questions; gives a value for each step, NaN where there is none."""


@dataclass(frozen=True)
class Metric:
    label: str
    measure: Measure
    takes_signed: bool


METRICS: Registry[Metric] = Registry("metric", "air_eval.metrics")
_COLUMNS = (
    *("row", "source", "question", "question_id", "image_id", "step", "frame", "depth", "operation"),
    *("attribute", "category", "words", "no_region", "performance", "correct", "prediction", "warnings"),
    *("own_step", "specificity", "air_e_on_own_steps"),
)
"""A metric's name becomes a column beside these."""
_NO_CEILING = 1e-14
"""A squared ceiling below this is rounding: no map tells the region from the rest of its image."""
_WITH_TOLERANCE = re.compile(r"pointing@([1-9][0-9]{0,4})")


def register_metric(name: str, label: str, *, takes_signed: bool = True) -> Callable[[Measure], Measure]:
    """Add the metric `name`, which tables call `label`. Without `takes_signed`, a signed map has no value.

    Registering a name of your own again replaces it, as when a notebook's cell is rerun.
    """
    if not name.isidentifier() or name.casefold() in _COLUMNS:
        raise AirError(f"{name!r} cannot name a metric. Choose one word, other than {', '.join(_COLUMNS)}.")
    METRICS.require_free(name, label)

    def register(measure: Measure) -> Measure:
        METRICS[name] = Metric(label, measure, takes_signed)
        return measure

    return register


def metric_names(others: Sequence[str]) -> list[str]:
    """AiR-E, then the metrics asked for."""
    return list(dict.fromkeys(["air_e", *([others] if isinstance(others, str) else others)]))


def of_whole_maps(names: Iterable[str]) -> list[str]:
    """Those of the metrics that need no step maps."""
    return [name for name in names if name not in STEP_METRICS]


def find_metric(name: str) -> Metric:
    if name in STEP_METRICS:
        return STEP_METRICS[name]
    if match := _WITH_TOLERANCE.fullmatch(name):
        return Metric(f"Pointing game within {match[1]} px", partial(pointing, tolerance=int(match[1])), True)
    return METRICS.find(name)


def is_built_in(name: str) -> bool:
    return name in STEP_METRICS or METRICS.is_built_in(name) or bool(_WITH_TOLERANCE.fullmatch(name))


def is_metric(name: str) -> bool:
    return bool(_WITH_TOLERANCE.fullmatch(name)) or name in STEP_METRICS or name in METRICS


def air_e(field: Field, plan: Plan) -> np.ndarray:
    """A region scores the mean of the standardised map over its pixels (Chen et al. 2020)."""
    return aggregate(plan, _standardised_means(field, plan))


def normalised(field: Field, plan: Plan) -> np.ndarray:
    """As AiR-E, with each region's score as a share of the highest that the grid or proposals allow there."""
    squares = field.squared_ceilings(plan.box_counts, plan.boxes)
    ceilings = np.sqrt(np.where(squares > _NO_CEILING, squares, 0))
    return aggregate(plan, ratio(_standardised_means(field, plan), ceilings, 0).clip(-1, 1))


def _standardised_means(field: Field, plan: Plan) -> np.ndarray:
    spreads = np.repeat(field.std, plan.box_counts) * areas(plan.boxes)
    return ratio(field.deviations(plan.box_counts, plan.boxes), spreads, 0)


def mass(field: Field, plan: Plan) -> np.ndarray:
    """The share of the map's sum that lies in the union of the step's regions."""
    per_step, pieces = plan.step_shapes().unions(plan.regions_per_step)
    counts = reduce_rows(np.add, per_step, plan.step_counts, 0).astype(np.int64)
    above_even = ratio(field.deviations(counts, pieces), np.repeat(field.mean, counts), np.nan)
    shares = (areas(pieces) + above_even) / np.repeat(field.sizes.prod(axis=1), counts)
    return np.clip(reduce_rows(np.add, shares, per_step, np.nan), 0, 1)


def pointing(field: Field, plan: Plan, tolerance: int = 1) -> np.ndarray:
    """1 if a pixel of the step's regions is less than `tolerance` from that of the map's highest point.

    Zhang et al. 2016 allow 15 pixels. A flat map points at nothing.
    """
    counts, boxes = plan.step_shapes().pieces()
    owners = np.repeat(owners_of(plan.region_counts), counts)
    points = np.floor(field.peaks())[owners]
    gaps = np.maximum(np.maximum(boxes[:, :2] - points, points + 1 - boxes[:, 2:]), 0)
    hits = (np.square(gaps).sum(axis=1) < tolerance**2) & (field.std[owners] > 0)
    return reduce_rows(np.maximum, reduce_rows(np.maximum, hits, counts, 0), plan.regions_per_step, np.nan)


def grounding(field: Field, plan: Plan) -> np.ndarray:
    """GQA's grounding score (Hudson and Manning 2019) on the step's regions: overlaps count twice."""
    shares = field.cell_shares(plan.box_counts, plan.boxes)[
        plan.box_numbers(plan.regions, plan.region_counts)
    ]
    return reduce_rows(np.add, shares, plan.regions_per_step, np.nan)


STEP_METRICS = {
    "own_step": Metric("Own-step AiR-E", air_e, takes_signed=True),
    "specificity": Metric("Specificity", air_e, takes_signed=True),
}
"""What a source with step maps has unasked. `step_maps.py` makes both from the AiR-E of those maps."""

for _name, _metric in {
    "air_e": Metric("AiR-E", air_e, takes_signed=True),
    "normalised": Metric("Normalised AiR-E", normalised, takes_signed=True),
    "mass": Metric("Attention mass", mass, takes_signed=False),
    "pointing": Metric("Pointing game", pointing, takes_signed=True),
    "grounding": Metric("GQA grounding", grounding, takes_signed=False),
}.items():
    METRICS.add_built_in(_name, _metric, _metric.label)
