"""Scoring one shard of a source, on a thread here or on a worker elsewhere."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from air_eval.analysis.metrics import Metric
from air_eval.analysis.scoring import score_block
from air_eval.formats import files
from air_eval.formats.ids import UNKNOWN, Catalog
from air_eval.formats.source import Shard
from air_eval.reasoning.plan import Plan
from air_eval.study.kept_maps import KeptBlock, PackedArray

MOST_THREADS = 8
"""Python's lock leaves little to gain from more, and each holds a shard."""


class ScoredBlock(msgspec.Struct):
    frame: int
    step: int | None
    uses_boxes: bool
    unknown: int
    """Maps whose id is not in the study."""
    questions: PackedArray
    values: PackedArray
    is_empty: PackedArray
    is_signed: PackedArray
    kept: KeptBlock | None


@dataclass(frozen=True)
class Scorer:
    """All that scoring needs of a study."""

    plan: Plan
    catalog: Catalog
    metrics: tuple[Metric, ...]
    empty_is_flat: bool

    def __call__(self, shard: Shard, origin: str, keep_maps: bool) -> list[ScoredBlock]:
        blocks = []
        for maps in shard():
            questions = self.catalog.lookup(maps.question_ids)
            known = np.flatnonzero(questions != UNKNOWN)
            unknown = len(questions) - len(known)
            if unknown:
                maps, questions = maps.take(known), questions[known]
            with files.naming(origin):
                scores = score_block(
                    maps,
                    questions,
                    self.plan,
                    self.catalog.sizes,
                    self.metrics,
                    empty_is_flat=self.empty_is_flat,
                )
            arrays = map(PackedArray.of, (questions, scores.values, scores.is_empty, scores.is_signed))
            kept = KeptBlock.of(maps, questions) if keep_maps and len(known) else None
            blocks.append(ScoredBlock(maps.frame, maps.step, maps.boxes is not None, unknown, *arrays, kept))  # type: ignore[call-arg]
        return blocks


def score_on_threads(
    scorer: Scorer, shards: Iterable[Shard], origin: str, keeps_maps: Callable[[], bool]
) -> Iterator[list[ScoredBlock]]:
    """Results in the shards' order, with only a few shards in memory at a time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, MOST_THREADS)
    running: deque[Future[list[ScoredBlock]]] = deque()
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        for shard in shards:
            running.append(pool.submit(scorer, shard, origin, keeps_maps()))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
