"""What a study shows, in plain sentences. They never call two sources equal: a test cannot show that."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd

from air_eval.analysis.bootstrap import MIN_IMAGES
from air_eval.analysis.contrasts import LEADERS, Contest, Contests, Contrast, Pair
from air_eval.analysis.differences import MATCHED, UNMATCHED
from air_eval.analysis.families import CHOSEN, HUMANS, MODELS
from air_eval.analysis.paired_tests import SIGNIFICANCE
from air_eval.analysis.results import Results
from air_eval.analysis.statistics import ALL, holm
from air_eval.reporting import escape
from air_eval.reporting.notes import counted

T = TypeVar("T")

MOST_NAMED = 3
"""In one list of a sentence."""
MOST_OF_A_KIND = 4
"""Findings on baselines, and on groups."""
_HOLDS = "above", "below"
_NO_TEST = f"a test needs {MIN_IMAGES} images or more, on which the difference varies"


def _name(source: Results) -> str:
    return source.name + " [supervised]" * source.info.supervised


def _listed(items: Sequence[T], word: Callable[[T], str]) -> str:
    """
    >>> _listed("ab", str), _listed("abcde", str)
    ('a and b', 'a, b, c and 2 others')
    """
    named = len(items) if len(items) <= MOST_NAMED + 1 else MOST_NAMED
    words = [*map(word, items[:named]), *[f"{len(items) - named} others"] * (named < len(items))]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _number(value: float, sign: str = "", digits: int = 3) -> str:
    return f"{value:{sign}z.{digits}f}".replace("-", "−")


def _estimate(value: float, low: float, high: float, sign: str = "") -> str:
    """With more digits where three would make 0 of a value whose interval excludes it.

    >>> _estimate(0.00021, 0.00012, 0.0003), _estimate(0.00021, -0.002, 0.002)
    ('0.0002 [0.0001, 0.0003]', '0.000 [−0.002, 0.002]')
    """
    digits = next((n for n in range(3, 9) if round(value, n)), 3) if low * high > 0 else 3
    bounds = "" if np.isnan(low) else f" [{_number(low, '', digits)}, {_number(high, '', digits)}]"
    return _number(value, sign, digits) + bounds


def _despite(low: float, high: float, p: float) -> str:
    """An interval that excludes 0 would otherwise seem to contradict a sentence."""
    return f", corrected p = {p:.3f}" * bool(p >= SIGNIFICANCE and low * high > 0)


def _gap(contrast: Contrast, sign: float = 1, prefix: str = "") -> str:
    value, low, high = (sign * contrast.overall(prefix + name) for name in ("difference", "low", "high"))
    estimate = _estimate(value, min(low, high), max(low, high), "+")
    return estimate + _despite(low, high, contrast.overall(f"{prefix}p_holm"))


def _verdict(value: float, p: float) -> str:
    return "untested" if np.isnan(p) else "open" if p >= SIGNIFICANCE else "above" if value > 0 else "below"


def _verdict_of(contrast: Contrast, sign: float = 1, prefix: str = "") -> str:
    return _verdict(sign * contrast.overall(f"{prefix}difference"), contrast.overall(f"{prefix}p_holm"))


def _sorted_into(items: Sequence[T], verdict: Callable[[T], str]) -> dict[str, list[T]]:
    kinds: dict[str, list[T]] = {}
    for item in items:
        kinds.setdefault(verdict(item), []).append(item)
    return kinds


def _fate(contrast: Contrast) -> str:
    """What becomes of a difference at one resolution."""
    before, on_same, after = (_verdict_of(contrast, 1, prefix) for prefix in ("", UNMATCHED, MATCHED))
    held = before in _HOLDS
    if after == "untested":
        return "cannot be tested"
    if after == "open" and held and on_same != before:
        return "cannot be judged"  # It is lost with the steps that were not matched.
    if after == "open":
        return "is no longer established" if held else "is not established either"
    return "still holds" if after == before else "is reversed" if held else "is established"


def _matched_gap(contrast: Contrast, sign: float) -> str:
    gap, steps = _gap(contrast, sign, MATCHED), contrast.overall(f"{MATCHED}n")
    before, after = (contrast.overall(f"{prefix}difference") for prefix in (UNMATCHED, MATCHED))
    if steps < contrast.overall("n"):
        return f"{gap}, on {counted(int(steps), 'step')} where it is {_number(sign * before, '+')} as scored"
    if _fate(contrast) == "still holds" and (lost := 1 - after / before) >= 0.01:
        return f"{gap}, {lost:.0%} less"
    return gap


def _against(pivot: Results, contrasts: Sequence[Contrast], leads: bool = False) -> Iterator[str]:
    """How each of some sources stands to one, which is on a side of every contrast.

    If it `leads`, it is the sentences' subject, and the differences are its own minus theirs.
    """

    def sign(contrast: Contrast) -> int:
        return 1 if (contrast.first is pivot) == leads else -1

    def other(contrast: Contrast) -> str:
        return _name(contrast.second if contrast.first is pivot else contrast.first)

    def with_gap(contrast: Contrast) -> str:
        return f"{other(contrast)} ({_gap(contrast, sign(contrast))})"

    def at_one(contrast: Contrast) -> str:
        return f"{other(contrast)} ({_matched_gap(contrast, sign(contrast))})"

    name = _name(pivot)
    ranked = sorted(contrasts, key=lambda contrast: -sign(contrast) * contrast.overall("difference"))
    kinds = _sorted_into(ranked, lambda contrast: _verdict_of(contrast, sign(contrast)))
    for side in (side for side in _HOLDS if side in kinds):
        listed, verb = _listed(kinds[side], with_gap), "scores" if len(kinds[side]) == 1 else "score"
        yield f"{name} scores {side} {listed}." if leads else f"{listed} {verb} {side} {name}."
    if own := kinds.get("open"):
        listed = _listed(own, with_gap)
        yield (
            f"No lead of {name} is established over {listed}."
            if leads
            else f"No difference from {name} is established for {listed}."
        )
    if own := kinds.get("untested"):
        first, second = (name, _listed(own, with_gap))[:: 1 if leads else -1]
        yield f"{first} cannot be tested against {second}: {_NO_TEST}."
    for fate, own in _sorted_into([c for c in ranked if c.is_matched], _fate).items():
        whom = f"{'against' if leads else 'for'} {_listed(own, at_one)}"
        yield f"At matched resolution, the difference {fate} {whom}."
    if own := [contrast for contrast in ranked if contrast.has_grids and not contrast.is_matched]:
        yield f"Resolution could not be matched with {_listed(own, other)}, as some maps were not kept."


def _higher_first(contrast: Contrast) -> tuple[Results, Results, int]:
    sign = 1 if contrast.overall("difference") >= 0 else -1
    higher, lower = (contrast.first, contrast.second)[::sign]
    return higher, lower, sign


def _lead(contrast: Contrast) -> str:
    higher, lower, sign = _higher_first(contrast)
    numbers = _gap(contrast, sign)
    if contrast.is_matched:
        numbers += f"; at matched resolution it {_fate(contrast)}: {_matched_gap(contrast, sign)}"
    elif contrast.has_grids:
        numbers += "; resolution could not be matched"
    return f"{_name(higher)} over {_name(lower)} ({numbers})"


def _of_peers(contest: Contest) -> str:
    assert contest.peers is not None
    peers, contrasts = contest.peers, contest.contrasts
    if (leader := peers.leader) is None:
        return " ".join(
            text for c in contrasts[:MOST_OF_A_KIND] for text in _against(_higher_first(c)[0], [c], True)
        ) + " For more such pairs, see the table “Differences”." * (len(contrasts) > MOST_OF_A_KIND)
    own = [c for c in contrasts if c.first is leader or c.second is leader]
    sentences = list(_against(leader, own, leads=True))
    if len(contrasts) > 1 or peers.name == LEADERS:
        among = {MODELS: "the models", HUMANS: "the humans", CHOSEN: CHOSEN, LEADERS: LEADERS}.get(
            peers.name, f"the group “{peers.name}”"
        )
        # A table may be on fewer questions, and rank them otherwise.
        where = f"on the {counted(int(peers.steps.sum()), 'step')} that they all score"
        sentences.insert(0, f"Among {among}, {_name(leader)} has the highest mean AiR-E {where}.")
    others = [c for c in contrasts if c.first is not leader and c.second is not leader]
    if held := [contrast for contrast in others if _verdict_of(contrast) in _HOLDS]:
        also = "Also established" if any(_verdict_of(c) in _HOLDS for c in own) else "Established"
        sentences.append(f"{also} is the lead of {_listed(held, _lead)}.")
    return " ".join(sentences)


def _not_compared(pairs: Sequence[Pair]) -> list[str]:
    if not pairs:
        return []
    listed = _listed(pairs, lambda pair: " with ".join(map(_name, pair)))
    return [f"Sources that share no scored step cannot be compared: {listed}."]


def _bounded(findings: Sequence[str], noun: str, where: str) -> list[str]:
    if len(findings) <= MOST_OF_A_KIND + 1:
        return list(findings)
    return [*findings[:MOST_OF_A_KIND], f"For {len(findings) - MOST_OF_A_KIND} more {noun}, see {where}."]


def difference_findings(held: Contests) -> list[str]:
    baselines, humans = (
        [" ".join(_against(own.contrasts[0].second, own.contrasts)) for own in held.of(kind)]
        for kind in ("baseline", "human")
    )
    peers = sorted(held.of("peers"), key=lambda own: not (own.peers and own.peers.name == LEADERS))
    method = (
        "These numbers are paired differences in mean AiR-E over all steps that both sides score, with "
        f"95% intervals. One is established where p < {SIGNIFICANCE}, clustered by image and after Holm's "
        f"correction over {counted(held.tests, 'comparison')}. One that is not may still be real."
    )
    return [
        *_bounded(baselines, "baselines", "the table “Against baselines”"),
        *["No source was compared with a baseline, and an AiR-E of 0 is not chance."] * (not baselines),
        *_bounded(list(map(_of_peers, peers)), "groups", "the table “Differences”"),
        *humans,
        *_not_compared(held.apart),
        *[method] * bool(held.tests),
    ]


def correlation_findings(
    sources: Sequence[Results], plain: Mapping[str, pd.DataFrame], adjusted: Mapping[str, pd.DataFrame]
) -> list[str]:
    """`plain` and `adjusted` have each source's correlations, by its name."""
    if not sources:
        return []

    def corrected(tables: Mapping[str, pd.DataFrame]) -> dict[str, float]:
        return dict(zip((s.name for s in sources), holm([tables[s.name]["p"][ALL] for s in sources])))

    adjusted_p = corrected(adjusted)
    before, after = (
        {name: _verdict(tables[name]["r"][ALL], p) for name, p in own.items()}
        for tables, own in ((plain, corrected(plain)), (adjusted, adjusted_p))
    )

    def kind(source: Results) -> str:
        is_lost = after[source.name] == "open" and before[source.name] in _HOLDS
        return "lost" if is_lost else after[source.name]

    def with_r(source: Results) -> str:
        r, row = plain[source.name]["r"][ALL], adjusted[source.name].to_dict("index")[ALL]
        numbers = [f"r = {_number(r)}"] * bool(np.isfinite(r))
        if np.isfinite(row["r"]):
            why = _despite(row["low"], row["high"], adjusted_p[source.name])
            numbers.append(f"adjusted {_estimate(row['r'], row['low'], row['high'])}{why}")
        return _name(source) + f" ({', '.join(numbers)})" * bool(numbers)

    wordings = {
        "above": "Once adjusted, better attention goes with better answers for {}.",
        "below": "Once adjusted, better attention goes with worse answers for {}.",
        "lost": "Attention correlates with the answers for {}, but once adjusted that is not established.",
        "open": "No link between attention and the answers is established for {}; there may still be one.",
        "untested": "There are too few images or too little variance to test an adjusted correlation for {}.",
    }
    kinds = _sorted_into(sources, kind)
    sentences = [
        text.format(_listed(kinds[name], with_r)) for name, text in wordings.items() if name in kinds
    ]
    if set(kinds) != {"untested"}:
        sentences.append(
            "Each r is on all of a source's own questions. "
            "The adjusted r holds fixed the regions' size, the center score and the question's type"
            + ", and its p is corrected over these sources" * (len(sources) > 1)
            + ". A correlation does not show a cause."
        )
    return [" ".join(sentences)]


def findings_markdown(findings: Sequence[str], signature: str) -> str:
    lines = [f"- {escape.markdown(finding)}" for finding in findings]
    return "\n".join(["# Findings", "", *lines, "", f"Signature: {escape.markdown(signature)}", ""])
