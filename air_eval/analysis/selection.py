"""Choosing the questions whose pictures a page of bounded size holds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from air_eval.analysis.results import Results, StepIndex, group_means


def reference_human(sources: Sequence[Results]) -> Results | None:
    """The human source that gaps are measured to: the one with the most questions."""
    humans = [source for source in sources if source.info.kind == "human"]
    return max(humans, key=lambda source: source.questions.sum(), default=None)


def question_means(index: StepIndex, source: Results, metric: str = "air_e") -> np.ndarray:
    return group_means(source.scores[metric], index.question, index.n_questions)


def _studied(sources: Sequence[Results]) -> Sequence[Results]:
    return [source for source in sources if not source.is_baseline] or sources


def with_attention(sources: Sequence[Results]) -> np.ndarray:
    """Per question. Baselines count only where there is nothing else."""
    return np.logical_or.reduce([source.attended for source in _studied(sources)])


def _lowest(values: np.ndarray, count: int) -> np.ndarray:
    known = np.flatnonzero(np.isfinite(values))
    if len(known) > count:
        known = known[np.argpartition(values[known], count)[:count]]
    return known[np.argsort(values[known], kind="stable")]


def select_questions(
    index: StepIndex, sources: Sequence[Results], has_photo: np.ndarray, limit: int, seed: int
) -> np.ndarray:
    """At most `limit` of the questions that have attention, in an order that may be cut anywhere.

    Those that have a photo come first. Every fourth is drawn at random. The rest come in turn from the top
    of each source's rankings: worst attention, best attention, worst among right answers, largest gap to the
    humans, and lowest and highest specificity.
    """
    attended, human = with_attention(sources), reference_human(sources)
    human_means = question_means(index, human) if human else np.nan
    keys = []
    for source in _studied(sources):
        means = question_means(index, source)
        keys += [means, -means, np.where(source.right == 1, means, np.nan)]
        if human and source is not human:
            keys.append(means - human_means)
        if "specificity" in source.scores:
            keys += [specificity := question_means(index, source, "specificity"), -specificity]
    rng = np.random.default_rng(seed)
    first = _in_turn(keys, np.flatnonzero(attended & has_photo), limit, rng)
    rest = _in_turn(keys, np.flatnonzero(attended & ~has_photo), limit - len(first), rng)
    return np.concatenate([first, rest])


def _in_turn(
    keys: list[np.ndarray], candidates: np.ndarray, limit: int, rng: np.random.Generator
) -> np.ndarray:
    rankings = [_lowest(key[candidates], limit) for key in keys]
    extremes = _merged(rankings, [1] * len(rankings))
    return candidates[_merged([extremes, rng.permutation(len(candidates))[:limit]], [1, 3])[:limit]]


def _merged(lists: list[np.ndarray], strides: list[int]) -> np.ndarray:
    """Without repeats. A list gives its next item once in every `stride` turns."""
    turns = np.concatenate([stride * np.arange(1, len(own) + 1) for own, stride in zip(lists, strides)])
    return pd.unique(np.concatenate(lists)[np.argsort(turns, kind="stable")])
