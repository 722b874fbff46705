"""Which pairs of sources a report compares, and which differences hold once all its tests are counted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd

from air_eval.analysis.differences import MATCHED, UNMATCHED, Matched
from air_eval.analysis.families import HUMANS, Family
from air_eval.analysis.paired_tests import PairedTests
from air_eval.analysis.results import Results, StepIndex
from air_eval.analysis.selection import reference_human
from air_eval.analysis.statistics import ALL, holm

MOST_PAIRED = 4
"""Of more sources than this, each is shown against the best alone."""
LEADERS = "the groups' best models"

Kind = Literal["peers", "baseline", "human"]
Pair = tuple[Results, Results]
Compare = Callable[..., list[tuple[pd.DataFrame, Matched]]]
"""Takes pairs, and `metric=` for another than AiR-E."""


def is_matched(table: pd.DataFrame) -> bool:
    """Whether a `difference_table` has any step at one resolution."""
    return f"{MATCHED}n" in table and bool(table[f"{MATCHED}n"][ALL])


@dataclass(frozen=True)
class Contrast:
    """First minus second, on the steps that both score."""

    first: Results
    second: Results
    table: pd.DataFrame
    """As `difference_table` gives it, but with Holm's p over the whole report."""
    matched: Matched

    @property
    def is_matched(self) -> bool:
        return is_matched(self.table)

    @property
    def has_grids(self) -> bool:
        """Whether it was matched, or would have been had the study kept the maps."""
        return self.is_matched or self.matched.lacks_maps

    def overall(self, name: str) -> float:
        return self.table[name][ALL]


@dataclass(frozen=True)
class Peers:
    name: str
    sources: Sequence[Results]

    @cached_property
    def steps(self) -> np.ndarray:
        return _shared_steps(self.sources)

    @cached_property
    def leader(self) -> Results | None:
        """The one with the highest mean on the steps that all score. Other means cannot be compared."""
        if not self.steps.any():
            return None
        return max(self.sources, key=lambda source: source.scores["air_e"][self.steps].mean())

    @property
    def is_abridged(self) -> bool:
        return len(self.sources) > MOST_PAIRED and self.leader is not None

    @property
    def pairs(self) -> list[Pair]:
        if self.is_abridged and (leader := self.leader):
            return [(source, leader) for source in self.sources if source is not leader]
        return list(combinations(self.sources, 2))


@dataclass(frozen=True)
class Contest:
    """Some peers against each other, or some sources each against a reference."""

    kind: Kind
    contrasts: list[Contrast]
    peers: Peers | None = None


@dataclass(frozen=True)
class Contests:
    contests: list[Contest]
    tests: int
    """How many tests of `all` the correction is over."""
    apart: list[Pair]
    """Those that would have been compared, had they a scored step in common."""

    def of(self, kind: Kind) -> list[Contest]:
        return [contest for contest in self.contests if contest.kind == kind]


def _shared_steps(sources: Sequence[Results]) -> np.ndarray:
    return np.logical_and.reduce([np.isfinite(source.scores["air_e"]) for source in sources])


def _against(baseline: Results, sources: Sequence[Results], are_chosen: bool) -> list[Pair]:
    """One source's boxes or maps are no baseline of another, unless chosen."""
    return [
        (source, baseline)
        for source in sources
        if not source.is_baseline and (are_chosen or source.name in (baseline.made_from or [source.name]))
    ]


def hold_contests(
    index: StepIndex, families: Sequence[Family], sources: Sequence[Results], compare: Compare
) -> Contests:
    """Pairs that are not shown count in the correction too, since the best is picked after looking."""
    groups = [Peers(f.name, f.members) for f in families if f.members and not f.members[0].is_baseline]
    members = [source for group in groups for source in group.sources]
    placed = {source.name for source in members}
    on_top = [source for source in sources if not (source.is_baseline or source.name in placed)]
    models = ([source for source in group.sources if source.info.kind == "model"] for group in groups)
    leaders = [leader for own in models if own and (leader := Peers("", own).leader)]
    groups += [Peers(name, own) for name, own in ((LEADERS, leaders), (HUMANS, on_top)) if own]

    # The oracle is a ceiling, which nobody is expected to beat.
    planned: list[tuple[Kind, list[Pair], Peers | None]] = [
        ("baseline", _against(source, sources, families[0].is_chosen), None)
        for source in sources
        if source.is_baseline and source.baseline != "oracle"
    ]
    planned += [("peers", group.pairs, group) for group in groups]
    if human := reference_human(on_top):
        planned.append(("human", [(s, human) for s in members if s.info.kind == "model"], None))
    apart = [pair for _, pairs, _ in planned for pair in pairs if not _shared_steps(pair).any()]
    skipped = {(first.name, second.name) for first, second in apart}
    planned = [
        (kind, [(a, b) for a, b in pairs if (a.name, b.name) not in skipped], peers)
        for kind, pairs, peers in planned
    ]

    shown = [pair for _, pairs, _ in planned for pair in pairs]
    seen = {frozenset((first.name, second.name)) for first, second in shown}
    unseen = [
        (i, j)
        for i, j in combinations(range(len(members)), 2)
        if {members[i].name, members[j].name} not in seen
    ]
    tests = PairedTests([s.scores["air_e"] for s in members if unseen], index.image[index.question])
    compared = compare(shown)
    tables, count = _corrected([table for table, _ in compared], [tests.test(*p)[1][0] for p in unseen])
    contrasts = (Contrast(*pair, table, own[1]) for pair, table, own in zip(shown, tables, compared))
    contests = [
        Contest(kind, [next(contrasts) for _ in pairs], peers) for kind, pairs, peers in planned if pairs
    ]
    return Contests(contests, count, apart)


def _corrected(tables: Sequence[pd.DataFrame], unseen: Sequence[float]) -> tuple[list[pd.DataFrame], int]:
    """The totals are one family of tests, the operations another. A matched test takes its pair's place."""
    if not tables:
        return [], 0
    columns = {}
    for prefix in ("", MATCHED, UNMATCHED):
        p = np.array([table.get(f"{prefix}p", table["p"]) for table in tables], float)
        totals = holm([*p[:, -1], *unseen])[: len(p)]
        columns[f"{prefix}p_holm"] = np.column_stack([holm(p[:, :-1].ravel()).reshape(len(p), -1), totals])
    corrected = [
        table.assign(**{name: values[row] for name, values in columns.items() if name in table})
        for row, table in enumerate(tables)
    ]
    return corrected, int(np.isfinite([*(table["p"][ALL] for table in tables), *unseen]).sum())
