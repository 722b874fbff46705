"""Which sources share a table, and on which questions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from air_eval.analysis.results import Results

MIN_SHARED = 10
"""The fewest questions on which a family is put beside the humans."""


@dataclass(frozen=True)
class Family:
    """The rows of one pair of tables."""

    name: str
    sources: list[Results]
    """Humans first, baselines last."""
    questions: np.ndarray
    """Per question: whether every source here has it."""
    notes: list[str]
    baseline_notes: list[str]


def _shared(sources: Sequence[Results]) -> np.ndarray:
    return np.logical_and.reduce([source.questions for source in sources])


def _by_family(sources: Sequence[Results], kind: str) -> dict[str, list[Results]]:
    groups: dict[str, list[Results]] = {}
    for source in sources:
        if source.info.kind == kind:
            groups.setdefault(source.family, []).append(source)
    return groups


def names(sources: Sequence[Results]) -> str:
    return ", ".join(source.name for source in sources)


def _family(
    name: str, members: list[Results], humans: Sequence[list[Results]], baselines: Sequence[Results]
) -> Family:
    questions, on_top, notes = _shared(members), [], []
    if not questions.any():
        notes.append(f"{names(members)} share no question; the table of all sources has each on its own.")
    elif questions.sum() < 0.9 * (most := max(source.questions.sum() for source in members)):
        fewest = min(members, key=lambda source: source.questions.sum())
        notes.append(
            f"Its sources share {questions.sum():,} questions of up to {most:,}; "
            f"{fewest.name} has the fewest, {fewest.questions.sum():,}."
        )
    for group in humans if questions.any() else ():
        together = questions & _shared(group)
        if together.sum() >= MIN_SHARED:
            questions = together
            on_top += group
        else:
            notes.append(
                f"Without the humans ({names(group)}), who share {together.sum()} of these questions; "
                f"{MIN_SHARED} are needed."
            )
    # A baseline is a reference: it never takes questions away from the rows that it is there for.
    lacking = [baseline for baseline in baselines if not baseline.questions[questions].all()]
    absent = (
        [f"Baselines not shown, as they lack some of these questions: {names(lacking)}."] if lacking else []
    )
    beneath = [baseline for baseline in baselines if baseline.questions[questions].all()]
    return Family(name, [*on_top, *members, *beneath], questions, notes, absent)


def families(sources: Sequence[Results]) -> list[Family]:
    """One family for each group of models, in order; then any humans who fit beside none of them."""
    humans = _by_family(sources, "human")
    baselines = [source for source in sources if source.is_baseline]
    found = [
        _family(name, members, list(humans.values()), baselines)
        for name, members in _by_family(sources, "model").items()
    ]
    placed = {source.name for family in found for source in family.sources}
    for name, members in humans.items():
        if members[0].name not in placed:
            found.append(_family("humans" if len(humans) == 1 else name, members, [], baselines))
    return found or [_family("baselines", baselines, [], [])]
