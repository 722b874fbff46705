"""What every reader of gaze returns, and the checks that they all share."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from air_eval.errors import AirError, doubt
from air_eval.sources.source import list_reasons
from air_eval.steps.ids import UNKNOWN, Catalog

PLAUSIBLE_SECONDS = (0.02, 5.0)
"""A typical fixation outside this range means that the times are in another unit."""
ENOUGH_OFF_THE_IMAGE = 10
"""Fewer than this may be one glance away."""


@dataclass(frozen=True)
class Recording:
    """Trials, each one person's viewing for one question, and their fixations."""

    question_ids: list[Any]
    questions: np.ndarray
    """Each trial's code in the catalog, or `UNKNOWN`."""
    subjects: list[str]
    correct: np.ndarray
    """1 or 0 for each trial, NaN where the answer is not known."""
    broken: np.ndarray
    """Whether a trial's gaze could not be read."""
    trial: np.ndarray
    """Each fixation's trial, in rising order."""
    positions: np.ndarray
    """(fixations, 2) x and y as fractions of the image, from its top left corner."""
    times: np.ndarray
    """(fixations, 2) start and end in seconds from the image's onset; NaN where not recorded."""
    left_out: Counter[str] = field(default_factory=Counter)
    numbered_trials: bool = False
    """Whether the file tells one person's two viewings for a question apart."""

    def keeping(self, kept: np.ndarray, reason: str) -> "Recording":
        """The same trials with only some fixations; the others are counted under `reason`."""
        left_out = self.left_out + Counter({reason: int((~kept).sum())})
        return replace(
            self,
            trial=self.trial[kept],
            positions=self.positions[kept],
            times=self.times[kept],
            left_out=left_out,
        )


def match_trials(question_ids: Sequence[Any], catalog: Catalog, origin: object) -> np.ndarray:
    """The codes of ids that come once for each person."""
    distinct = list(dict.fromkeys(question_ids))
    codes = dict(zip(distinct, catalog.match(distinct, origin).tolist()))
    return np.array([codes[question_id] for question_id in question_ids], np.int64)


def from_scanpaths(
    question_ids: list[Any],
    questions: np.ndarray,
    subjects: list[str],
    correct: np.ndarray,
    scanpaths: Sequence[np.ndarray | None],
    sizes: np.ndarray,
) -> Recording:
    """Join each trial's rows of x, y in pixels of its size and start, end in ms. None is a broken trial."""
    trial = np.repeat(np.arange(len(scanpaths)), [0 if rows is None else len(rows) for rows in scanpaths])
    joined = np.concatenate([np.empty((0, 4)), *(rows for rows in scanpaths if rows is not None)])
    broken = np.array([rows is None for rows in scanpaths], bool)
    positions, times = joined[:, :2] / sizes[trial], joined[:, 2:] / 1000
    return Recording(question_ids, questions, subjects, correct, broken, trial, positions, times)


def concatenate(parts: Sequence[Recording]) -> Recording:
    firsts = np.cumsum([0, *(len(part.subjects) for part in parts)])
    return Recording(
        [question_id for part in parts for question_id in part.question_ids],
        np.concatenate([part.questions for part in parts]),
        [subject for part in parts for subject in part.subjects],
        np.concatenate([part.correct for part in parts]),
        np.concatenate([part.broken for part in parts]),
        np.concatenate([part.trial + first for part, first in zip(parts, firsts)]),
        np.concatenate([part.positions for part in parts]),
        np.concatenate([part.times for part in parts]),
        sum((part.left_out for part in parts), Counter()),
        all(part.numbered_trials for part in parts),
    )


def tidy(recording: Recording, catalog: Catalog, origin: str, until: float | None = None) -> Recording:
    """Leave out, and count, what cannot enter a map. A trial left out whole gets the question `UNKNOWN`."""
    catalog.require_overlap(list(dict.fromkeys(recording.question_ids)), recording.questions, origin)
    known = recording.questions != UNKNOWN
    used = known & ~_repeated_trials(recording, origin)
    empty = np.bincount(recording.trial, minlength=len(used)) == 0
    trials = {
        "trials of unknown questions": ~known,
        "repeated trials": known & ~used,
        "broken trials": used & recording.broken,
        "empty trials": used & empty & ~recording.broken,
    }
    recording = replace(
        recording.keeping(used[recording.trial], ""),
        questions=np.where(used, recording.questions, UNKNOWN),
        left_out=recording.left_out + Counter({reason: int(mask.sum()) for reason, mask in trials.items()}),
    )
    recording = recording.keeping(np.isfinite(recording.positions.sum(1)), "fixations with no position")
    recording = _in_time(recording, origin, until)
    recording = _on_image(recording, catalog, origin)
    if not len(recording.trial):
        counts = list_reasons(recording.left_out)
        raise AirError(f"{origin}: no fixation is left to make a map of ({counts}).")
    return recording


def _repeated_trials(recording: Recording, origin: str) -> np.ndarray:
    """Which trials are copies of earlier ones. Two that differ must be told apart by the file."""
    offsets = np.searchsorted(recording.trial, np.arange(len(recording.subjects) + 1))

    def content(trial: int) -> bytes:
        rows = slice(offsets[trial], offsets[trial + 1])
        return b"".join(
            a.tobytes() for a in (recording.positions[rows], recording.times[rows], recording.correct[trial])
        )

    repeated = np.zeros(len(recording.subjects), bool)
    seen: dict[tuple[int, str], list[int]] = {}
    for trial, key in enumerate(zip(recording.questions.tolist(), recording.subjects)):
        earlier = seen.setdefault(key, [])
        if key[0] == UNKNOWN:
            continue
        repeated[trial] = any(content(trial) == content(other) for other in earlier)
        if earlier and not repeated[trial] and not recording.numbered_trials:
            raise AirError(
                f"{origin}: subject {key[1]!r} is given twice for {recording.question_ids[trial]!r}, "
                "with different values. Keep one."
            )
        earlier.append(trial)
    return repeated


def _in_time(recording: Recording, origin: str, until: float | None) -> Recording:
    start, end = recording.times.T
    if np.isnan(start).all():
        if until is not None:
            raise AirError(f"{origin}: has no start times, so `until=` cannot apply.")
        return recording
    recording = recording.keeping(np.isfinite(start) & ~(end < start), "fixations with broken times")
    check_time_unit(recording.times[:, 1] - recording.times[:, 0], origin, "Times must be in milliseconds.")
    recording = recording.keeping(recording.times[:, 0] >= 0, "fixations that start before the image")
    if until is not None:
        recording = recording.keeping(recording.times[:, 0] < until, f"fixations after {until:g} s")
    return recording


def check_time_unit(seconds: np.ndarray, origin: str, mend: str) -> None:
    """Refuse fixations whose lengths no eye has."""
    lengths = seconds[seconds > 0]
    if len(lengths) and not PLAUSIBLE_SECONDS[0] <= (typical := np.median(lengths)) <= PLAUSIBLE_SECONDS[1]:
        raise AirError(f"{origin}: a typical fixation would last {typical:.3g} s. {mend}")


def _on_image(recording: Recording, catalog: Catalog, origin: str) -> Recording:
    x, y = recording.positions.T
    inside = (x >= 0) & (x <= 1) & (y >= 0) & (y <= 1)
    pixels = recording.positions * catalog.sizes[recording.questions[recording.trial]]
    if inside.any() and (pixels[inside] <= 2).all():
        raise AirError(
            f"{origin}: every fixation on the image is in its top left corner. Are x and y in 0–1? "
            'For a table give `TableLayout(placement="fractions")`; in JSON, a width and height of 1.'
        )
    outside = int((~inside).sum())
    sign = f"{outside:,} of {len(inside):,} fixations are off the image"
    if outside >= ENOUGH_OFF_THE_IMAGE and outside > len(inside) / 2:
        raise AirError(
            f"{origin}: {sign}. Check `TableLayout(placement=)`, or the width and height in JSON.\n"
            "If people really looked elsewhere, such as at the question, remove those fixations first."
        )
    if inside.any() and outside > len(inside) / 5:
        doubt(origin, f"{sign}, so the scale of x and y, or the image's place on the screen, may be wrong.")
    return recording.keeping(inside, "fixations off the image")
