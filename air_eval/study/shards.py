"""Scoring one shard of a source, on a core here or on a worker elsewhere."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import length_hint

import msgspec
import numpy as np

from air_eval.analysis.metrics import Metric
from air_eval.analysis.scoring import score_block
from air_eval.attention.maps import WHOLE, Maps
from air_eval.errors import AirError
from air_eval.formats import files
from air_eval.formats.ids import UNKNOWN, Catalog
from air_eval.formats.source import Shard
from air_eval.parallel import in_parallel
from air_eval.progress import track
from air_eval.reasoning.plan import Plan
from air_eval.study.kept_maps import KeptBlock, PackedArray


class ScoredBlock(msgspec.Struct):
    frame: int
    step: int | None
    shape: tuple[int, ...]
    """Of one map: two sides for a grid, one for weights on boxes."""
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
                _refuse_log_probabilities(maps, scores.is_signed)
            # The proposals baseline needs every question's boxes.
            is_kept = keep_maps or (maps.boxes is not None and maps.frame == WHOLE)
            blocks.append(
                ScoredBlock(
                    frame=maps.frame,
                    step=maps.step,
                    shape=maps.values.shape[1:],
                    unknown=unknown,
                    questions=PackedArray.of(questions),
                    values=PackedArray.of(scores.values),
                    is_empty=PackedArray.of(scores.is_empty),
                    is_signed=PackedArray.of(scores.is_signed),
                    kept=KeptBlock.of(maps, questions) if is_kept and len(known) else None,
                )
            )
        return msgspec.msgpack.encode(blocks)


def _refuse_log_probabilities(maps: Maps, is_signed: np.ndarray) -> None:
    """Other signed maps may be meant, as gradients are."""
    if len(is_signed) and is_signed.all() and maps.values[0].size > 1 and maps.values.max() <= 0:
        totals = np.exp(maps.values.reshape(len(is_signed), -1), dtype=float).sum(axis=1)
        if np.allclose(totals, 1, atol=0.02):
            raise AirError(
                f"the maps are logarithms of attention: exp() of that of {maps.question_ids[0]!r} sums to 1. "
                "Take exp() of each, and score those."
            )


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
