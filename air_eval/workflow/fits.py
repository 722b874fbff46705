"""`fit=`: how a photo was brought to the shape of a user's grids."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import cast

import numpy as np

from air_eval.analysis.fit_evidence import FitEvidence, Grouped, coarse, tells_fits_apart
from air_eval.attention.maps import DONE_TO_PHOTOS, FITS, WHOLE, Fit, Maps
from air_eval.errors import AirError
from air_eval.sources.source import Shard, Source
from air_eval.steps.ids import Catalog
from air_eval.steps.plan import Plan
from air_eval.study.kept_maps import KeptBlock

MOST_QUESTIONS, MOST_IMAGES = 512, 256
NO_FIT_FOR_BOXES = "Weights on boxes lie where their boxes do. Leave out `fit=`."
_PER_IMAGE = 3
_MOST_CELLS = 1 << 26
"""The sample is taken from no more of a source than so many values."""


def parse_fit(fit: str | None) -> Fit | None:
    if fit is not None and fit not in FITS:
        raise AirError(f"`fit=` is {fit!r}. Choose from {', '.join(FITS)}.")
    return cast(Fit | None, fit)


def fitted(maps: Maps, fit: Fit) -> Maps:
    if maps.boxes is not None and fit != "stretch":
        raise AirError(NO_FIT_FOR_BOXES)
    return replace(maps, fit=fit)


def with_fit(source: Source, fit: Fit | None) -> Source:
    """The source as the user has declared it."""
    if fit is None:
        return source
    declared = replace(source, fit=fit, fit_is_default=False)
    if fit == "stretch":
        return declared
    if source.fit is not None and not source.fit_is_default:
        raise AirError(
            f"{source.origin}: where its maps lie on the photo is known already. Leave out `fit=`."
        )
    shards = (partial(_load, shard, fit) for shard in source.shards)
    return replace(declared, shards=list(shards) if isinstance(source.shards, Sequence) else shards)


def _load(shard: Shard, fit: Fit) -> list[Maps]:
    return [fitted(maps, fit) for maps in shard()]


class FitCheck:
    """Stops a source of no declared fit that clearly is not stretched.

    It samples the first maps on their way to the study, so nothing is read twice.
    """

    def __init__(self, source: Source, plan: Plan, catalog: Catalog) -> None:
        self._origin, self._plan, self._catalog = source.origin, plan, catalog
        self.wants_maps = source.fit is None
        self._parts: defaultdict[tuple[int, ...], list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self._per_image: Counter[int] = Counter()
        self._taken = self._cells = 0

    def add(self, block: KeptBlock) -> None:
        if not self.wants_maps or block.frame != WHOLE or block.boxes:
            return
        questions, shape = block.questions.unpack(), block.values.shape[1:]
        is_telling = tells_fits_apart(self._catalog.sizes[questions], shape)
        rows = []
        for row in np.flatnonzero(is_telling & (self._plan.box_counts[questions] > 0)):
            if self._is_full:
                break
            if self._per_image[image := self._catalog.images[questions[row]]] < _PER_IMAGE:
                self._per_image[image] += 1
                self._taken += 1
                rows.append(row)
        if rows:
            self._parts[shape].append((questions[rows], coarse(block.values.unpack()[rows])))
        self._cells += prod(block.values.shape)
        if self._is_full or self._cells >= _MOST_CELLS:
            self.finish()

    @property
    def _is_full(self) -> bool:
        return self._taken >= MOST_QUESTIONS or len(self._per_image) >= MOST_IMAGES

    def finish(self) -> None:
        if not self.wants_maps:
            return
        self.wants_maps = False
        groups = [Grouped(shape, *map(np.concatenate, zip(*parts))) for shape, parts in self._parts.items()]
        evidence = FitEvidence(groups, self._plan, self._catalog)
        if (fit := evidence.favoured()) != "stretch":
            raise AirError(
                f"{self._origin}: the photos seem not to have been stretched to the grid's shape. On a "
                f"sample of {evidence.images}, the maps fit the regions best as {DONE_TO_PHOTOS[fit]}.\n"
                'Say what the model\'s preprocessing did: `fit="pad"`, `fit="crop"` or `fit="stretch"`.'
            )
