"""`study.json`: what a study was made from, and what has been scored in it."""

import msgspec

from air_eval.attention.maps import Fit, SourceInfo
from air_eval.grading.performance import PerformanceKind
from air_eval.steps.question import Conventions

FORMAT_VERSION = 4
"""The latest. A study is stored as the earliest that can hold it."""
MANIFEST = "study.json"


class InputFile(msgspec.Struct):
    path: str
    bytes: int


class OperationCounts(msgspec.Struct):
    steps: int = 0
    stand_in: int = 0
    """Steps whose regions include stand-ins for an absent category."""
    no_region: int = 0


class Summary(msgspec.Struct):
    """What the decomposition found."""

    questions: int = 0
    left_out: dict[str, int] = {}
    """Questions that are not in the study, by reason."""
    operations: dict[str, OperationCounts] = {}
    """In the order of the tables' columns. A plan's codes are positions here."""
    no_region: dict[str, int] = {}
    """Steps that have no region, by reason."""
    objects_left_out: dict[str, int] = {}
    """Regions, or GQA's objects, that cover no pixel and so count as absent, by reason."""


class SourceRecord(msgspec.Struct):
    """One scored source."""

    name: str
    origin: str
    info: SourceInfo
    scored: int
    """Questions with a row in `scores/NAME.parquet`."""
    left_out: dict[str, int]
    performance: PerformanceKind | None = None
    answered: int = 0
    """Scored questions that have a performance."""
    mean_performance: float | None = None
    graded: int = 0
    """Scored questions of which it is known whether the answer was right."""
    accuracy: float | None = None
    """The share of those that were right."""
    read_as: str = ""
    """How its arrays were understood, such as `7×7 grids`."""
    metrics: tuple[str, ...] = ()
    """Columns beside `air_e`."""
    frames: int = 0
    step_maps: int = 0
    """Steps that have a map of their own. With any, `metrics` ends in `own_step` and `specificity`."""
    uses_boxes: bool = False
    maps_kept: int = 0
    """Questions whose whole map is kept in the study."""
    files: tuple[str, ...] = ()
    """All that belongs to it, relative to the study."""
    probes: dict[str, float] = {}
    """For each of a user's own metrics, its value on fixed maps, which tells one definition from another."""
    stamp: str = ""
    """Tells this scoring from any other. Version 0.1.0 left it empty."""
    fit: Fit = "stretch"
    """How the photos were brought to the shape of its grids."""
    answers_given: bool | None = None
    """Whether its answers came from `answers=`. None if an earlier version scored it."""

    @property
    def made_from(self) -> str | None:
        """The source whose maps or boxes this baseline took."""
        is_ours = self.info.kind == "baseline" and "baseline" in self.info.settings
        return self.info.settings.get("source") if is_ours else None

    @property
    def all_were_right(self) -> bool | None:
        return self.info.all_were_right

    def in_group(self, group: str) -> "SourceRecord":
        return msgspec.structs.replace(self, info=msgspec.structs.replace(self.info, group=group))


class Manifest(msgspec.Struct):
    format_version: int
    made_with: str
    """The version of air-eval that made the decomposition."""
    dataset: str
    """The data set's name, or `steps` for a steps file."""
    settings: dict[str, str]
    """What the steps depend on, such as GQA's protocol."""
    conventions: Conventions
    digest: str
    """Identifies the questions, steps and regions. Every file of scores carries it."""
    inputs: dict[str, list[InputFile]]
    summary: Summary
    images: str | None = None
    """The folder of photos: absolute, or relative to the study if it lies within it."""
    sources: dict[str, SourceRecord] = {}
    published: dict[str, list[str]] = {}
    """The files made from the scores, by folder. No other file there is ever replaced or removed."""
    stamp: str = ""
    """Changes with whatever else a report shows of the decomposition, such as the questions' types."""

    @property
    def needed_version(self) -> int:
        """A reader of format 3 would erase groups, and one of 2 take padded or cropped grids as stretched."""
        if any(record.info.group for record in self.sources.values()):
            return 4
        return 2 if all(record.fit == "stretch" for record in self.sources.values()) else 3

    @property
    def files(self) -> list[str]:
        """Of the sources, and made from them."""
        lists = [*(record.files for record in self.sources.values()), *self.published.values()]
        return [name for names in lists for name in names]
