"""Choosing the questions that a page of bounded size shows."""

from collections.abc import Sequence

import numpy as np

from air_eval.analysis.results import Results, StepIndex, group_means


def reference_human(sources: Sequence[Results]) -> Results | None:
    """The human source that gaps are measured to: the one with the most questions."""
    humans = [source for source in sources if source.info.kind == "human"]
    return max(humans, key=lambda source: source.questions.sum(), default=None)


def question_means(index: StepIndex, source: Results, metric: str = "air_e") -> np.ndarray:
    return group_means(source.scores[metric], index.question, index.n_questions)


def _lowest(values: np.ndarray, count: int) -> np.ndarray:
    known = np.flatnonzero(np.isfinite(values))
    if len(known) > count:
        known = known[np.argpartition(values[known], count)[:count]]
    return known[np.argsort(values[known], kind="stable")]


def select_questions(
    index: StepIndex, sources: Sequence[Results], limit: int, seed: int
) -> tuple[np.ndarray, int]:
    """At most `limit` of the questions that have attention, and how many of those there are.

    A quarter are drawn at random. The rest come in turn from the top of each source's rankings: worst
    attention, best attention, worst among right answers, largest gap to the humans, and lowest and highest
    specificity.
    """
    studied = [source for source in sources if not source.is_baseline] or sources
    candidates = np.flatnonzero(np.logical_or.reduce([source.attended for source in studied]))
    if len(candidates) <= limit:
        return candidates, len(candidates)
    human = reference_human(sources)
    human_means = question_means(index, human) if human else np.nan
    rankings = []
    for source in studied:
        means = question_means(index, source)
        keys = [means, -means, np.where(source.right == 1, means, np.nan)]
        if source is not human:
            keys.append(means - human_means)
        if "specificity" in source.scores:
            keys += [specificity := question_means(index, source, "specificity"), -specificity]
        rankings += [_lowest(key, limit) for key in keys]
    places = np.concatenate([np.arange(len(ranking)) for ranking in rankings])
    extremes = list(dict.fromkeys(np.concatenate(rankings)[np.argsort(places, kind="stable")].tolist()))
    chosen = np.array(extremes[: limit - limit // 4], int)
    others = np.setdiff1d(candidates, chosen)
    sample = np.random.default_rng(seed).choice(others, limit - len(chosen), replace=False)
    return np.sort(np.concatenate([chosen, sample])), len(candidates)
