"""Which pairs of sources a report compares, and which differences hold once all its tests are counted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
LEADERS = "the best of each group"

Kind = Literal["peers", "baseline", "human"]
Pair = tuple[Results, Results]
Compare = Callable[..., list[tuple[pd.DataFrame, Matched]]]
"""Takes pairs, and `metric=` for another than AiR-E."""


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
        return self.matched.scores is not None

    @property
    def has_grids(self) -> bool:
        """Whether it was matched, or would have been had the study kept the maps."""
        return self.is_matched or self.matched.lacks_maps

    def overall(self, name: str) -> float:
        return self.table[name][ALL]


@dataclass(frozen=True)
class Contest:
    """Some sources against each other, or each against a reference."""

    kind: Kind
    name: str
    contrasts: list[Contrast]
    leader: Results | None = None
    """The peer with the highest mean."""

    @property
    def is_abridged(self) -> bool:
        """Some pairs of peers are not shown."""
        return (
            self.kind == "peers" and len({contrast.first.name for contrast in self.contrasts}) >= MOST_PAIRED
        )


@dataclass(frozen=True)
class Contests:
    contests: list[Contest]
    tests: int
    """How many tests of `all` the correction is over."""

    def of(self, kind: Kind) -> list[Contest]:
        return [contest for contest in self.contests if contest.kind == kind]


def _against_baselines(sources: Sequence[Results], are_chosen: bool) -> dict[str, list[Pair]]:
    """The oracle is a ceiling. One source's boxes or maps are no baseline of another, unless chosen."""
    return {
        baseline.name: [
            (source, baseline)
            for source in sources
            if not source.is_baseline and (are_chosen or source.name in (baseline.made_from or [source.name]))
        ]
        for baseline in sources
        if baseline.is_baseline and baseline.baseline != "oracle"
    }


def _among(peers: Sequence[Results], leader: Results) -> list[Pair]:
    if len(peers) <= MOST_PAIRED:
        return list(combinations(peers, 2))
    return [(peer, leader) for peer in peers if peer is not leader]


def hold_contests(
    index: StepIndex, families: Sequence[Family], sources: Sequence[Results], compare: Compare
) -> Contests:
    """Pairs that are not shown count in the correction too, since the best is picked after looking."""

    def best(peers: Sequence[Results]) -> Results:
        """On the steps that all of them score, or else on each one's own."""
        shared = np.logical_and.reduce([np.isfinite(peer.scores["air_e"]) for peer in peers])
        scores = [
            p.scores["air_e"][shared if shared.any() else np.isfinite(p.scores["air_e"])] for p in peers
        ]
        return peers[int(np.argmax([own.mean() if len(own) else -np.inf for own in scores]))]

    groups = [(family.name, family.members, best(family.members)) for family in families if family.members]
    members = [source for _, peers, _ in groups for source in peers if not source.is_baseline]
    placed = {source.name for source in members}
    on_top = [source for source in sources if not (source.is_baseline or source.name in placed)]
    leaders = [leader for _, _, leader in groups if leader.info.kind == "model"]
    for name, peers in ((LEADERS, leaders), (HUMANS, on_top)):
        groups += [(name, peers, best(peers))] if len(peers) > 1 else []

    planned: list[tuple[Kind, str, list[Pair], Results | None]] = [
        ("baseline", name, pairs, None)
        for name, pairs in _against_baselines(sources, families[0].is_chosen).items()
    ]
    planned += [
        ("peers", name, _among(peers, top), top) for name, peers, top in groups if not top.is_baseline
    ]
    if human := reference_human(on_top):
        planned.append(("human", human.name, [(s, human) for s in members if s.info.kind == "model"], None))
    planned = [
        (kind, name, [(a, b) for a, b in pairs if (a.questions & b.questions).any()], leader)
        for kind, name, pairs, leader in planned
    ]

    shown = [pair for _, _, pairs, _ in planned for pair in pairs]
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
        Contest(kind, name, [next(contrasts) for _ in pairs], leader)
        for kind, name, pairs, leader in planned
        if pairs
    ]
    return Contests(contests, count)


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
