"""What a model's replies mention, and where their attention goes as they get on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from air_eval.analysis.results import StepIndex, group_means, spread
from air_eval.analysis.statistics import holm, mean_intervals, paired_differences
from air_eval.analysis.two_groups import mean_difference
from air_eval.attention.field import ratio

FIFTHS = ("1st fifth", "2nd fifth", "3rd fifth", "4th fifth", "5th fifth")
_EDGES = (0, 5, 10, 20, 40, 80, 160, 320)
STRETCHES = (*(f"{before + 1}–{last}" for before, last in pairwise(_EDGES)), f"{_EDGES[-1] + 1}+")
MEASURES = ("evidence", "shuffled", "above_shuffled", "on_image")


@dataclass(frozen=True)
class Findings:
    """The tables of some sources. One that no source has is empty."""

    summary: pd.DataFrame
    """marks, replies, images, cut_off, mean_words."""
    mentioned: pd.DataFrame
    """operation, n, images, share, low, high."""
    positions: pd.DataFrame
    """measure, scale, position, n, images, mean, low, high, change, change_low, change_high, change_p."""
    outcomes: pd.DataFrame
    """measure, n_right, n_wrong, images, right, wrong, difference, low, high, p, p_holm."""
    hallucination: pd.DataFrame
    """rate, n, images, share, low, high."""
    detection: pd.DataFrame
    """predictor, pairs, n_present, n_hallucinated, images, auroc, low, high."""
    left_out: pd.DataFrame
    """table, what, count."""


class WordSums:
    """Each reply's sums of each measure, by fifth and by stretch of words. The words come in parts."""

    def __init__(self, questions: np.ndarray, lengths: np.ndarray, parts: Iterable[pd.DataFrame]) -> None:
        """The replies' `questions` are in rising order."""
        shape = (len(MEASURES), len(lengths), len(FIFTHS) + len(STRETCHES))
        self._sums, self._counts = np.zeros(shape), np.zeros(shape, np.int32)
        for words in parts:
            replies, places = questions.searchsorted(words["question"]), words["word"].to_numpy(np.int64)
            fifths = (2 * places + 1) * len(FIFTHS) // (2 * lengths[replies])
            stretches = len(FIFTHS) + np.digitize(places, _EDGES[1:])
            words = words.assign(above_shuffled=words["evidence"] - words["shuffled"])
            for sums, counts, measure in zip(self._sums, self._counts, MEASURES):
                values = words[measure].to_numpy(np.float64)
                known = np.isfinite(values)
                for bins in (fifths, stretches):
                    cells = (replies * shape[2] + bins)[known]
                    np.add.at(sums.reshape(-1), cells, values[known])
                    np.add.at(counts.reshape(-1), cells, np.int32(1))

    def by_position(self, measure: str) -> list[np.ndarray]:
        """The means of (replies, fifths) and of (replies, stretches)."""
        own = MEASURES.index(measure)
        return np.split(ratio(self._sums[own], self._counts[own]), [len(FIFTHS)], axis=1)

    def counts(self, measure: str) -> np.ndarray:
        return self._counts[MEASURES.index(measure), :, : len(FIFTHS)].sum(axis=1)

    def means(self, measure: str) -> np.ndarray:
        return ratio(self._sums[MEASURES.index(measure), :, : len(FIFTHS)].sum(axis=1), self.counts(measure))


@dataclass(frozen=True)
class ReplyStatistics:
    """Of one source. A reply counts once in every mean of its words, whatever its length."""

    index: StepIndex
    replies: pd.DataFrame
    """`question`, `words` and `is_cut_off`."""
    steps: pd.DataFrame
    """For each of their steps: `row` in the index, `has_name`, `in_answer`, and the `words` mentioning it."""
    words: WordSums
    right: np.ndarray
    """For each question of the study, 1, 0 or NaN."""
    seed: int

    @cached_property
    def _questions(self) -> np.ndarray:
        return self.replies["question"].to_numpy()

    @cached_property
    def _is_mentioned(self) -> np.ndarray:
        """For each step of the study, 1, 0 or NaN."""
        named = self.steps[self.steps["has_name"]]
        return spread(named["words"] > 0, named["row"], len(self.index.question))

    def mentioned(self) -> pd.DataFrame:
        index, rows = self.index, self.steps["row"].to_numpy()
        images, operations = index.image[index.question[rows]], index.operation[rows]
        table = mean_intervals(self._is_mentioned[rows], images, operations, total=True, seed=self.seed)
        return table.rename(columns={"mean": "share"}).reset_index(names="operation")

    def positions(self) -> pd.DataFrame:
        """Fifths are of the replies that ended, so the same replies are in each. Stretches are of all."""
        lengths, images = self.replies["words"].to_numpy(), self.index.image[self._questions]
        has_fifths = ~self.replies["is_cut_off"].to_numpy() & (lengths >= len(FIFTHS))
        reached = max(np.searchsorted(_EDGES, lengths.max()), 1)
        tables = []
        for measure in MEASURES:
            fifths, stretches = self.words.by_position(measure)
            fifths[~has_fifths] = np.nan
            for scale, means, labels in (("fifth", fifths, FIFTHS), ("word", stretches, STRETCHES[:reached])):
                table = self._along(means[:, : len(labels)], images, labels)
                tables.append(table.assign(scale=scale, measure=measure))
        joined = pd.concat(tables).reset_index(names="position")
        return joined[list(dict.fromkeys(["measure", "scale", *joined]))]

    def _along(self, means: np.ndarray, images: np.ndarray, labels: tuple[str, ...]) -> pd.DataFrame:
        """Each position's mean, and its change since the first one within the same replies."""
        replies, bins = np.nonzero(np.isfinite(means))
        values, groups = means[replies, bins], pd.Categorical.from_codes(bins, labels)
        table = mean_intervals(values, images[replies], groups, seed=self.seed)
        at_first = np.where(bins > 0, means[replies, 0], np.nan)
        change = paired_differences(values, at_first, images[replies], groups, seed=self.seed)
        names = {"difference": "change", "low": "change_low", "high": "change_high", "p": "change_p"}
        return table.join(change[list(names)].rename(columns=names))

    def outcomes(self) -> pd.DataFrame:
        """Right answers against wrong ones, a point a reply. One that was cut off has no final answer.

        Plain evidence is not compared: even noise has more of it on questions with more regions.
        """
        index, right = self.index, self.right[self._questions]
        counted = np.isfinite(right) & ~self.replies["is_cut_off"].to_numpy()
        mentioned = self._is_mentioned.copy()
        mentioned[self.steps["row"][self.steps["in_answer"]]] = np.nan
        measures: Mapping[str, np.ndarray] = {
            "mentioned": group_means(mentioned, index.question, index.n_questions)[self._questions],
            **{measure: self.words.means(measure) for measure in ("above_shuffled", "on_image")},
            "words": self.replies["words"].to_numpy(),
        }
        images = index.image[self._questions[counted]]
        rows = [
            mean_difference(own[counted], right[counted], images, seed=self.seed) for own in measures.values()
        ]
        names = {"n_first": "n_right", "n_second": "n_wrong", "first": "right", "second": "wrong"}
        table = pd.DataFrame(rows, list(measures)).rename(columns=names)
        return table.assign(p_holm=holm(table["p"])).reset_index(names="measure")

    def left_out(self) -> dict[tuple[str, str], int]:
        """Counts, by the table that lacks something and what that is."""
        lengths, is_cut_off = self.replies["words"].to_numpy(), self.replies["is_cut_off"].to_numpy()
        has_region = self.index.questions_with(self.index.has_region)[self._questions]
        scored, ungraded = self.words.counts("evidence"), np.isnan(self.right[self._questions])
        counts = {
            ("all", "questions of the study with no reply"): self.index.n_questions - len(lengths),
            ("mentioned", "steps with no name that a text could mention"): (~self.steps["has_name"]).sum(),
            ("positions", "replies with no words"): (lengths == 0).sum(),
            ("positions", "replies whose question has no region"): (~has_region & (lengths > 0)).sum(),
            ("positions", "words with an all-zero map"): (lengths - scored)[has_region].sum(),
            ("positions", "words with no map from another image, so no shuffled score"): (
                scored - self.words.counts("above_shuffled")
            ).sum(),
            ("positions", "words with no share on the image"): (
                lengths - self.words.counts("on_image")
            ).sum(),
            ("positions", "replies that were cut off, so have no fifths"): is_cut_off.sum(),
            ("positions", "finished replies of one to four words, so no fifths"): (
                ~is_cut_off & (lengths > 0) & (lengths < len(FIFTHS))
            ).sum(),
            ("outcomes", "steps that the right answer itself mentions"): self.steps["in_answer"].sum(),
            ("outcomes", "replies that were cut off"): is_cut_off.sum(),
            ("outcomes", "finished replies that were not graded"): (ungraded & ~is_cut_off).sum(),
        }
        return {key: int(count) for key, count in counts.items() if count}
