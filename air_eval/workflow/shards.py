"""Scoring one shard of a source, on a core here or on a worker elsewhere."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import length_hint

import msgspec
import numpy as np

from air_eval.analysis.metrics import Metric
from air_eval.analysis.scoring import score_block
from air_eval.analysis.step_maps import score_step_maps
from air_eval.attention.maps import WHOLE, Maps
from air_eval.formats import files
from air_eval.parallel import in_parallel
from air_eval.progress import track
from air_eval.sources.source import Shard
from air_eval.steps.ids import UNKNOWN, Catalog
from air_eval.steps.plan import Plan
from air_eval.study.kept_maps import KeptBlock, PackedArray
from air_eval.workflow.head_scores import score_heads


class ScoredSteps(msgspec.Struct):
    """A block's `StepScores`, with the question and the step of each map."""

    kept: list[KeptBlock]
    questions: PackedArray
    steps: PackedArray
    crossed: PackedArray
    own: PackedArray
    is_signed: PackedArray


class ScoredBlock(msgspec.Struct):
    frame: int
    step: int | None
    shape: tuple[int, ...]
    token_grid: tuple[int, int] | None
    """Of one map: two sides for a grid, one for weights on boxes."""
    unknown: int
    """Maps whose id is not in the study."""
    questions: PackedArray
    values: PackedArray
    is_empty: PackedArray
    is_signed: PackedArray
    kept: KeptBlock | None
    of_steps: ScoredSteps | None = None
    of_heads: PackedArray | None = None
    """(steps, layers, heads) AiR-E."""
    not_finite: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scorer:
    """All that scoring needs of a study."""

    plan: Plan
    catalog: Catalog
    metrics: tuple[Metric, ...]
    empty_is_flat: bool

    def probes(self) -> list[float | None]:
        """Each metric's sum on a few fixed maps. None for one that gives other values each time."""
        questions = np.flatnonzero(self.plan.box_counts)[:8]
        values = np.arange(35.0 * len(questions)).reshape(-1, 5, 7) ** 2 % 31
        maps = Maps([self.catalog.ids[question] for question in questions.tolist()], values)
        first, second = (
            score_block(
                maps, questions, self.plan, self.catalog.sizes, self.metrics, empty_is_flat=False
            ).values
            for _ in range(2)
        )
        sums = np.where(np.isfinite(first), first, 0).sum(axis=0).tolist()
        return [
            total if np.array_equal(a, b, equal_nan=True) else None
            for total, a, b in zip(sums, first.T, second.T)
        ]

    def __call__(self, shard: Shard, origin: str, keep_maps: bool) -> bytes:
        """A shard's blocks, packed for the way back."""
        blocks = []
        for maps in shard():
            questions = self.catalog.lookup(maps.question_ids) if maps.codes is None else maps.codes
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
                of_steps = self._of_steps(maps, questions, keep_maps) if maps.of_steps else None
                of_heads = None if maps.of_heads is None else self._of_heads(maps, questions)
            # The proposals baseline needs every question's boxes.
            is_kept = keep_maps or (maps.boxes is not None and maps.frame == WHOLE)
            blocks.append(
                ScoredBlock(
                    frame=maps.frame,
                    step=maps.step,
                    shape=maps.values.shape[1:],
                    token_grid=maps.token_grid,
                    unknown=unknown,
                    questions=PackedArray.of(questions),
                    values=PackedArray.of(scores.values),
                    is_empty=PackedArray.of(scores.is_empty),
                    is_signed=PackedArray.of(scores.is_signed),
                    kept=KeptBlock.of(maps, questions) if is_kept and len(known) else None,
                    of_steps=of_steps,
                    of_heads=of_heads,
                    not_finite=maps.not_finite,
                )
            )
        return msgspec.msgpack.encode(blocks)

    def _of_heads(self, maps: Maps, questions: np.ndarray) -> PackedArray:
        parts = self.plan, self.catalog.sizes, self.metrics
        return PackedArray.of(score_heads(maps, questions, *parts, empty_is_flat=self.empty_is_flat))

    def _of_steps(self, maps: Maps, questions: np.ndarray, keep_maps: bool) -> ScoredSteps:
        scores = score_step_maps(maps, questions, self.plan, self.catalog.sizes, self.metrics)
        asked, steps, kept = questions[scores.maps.owners], scores.maps.steps, []
        if keep_maps:
            block = replace(maps, of_steps=scores.maps).step_block()
            for step in np.unique(steps).tolist():
                rows = np.flatnonzero(steps == step)
                kept.append(KeptBlock.of(replace(block.take(rows), step=step), asked[rows]))
        arrays = asked, steps, scores.crossed, scores.own, scores.is_signed
        return ScoredSteps(kept, *map(PackedArray.of, arrays))


def score_here(
    scorer: Scorer, shards: Iterable[Shard], origin: str, keeps_maps: Callable[[], bool]
) -> Iterator[ScoredBlock]:
    """Score on this machine's cores. Workers inherit a list of shards; those made on the fly are sent."""
    if isinstance(shards, Sequence):
        results = in_parallel(
            lambda task: scorer(shards[task[0]], origin, task[1]),
            ((n, keeps_maps()) for n in range(len(shards))),
        )
    else:
        results = in_parallel(lambda task: scorer(*task), ((shard, origin, keeps_maps()) for shard in shards))
    for result in track(results, "Scoring", length_hint(shards)):
        yield from unpack_blocks(result)


def unpack_blocks(result: bytes) -> list[ScoredBlock]:
    return msgspec.msgpack.decode(result, type=list[ScoredBlock])
