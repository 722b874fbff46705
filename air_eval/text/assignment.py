"""Giving each part its own place in a question, at the least cost."""

import heapq
from collections.abc import Callable, Sequence
from typing import NamedTuple

_PATIENCE = 10_000
"""How many choices are tried, beyond those of a search that never turns back."""


class Place(NamedTuple):
    terms: tuple[int, ...]
    """Empty for having no place."""
    cost: int


Link = Callable[[int, Place, Place], int]
"""The cost of a part's place, given that of the part that it stands beside."""
Clash = Callable[[int, int], int | None]
"""The cost of two parts' sharing a word, or None if they cannot."""


def cheapest(
    places: Sequence[Sequence[Place]], beside: Sequence[int | None], link: Link, clash: Clash
) -> tuple[list[tuple[int, ...]], bool]:
    """The cheapest assignments, as a position in `places` for each part, and whether those are all.

    Each part stands beside an earlier one at most. So the best that can follow from a choice is known exactly
    but for clashes, and a best-first search seldom strays.
    """
    regrets = _regrets(places, beside, link)
    found: list[tuple[int, ...]] = []
    least, patience = None, _PATIENCE + sum(map(len, places))
    waiting: list[tuple[int, int, tuple[int, ...]]] = [(0, 0, ())]
    while waiting and (least is None or waiting[0][0] <= least):
        if patience < 0:
            return found, False
        cost, _, chosen = heapq.heappop(waiting)
        if (part := len(chosen)) == len(places):
            found.append(chosen)
            least = cost
            continue
        patience -= len(places[part])
        held = [(term, other) for other, own in enumerate(chosen) for term in places[other][own].terms]
        parent = beside[part]
        for choice, regret in enumerate(regrets[part][0 if parent is None else chosen[parent]]):
            terms = places[part][choice].terms
            shared = [clash(other, part) for other in {other for term, other in held if term in terms}]
            if None not in shared:
                heapq.heappush(
                    waiting, (cost + regret + sum(filter(None, shared)), -part - 1, (*chosen, choice))
                )
    return found, True


def _regrets(
    places: Sequence[Sequence[Place]], beside: Sequence[int | None], link: Link
) -> list[list[list[int]]]:
    """By part, its parent's choice and its own: what that costs above its best, with all that follows."""
    totals = [[place.cost for place in own] for own in places]
    regrets: list[list[list[int]]] = [[] for _ in places]
    for part in reversed(range(len(places))):
        if (parent := beside[part]) is None:
            regrets[part].append([total - min(totals[part]) for total in totals[part]])
            continue
        for choice, other in enumerate(places[parent]):
            costs = [total + link(part, own, other) for total, own in zip(totals[part], places[part])]
            best = min(costs)
            totals[parent][choice] += best
            regrets[part].append([cost - best for cost in costs])
    return regrets
