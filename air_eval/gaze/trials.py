"""Which trial each row of a fixation table belongs to, and what is known of each trial."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from air_eval.errors import AirError
from air_eval.formats.cells import Columns
from air_eval.gaze.layout import FIXATION_COLUMNS
from air_eval.gaze.subjects import compare_subjects, require_one_spelling
from air_eval.steps.ids import few

NO_TRIAL = -1
TELL_APART = (
    'Name the columns that tell trials apart: `TableLayout(columns={"subject": NAME})` and '
    '`TableLayout(columns={"trial": NAME})`.'
)


@dataclass(frozen=True)
class Trials:
    of_row: np.ndarray
    """Each fixation row's trial, or `NO_TRIAL`."""
    subjects: list[str]
    tables: list[Columns]
    """Tables with a row for each trial. The first that has a column is believed."""
    numbered: bool

    def having(self, *roles: str) -> Columns | None:
        return next((table for table in self.tables if any(role in table for role in roles)), None)


def find_trials(fixations: Columns, listed: Columns | None, subject: str) -> Trials:
    """Group the rows into trials. `subject` is whose they are if no column says."""
    subjects = fixations.keys("subject") if "subject" in fixations else [subject] * len(fixations)
    require_one_spelling(subjects, fixations.origin)
    if listed is not None and "subject" in listed:
        compare_subjects(subjects, listed.keys("subject"), listed.origin)
    if listed is not None and "trial" not in fixations and "onset" in listed and "offset" in listed:
        return _by_time(fixations, listed, subjects)
    roles = [role for role in ("trial", "question") if role in fixations]
    keys = list(zip(subjects, *(fixations.keys(role, blank=True) for role in roles)))
    numbers = {key: number for number, key in enumerate(k for k in dict.fromkeys(keys) if all(k))}
    of_row = np.array([numbers.get(key, NO_TRIAL) for key in keys], np.int64)
    trials, firsts = np.unique(of_row, return_index=True)
    firsts = firsts[trials != NO_TRIAL]
    _require_constant(fixations, of_row, firsts)
    own = fixations.take(firsts.tolist())
    found = Trials(of_row, [key[0] for key in numbers], [own], "trial" in fixations)
    return found if listed is None else _joined(found, own, listed)


def _require_constant(fixations: Columns, of_row: np.ndarray, firsts: np.ndarray) -> None:
    rows = np.flatnonzero(of_row != NO_TRIAL)
    for role in fixations.columns.keys() - {*FIXATION_COLUMNS, "subject", "trial", "question"}:
        cells = np.array(fixations.keys(role, blank=True), object)
        if len(differing := rows[cells[rows] != cells[firsts[of_row[rows]]]]):
            raise AirError(
                f"{fixations.where(differing[0])}: {fixations.names[role]!r} changes within one trial.\n"
                + TELL_APART
            )


def _joined(found: Trials, own: Columns, listed: Columns) -> Trials:
    """Look each trial up in the table of trials, by subject and by trial or question."""
    shared = [role for role in ("trial", "question") if role in own and role in listed][:1]
    roles = ["subject"] * ("subject" in listed) + shared
    if not roles and "trial" not in own and len(listed) == 1:
        return replace(found, tables=[listed.take([0] * len(own)), own])
    if not roles or ("trial" in own and not shared):
        raise AirError(
            f"{listed.origin}: nothing joins it to {own.origin}. Give both a trial column, "
            "or give each trial here an image_onset and an image_offset."
        )
    rows: dict[tuple[str, ...], int] = {}
    contents = list(zip(*(listed.keys(role, blank=True) for role in listed.columns)))
    for row, key in enumerate(zip(*(listed.keys(role) for role in roles))):
        if contents[rows.setdefault(key, row)] != contents[row]:
            raise AirError(
                f"{listed.where(row)}: {' and '.join(roles)} {few(key)} is given twice with different "
                "values. Keep one, or add a subject or trial column."
            )
    keys = list(zip(*(found.subjects if role == "subject" else own.keys(role) for role in roles)))
    kept = [trial for trial, key in enumerate(keys) if key in rows]
    if keys and not kept:
        raise _unlisted(own, listed, ["/".join(key) for key in keys], ["/".join(key) for key in rows])
    # The extra place at the end is where `NO_TRIAL` points.
    renumbered = np.full(len(keys) + 1, NO_TRIAL)
    renumbered[kept] = range(len(kept))
    return Trials(
        renumbered[found.of_row],
        [found.subjects[trial] for trial in kept],
        [listed.take([rows[keys[trial]] for trial in kept]), own.take(kept)],
        found.numbered,
    )


def _by_time(fixations: Columns, listed: Columns, subjects: list[str]) -> Trials:
    """Cut continuous recordings at each listed trial's onset and offset."""
    if "start" not in fixations:
        raise AirError(
            f"{fixations.origin}: has no trial column and no start times. "
            "Name one with `TableLayout(columns=)`."
        )
    start, onset, offset = fixations.numbers("start"), listed.numbers("onset"), listed.numbers("offset")
    if len(bad := np.flatnonzero(~(onset < offset))):
        raise AirError(f"{listed.where(bad[0])}: a trial needs an onset, and an offset after it.")
    owners = np.array(listed.keys("subject"), object) if "subject" in listed else None
    people, of_row = np.array(subjects, object), np.full(len(fixations), NO_TRIAL)
    rows: list[int] = []
    trial_subjects: list[str] = []
    for subject in dict.fromkeys(subjects):
        own = np.arange(len(listed)) if owners is None else np.flatnonzero(owners == subject)
        if not len(own):
            continue
        own = own[np.argsort(onset[own])]
        for before, after in pairwise(own.tolist()):
            if onset[after] < offset[before]:
                raise AirError(
                    f"{listed.where(after)}: this trial starts before the one before it has ended."
                )
        theirs = np.flatnonzero(people == subject)
        place = np.searchsorted(onset[own], start[theirs], side="right") - 1
        inside = (place >= 0) & (start[theirs] < offset[own[place]])
        place = place[inside]
        if owners is not None:
            # The person's other trials may be in another file.
            seen, place = np.unique(place, return_inverse=True)
            own = own[seen]
        of_row[theirs[inside]] = len(rows) + place
        rows += own.tolist()
        trial_subjects += [subject] * len(own)
    if subjects and owners is not None and set(subjects).isdisjoint(owners):
        raise _unlisted(fixations, listed, subjects, owners.tolist())
    if subjects and (of_row == NO_TRIAL).all():
        raise AirError(
            f"{fixations.origin}: no fixation starts within a trial of {listed.origin}. Give the trials' "
            "onsets and offsets on the recording's clock, and in its unit."
        )
    return Trials(of_row, trial_subjects, [listed.take(rows)], numbered=True)


def _unlisted(fixations: Columns, listed: Columns, ours: Sequence[Any], theirs: Sequence[Any]) -> AirError:
    return AirError(
        f"{fixations.origin}: none of its trials is in {listed.origin}. It has "
        f"{few(list(dict.fromkeys(ours)))}; the other has {few(list(dict.fromkeys(theirs)))}."
    )
