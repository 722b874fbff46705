"""Any lab's table of fixations, such as EyeLink's and Tobii's exports."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from air_eval.errors import AirError
from air_eval.formats.cells import Columns, as_key, header_key
from air_eval.formats.files import stem
from air_eval.formats.tables import read_table
from air_eval.gaze.layout import FIRST_FIXATION, PER_SECOND, TableLayout
from air_eval.gaze.placement import FORMS, parse_placement
from air_eval.gaze.recording import Recording, check_time_unit, from_scanpaths, match_trials
from air_eval.gaze.responses import correctness
from air_eval.gaze.trials import NO_TRIAL, TELL_APART, Trials, find_trials
from air_eval.steps.ids import Catalog

LATEST_FIRST_FIXATION = 1.5
"""Seconds. If trials typically start later, their clock does not start with the image."""


def read_trial_list(layout: TableLayout) -> Columns | None:
    if layout.trials is None:
        return None
    return read_table(layout.trials, layout.wanted(fixations=False), [], "trials")


def read(source: Any, catalog: Catalog, layout: TableLayout, listed: Columns | None) -> Recording:
    table = read_table(source, layout.wanted(fixations=True), ["x", "y"], "fixations")
    if layout.placement is None:
        raise AirError(
            f"{table.origin}: does not say where the image was. Give `TableLayout(placement=)`: {FORMS}."
        )
    _require_named(layout, [table] if listed is None else [table, listed])
    trials = find_trials(table, listed, as_key(stem(source)) if isinstance(source, Path) else "1")
    asked = trials.having("question")
    if asked is None:
        raise AirError(
            f"{table.origin}: no column says which question a trial was for. Name one with "
            '`TableLayout(columns={"question": NAME})`, or give `TableLayout(trials=)`, a table with '
            "trial and question_id columns."
        )
    question_ids = asked.labels("question")
    questions = match_trials(question_ids, catalog, asked.origin)
    correct = correctness(trials.having("correct", "answer") or asked, questions, catalog)

    def per_trial(role: str) -> np.ndarray:
        return (trials.having(role) or asked).numbers(role)

    start = table.numbers("start") if "start" in table else np.full(len(table), np.nan)
    order, left_out = _fixation_rows(table, trials, start)
    trial, start = trials.of_row[order], start[order]
    boxes = parse_placement(layout.placement).boxes(catalog.sizes[questions], lambda n: per_trial(f"box {n}"))
    screen = np.column_stack([table.numbers("x"), table.numbers("y")])[order]
    positions = (screen - boxes[trial, :2]) / boxes[trial, 2:]
    onset = _onsets(trials, trial, start, layout, table.origin)
    times = np.column_stack([start, _ends(table, layout, order, start)]) - onset[trial, None]
    # Rounded, or 3.3 s less 1.3 s would fall in the bin before 2 s.
    times = (times / PER_SECOND[layout.time_unit]).round(9)
    broken = np.isnan(boxes).any(1) | np.isnan(onset)

    recording = Recording(
        question_ids,
        questions,
        trials.subjects,
        correct,
        broken,
        trial,
        positions,
        times,
        left_out,
        trials.numbered,
    )
    if trials.having("offset"):
        recording = recording.keeping(~(start >= per_trial("offset")[trial]), "fixations after the image")
    recording = recording.keeping(~broken[recording.trial], "fixations of broken trials")
    recording = recording.keeping(~_continues(recording), "rows that repeat a fixation")
    _check_times(recording, table.origin)
    return recording


def unrecorded_trials(listed: Columns, recording: Recording, catalog: Catalog) -> Recording:
    """The recorded people's listed trials that have no row of gaze. Their answers still count."""
    if "subject" in listed and "question" in listed:
        people = set(recording.subjects)
        recorded = set(zip(recording.subjects, map(as_key, recording.question_ids)))
        keys = zip(listed.keys("subject"), listed.keys("question", blank=True))
        rows = [row for row, key in enumerate(keys) if key[0] in people and key[1] and key not in recorded]
    else:
        rows = []
    lost = listed.take(rows)
    ids, subjects = (lost.labels("question"), lost.keys("subject")) if rows else ([], [])
    questions = match_trials(ids, catalog, listed.origin)
    correct, empty = correctness(lost, questions, catalog), [np.empty((0, 4))] * len(rows)
    trials = from_scanpaths(ids, questions, subjects, correct, empty, catalog.sizes[questions])
    return replace(trials, numbered_trials=recording.numbered_trials)


def _require_named(layout: TableLayout, tables: list[Columns]) -> None:
    found = {header_key(name) for table in tables for name in table.names.values()}
    for name in layout.named().values():
        if header_key(name) not in found:
            raise tables[0].lacks([name])


def _fixation_rows(table: Columns, trials: Trials, start: np.ndarray) -> tuple[np.ndarray, Counter[str]]:
    """The rows that are some trial's fixations, by trial and time; and counts of the others."""
    rows = np.lexsort((start, trials.of_row))
    if "event" in table:
        rows = rows[
            np.array([kind.lower() == "fixation" for kind in table.keys("event", blank=True)], bool)[rows]
        ]
    kept = rows[trials.of_row[rows] != NO_TRIAL]
    others = {
        "rows that are not fixations": len(table) - len(rows),
        "fixations outside every trial": len(rows) - len(kept),
    }
    return kept, Counter(others)


def _ends(table: Columns, layout: TableLayout, order: np.ndarray, start: np.ndarray) -> np.ndarray:
    if "end" in table:
        return table.numbers("end")[order]
    if "duration" not in table:
        return np.full(len(order), np.nan)
    scale = PER_SECOND[layout.time_unit] / PER_SECOND[layout.duration_unit or layout.time_unit]
    return start + table.numbers("duration")[order] * scale


def _onsets(
    trials: Trials, trial: np.ndarray, start: np.ndarray, layout: TableLayout, origin: str
) -> np.ndarray:
    """When each trial's image appeared, on the table's clock."""
    first = np.full(len(trials.subjects), np.nan)
    np.fmin.at(first, trial, start)
    if layout.onset == FIRST_FIXATION:
        return np.nan_to_num(first)
    timed = trials.having("onset")
    if not timed and layout.onset is not None:
        return np.full(len(first), float(layout.onset))
    onset = timed.numbers("onset") if timed else np.zeros(len(first))
    delays = (first - onset)[np.isfinite(first - onset)] / PER_SECOND[layout.time_unit]
    if len(delays) and (typical := np.median(delays)) > LATEST_FIRST_FIXATION:
        mend = (
            f"after {timed.names['onset']!r}. Give the onsets on the fixations' clock, and in their unit."
            if timed
            else "into it. Check `TableLayout(time_unit=)`, and say when the image appeared with "
            "`TableLayout(onset=)`: a column, a time (0 is allowed) or first."
        )
        raise AirError(f"{origin}: a trial's first fixation typically starts {typical:.4g} s {mend}")
    return onset


def _continues(recording: Recording) -> np.ndarray:
    """Rows that go on with the fixation of the row before, as where a table has a row a gaze sample."""
    start, end = recording.times.T
    same = (np.diff(recording.trial) == 0) & (np.diff(recording.positions, axis=0) == 0).all(1)
    # With no end to go by, one place twice running is one fixation.
    continues = np.zeros(len(start), bool)
    continues[1:] = same & ((start[1:] == start[:-1]) | ~(start[1:] >= end[:-1]))
    return continues


def _check_times(recording: Recording, origin: str) -> None:
    start, end = recording.times.T
    followed = np.flatnonzero(np.diff(recording.trial) == 0)
    check_time_unit(
        start[followed + 1] - start[followed], origin, "Give `TableLayout(time_unit=)`: s, ms or us."
    )
    check_time_unit(
        end - start, origin, "Give `TableLayout(time_unit=)` or `TableLayout(duration_unit=)`: s, ms or us."
    )
    overlaps = int((start[followed + 1] < (start[followed] + end[followed]) / 2).sum())
    if overlaps > len(followed) / 10:
        raise AirError(
            f"{origin}: {overlaps:,} fixations overlap the one before. Export one eye only.\n{TELL_APART}"
        )
