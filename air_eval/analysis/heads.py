"""Which of a model's heads scores best on each operation, and how well on photos that did not pick it."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from air_eval.analysis.statistics import ALL, mean_intervals


class _HeldOut:
    """Each step's score under the head that is best on all other images, among the heads seen so far."""

    def __init__(self, steps: np.ndarray, images: np.ndarray) -> None:
        self._steps = steps
        self._image, distinct = pd.factorize(images[steps], sort=True)
        self._best = np.full(len(distinct), -np.inf)
        self._has_score = np.zeros(len(distinct), bool)
        self._values = np.full(len(steps), np.nan)

    def add(self, scores: np.ndarray) -> None:
        own = scores[self._steps]
        sums = np.bincount(self._image, np.nan_to_num(own), len(self._best))
        elsewhere = sums.sum() - sums
        self._values = np.where((elsewhere > self._best)[self._image], own, self._values)
        self._best = np.maximum(self._best, elsewhere)
        self._has_score[self._image[np.isfinite(own)]] = True

    def interval(self, seed: int) -> pd.DataFrame:
        values = self._values if self._has_score.sum() > 1 else np.full(len(self._steps), np.nan)
        means = mean_intervals(values, self._image, seed=seed)
        return means[["mean", "low", "high"]].rename(columns={"mean": "held_out"})


def rank_heads(
    layers: Iterable[np.ndarray], images: np.ndarray, operations: Any, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """From each layer's (heads, steps) scores, of which only one is in memory at a time.

    The first table has layer, head, operation, n (steps), images, air_e, low and high. The second has each
    operation's best head, and `held_out`, `low`, `high`: the score when each image gets the head that is
    best on the others.
    """
    operations = pd.Categorical(operations)
    members = {name: np.flatnonzero(operations == name) for name in operations.categories}
    members[ALL] = np.arange(len(images))
    held_out = {name: _HeldOut(steps, images) for name, steps in members.items()}
    tables = {}
    for layer, of_layer in enumerate(layers):
        for head, scores in enumerate(of_layer):
            tables[layer, head] = mean_intervals(scores, images, operations, total=True, seed=seed)
            for own in held_out.values():
                own.add(scores)
    heads = pd.concat(tables, names=["layer", "head", "operation"]).rename(columns={"mean": "air_e"})
    heads = heads[heads["n"] > 0].reset_index()
    # A head whose attention has underflowed to 0 has fewer steps, and must not win on a lucky few.
    totals = (heads["air_e"] * heads["n"]).groupby(heads["operation"], sort=False)
    best = heads.loc[totals.idxmax(), ["operation", "n", "images", "layer", "head", "air_e"]]
    fair = pd.concat([held_out[name].interval(seed) for name in best["operation"]], ignore_index=True)
    return heads, best.reset_index(drop=True).join(fair)
