"""Which sources share a table, and on which questions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from air_eval.analysis.results import Results
from air_eval.errors import AirError

MIN_SHARED = 10
"""The fewest questions on which sources are put together without having been asked to be."""
MODELS, HUMANS, CHOSEN = "models", "humans", "the chosen sources"


@dataclass(frozen=True)
class Family:
    """The rows of one pair of tables."""

    name: str
    sources: list[Results]
    """Humans first and baselines last, unless they were chosen."""
    members: list[Results]
    """Those that it is about: not the baselines, nor the humans who stand on top of every table."""
    questions: np.ndarray
    """Per question: whether every source here has it."""
    notes: list[str]
    baseline_notes: list[str]
    is_chosen: bool = False


def _shared(sources: Sequence[Results]) -> np.ndarray:
    return np.logical_and.reduce([source.questions for source in sources])


def _by_family(sources: Sequence[Results]) -> dict[str, list[Results]]:
    groups: dict[str, list[Results]] = {}
    for source in sources:
        groups.setdefault(source.family, []).append(source)
    return groups


def names(sources: Sequence[Results]) -> str:
    return ", ".join(source.name for source in sources)


def _narrowing_notes(members: Sequence[Results]) -> list[str]:
    shared, most = _shared(members).sum(), max(source.questions.sum() for source in members)
    if not shared:
        return [f"{names(members)} share no question; the table of all sources has each on its own."]
    fewest = min(members, key=lambda source: source.questions.sum())
    note = (
        f"Its sources share {shared:,} questions of up to {most:,}; "
        f"{fewest.name} has the fewest, {fewest.questions.sum():,}."
    )
    return [note] * bool(shared < 0.9 * most)


def _family(
    name: str, members: list[Results], humans: Sequence[list[Results]], baselines: Sequence[Results]
) -> Family:
    questions, on_top, notes = _shared(members), [], _narrowing_notes(members)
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
    return Family(name, [*on_top, *members, *beneath], members, questions, notes, absent)


def _fits(source: Results, others: Sequence[Results]) -> bool:
    theirs = _shared(others)
    needed = min(MIN_SHARED, max(theirs.sum(), source.questions.sum(), 1))
    return bool((theirs & source.questions).sum() >= needed)


def _tables(studied: Sequence[Results]) -> list[tuple[str, list[Results]]]:
    """Each table's name and members, in the order in which their first members were scored."""
    groups = _by_family(studied)
    is_settled = {name: len(own) > 1 or bool(own[0].info.group) for name, own in groups.items()}
    tables = [(name, own) for name, own in groups.items() if is_settled[name]]
    rest = [own for name, own in tables if name == MODELS]
    for source in (source for source in studied if not is_settled[source.family]):
        if (home := next((own for own in rest if _fits(source, own)), None)) is None:
            rest.append(home := [])
            tables.append(("", home))
        home.append(source)
    taken = Counter(name for name, _ in tables)
    named = []
    for name, own in tables:
        if not name and len(own) > 1:
            taken[MODELS] += 1
            name = MODELS if taken[MODELS] == 1 else f"{MODELS} ({taken[MODELS]})"
        named.append((name or own[0].family, own))
    order = [source.name for source in studied]
    return sorted(named, key=lambda table: min(order.index(source.name) for source in table[1]))


def families(sources: Sequence[Results]) -> list[Family]:
    """One family for each group, for each prefix that models share, and for the other models.

    Humans and baselines without a group join every table that they fit. Humans who fit none get their own.
    """
    humans = _by_family([s for s in sources if s.info.kind == "human" and not s.info.group])
    studied = [s for s in sources if s.info.kind == "model" or (s.info.group and not s.is_baseline)]
    tables = _tables(studied)
    known = {name for name, _ in tables}
    baselines = [source for source in sources if source.is_baseline]

    def beneath(name: str) -> list[Results]:
        return [s for s in baselines if s.info.group == name or s.info.group not in known]

    found = [_family(name, members, list(humans.values()), beneath(name)) for name, members in tables]
    placed = {source.name for family in found for source in family.sources}
    for name, members in humans.items():
        if members[0].name not in placed:
            found.append(_family(HUMANS if len(humans) == 1 else name, members, [], beneath("")))
    return found or [_family("baselines", baselines, [], [])]


def chosen_family(sources: Sequence[Results]) -> Family:
    """Just these rows, in this order."""
    if not (questions := _shared(sources)).any():
        counts = ", ".join(f"{source.name} has {source.questions.sum():,}" for source in sources)
        raise AirError(f"These sources share no scored question: {counts}. Give other `sources=`.")
    members = [source for source in sources if not source.is_baseline]
    notes = _narrowing_notes(members or sources)
    if members and (lost := int((_shared(members) & ~questions).sum())):
        notes.append(f"The baselines lack {lost:,} of the others' questions, which are left out.")
    return Family(CHOSEN, list(sources), members, questions, notes, [], is_chosen=True)
