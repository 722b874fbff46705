"""What a user says about a lab's fixation table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from air_eval.errors import AirError
from air_eval.gaze.placement import number_or_column, parse_placement
from air_eval.gaze.responses import PERSON_COLUMNS

PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6}
FIRST_FIXATION = "first"

# Plain names, then those of EyeLink's Data Viewer, Tobii Studio and Tobii Pro Lab.
FIXATION_COLUMNS = {
    "x": ("x", "CURRENT_FIX_X", "MappedFixationPointX", "Fixation point X"),
    "y": ("y", "CURRENT_FIX_Y", "MappedFixationPointY", "Fixation point Y"),
    "start": ("start", "t_start", "CURRENT_FIX_START", "Timestamp", "Recording timestamp"),
    "end": ("end", "t_end", "CURRENT_FIX_END"),
    "duration": ("duration", "CURRENT_FIX_DURATION", "FixationDuration", "Gaze event duration"),
    "event": ("Eye movement type", "GazeEventType"),
}
TRIAL_COLUMNS = {
    **PERSON_COLUMNS,
    "trial": ("trial", "TRIAL_INDEX", "trial_id"),
    "offset": ("image_offset",),
}


@dataclass(frozen=True)
class TableLayout:
    """How to read a fixation table.

    Args:
        placement: `pixels`, `fractions`, `fit:WxH`, `center:WxH` or `box:LEFT,TOP,WIDTH,HEIGHT`.
        columns: Column names by role, where they are not the usual ones.
        time_unit: `s`, `ms` or `us`.
        duration_unit: Where it is not `time_unit`.
        onset: When the image appeared: a column, a time, or `first` for each trial's first fixation.
        trials: A table, path or DataFrame, with a row for each trial: its question, and perhaps its answer.
    """

    placement: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    time_unit: str = "ms"
    duration_unit: str | None = None
    onset: str | float | None = None
    trials: Any = None

    def __post_init__(self) -> None:
        for unit in (self.time_unit, self.duration_unit or self.time_unit):
            if unit not in PER_SECOND:
                raise AirError(f"{unit!r} is not a time unit. Give s, ms or us.")
        roles = [*FIXATION_COLUMNS, *TRIAL_COLUMNS]
        for role in self.columns:
            if role not in roles:
                raise AirError(f"{role!r} is not a column's role. The roles: {', '.join(roles)}.")

    def named(self) -> dict[str, str]:
        """Every column that the user has named, by role. Each must be found."""
        boxed = parse_placement(self.placement).columns if self.placement else []
        named = {**self.columns, **{f"box {name}": name for name in boxed}}
        if self.onset not in (None, FIRST_FIXATION) and isinstance(number_or_column(self.onset), str):
            named["onset"] = str(self.onset)
        return named

    def wanted(self, *, fixations: bool) -> dict[str, Sequence[str]]:
        """The names to look for in the table of `fixations`, or else in that of trials."""
        usual: dict[str, Sequence[str]] = {**(FIXATION_COLUMNS if fixations else {}), **TRIAL_COLUMNS}
        if self.onset is None:
            usual["onset"] = ("image_onset",)
        # A column that the user names is not overruled by one found under a usual name.
        for named, rival in (("answer", "correct"), ("duration", "end")):
            if named in self.columns:
                usual.pop(rival, None)
        for role, name in self.named().items():
            if fixations or role not in FIXATION_COLUMNS:
                # The two tables may each have their own name for what joins them.
                usual[role] = (name, *usual[role]) if role in ("subject", "trial") else (name,)
        return usual
