"""The metrics that score a map on each step's regions. A new one is a function with `@register_metric`."""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np

from air_eval.analysis.steps import aggregate
from air_eval.attention.field import Field, areas, ratio
from air_eval.attention.unions import disjoint
from air_eval.errors import AirError
from air_eval.ragged import reduce_rows
from air_eval.steps.plan import Plan

Measure = Callable[[Field, Plan], np.ndarray]
"""Takes n maps and the plan of their n questions; gives a value for each step, NaN where there is none."""


@dataclass(frozen=True)
class Metric:
    label: str
    measure: Measure
    takes_signed: bool


class _Registry(MutableMapping[str, Metric]):
    """Metrics by name. A study records only the name, so nothing may take a built-in one's place."""

    def __init__(self) -> None:
        self._metrics: dict[str, Metric] = {}
        self._built_in: set[str] = set()

    def seal(self) -> None:
        """Make the metrics so far the built-in ones."""
        self._built_in = {_key(text) for name, metric in self.items() for text in (name, metric.label)}

    def is_built_in(self, name: str) -> bool:
        return _key(name) in self._built_in

    def require_free(self, name: str, label: str = "") -> None:
        if not name.isidentifier() or name.casefold() in _COLUMNS:
            raise AirError(
                f"{name!r} cannot name a metric. Choose one word, other than {', '.join(_COLUMNS)}."
            )
        for text in (name, label):
            if self.is_built_in(text):
                raise AirError(f"{text!r} is a built-in metric. Give yours a name and a label of its own.")

    def __setitem__(self, name: str, metric: Metric) -> None:
        self.require_free(name)
        self._metrics[name] = metric

    def __delitem__(self, name: str) -> None:
        self.require_free(name)
        del self._metrics[name]

    def __getitem__(self, name: str) -> Metric:
        return self._metrics[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._metrics)

    def __len__(self) -> int:
        return len(self._metrics)


def _key(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


METRICS = _Registry()
_COLUMNS = (
    *("row", "source", "question", "question_id", "image_id", "step", "frame", "depth", "operation"),
    *("attribute", "category", "no_region", "performance", "correct", "prediction", "warnings"),
)
"""A metric's name becomes a column beside these."""


def register_metric(name: str, label: str, *, takes_signed: bool = True) -> Callable[[Measure], Measure]:
    """Add a metric. Registering a name of your own again replaces it, as when a notebook's cell is rerun."""
    METRICS.require_free(name, label)

    def register(measure: Measure) -> Measure:
        METRICS[name] = Metric(label, measure, takes_signed)
        return measure

    return register


def metric_names(others: Sequence[str]) -> list[str]:
    """AiR-E, then the metrics asked for."""
    return list(dict.fromkeys(["air_e", *([others] if isinstance(others, str) else others)]))


def find_metric(name: str) -> Metric:
    if name not in METRICS:
        raise AirError(f"{name!r} is not a metric. Choose from {', '.join(METRICS)}.")
    return METRICS[name]


@register_metric("air_e", "AiR-E")
def air_e(field: Field, plan: Plan) -> np.ndarray:
    """A box scores the mean of the standardised map over its pixels (Chen et al. 2020)."""
    spreads = np.repeat(field.std, plan.box_counts) * areas(plan.boxes)
    return aggregate(plan, ratio(field.deviations(plan.box_counts, plan.boxes), spreads, 0))


@register_metric("mass", "Attention mass", takes_signed=False)
def mass(field: Field, plan: Plan) -> np.ndarray:
    """The share of the map's sum that lies in the union of the step's regions."""
    per_step, pieces = disjoint(plan.regions_per_step, plan.step_boxes()[1])
    counts = reduce_rows(np.add, per_step, plan.step_counts, 0).astype(np.int64)
    above_even = ratio(field.deviations(counts, pieces), np.repeat(field.mean, counts), np.nan)
    shares = (areas(pieces) + above_even) / np.repeat(field.sizes.prod(axis=1), counts)
    return np.clip(reduce_rows(np.add, shares, per_step, np.nan), 0, 1)


@register_metric("pointing", "Pointing game")
def pointing(field: Field, plan: Plan) -> np.ndarray:
    """1 if the map's highest point lies in one of the step's regions. A flat map points at nothing."""
    boxes = plan.step_boxes()[1]
    points = np.repeat(np.where(field.std[:, None] > 0, field.peaks(), -1), plan.region_counts, axis=0)
    hits = ((boxes[:, :2] <= points) & (points < boxes[:, 2:])).all(axis=1)
    return reduce_rows(np.maximum, np.asarray(hits), plan.regions_per_step, np.nan)


@register_metric("grounding", "GQA grounding", takes_signed=False)
def grounding(field: Field, plan: Plan) -> np.ndarray:
    """GQA's grounding score (Hudson and Manning 2019) on the step's regions: overlaps count twice."""
    shares = field.cell_shares(plan.box_counts, plan.boxes)[
        plan.box_numbers(plan.regions, plan.region_counts)
    ]
    return reduce_rows(np.add, shares, plan.regions_per_step, np.nan)


METRICS.seal()
