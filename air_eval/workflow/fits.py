"""`fit=`: how a photo was brought to the shape of a user's grids."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from air_eval.attention.maps import FITS, Fit, Maps
from air_eval.errors import AirError
from air_eval.sources.source import Shard, Source


def parse_fit(fit: str | None) -> Fit | None:
    if fit is not None and fit not in FITS:
        raise AirError(f"`fit=` is {fit!r}. Choose from {', '.join(FITS)}.")
    return cast(Fit | None, fit)


def fitted(maps: Maps, fit: Fit) -> Maps:
    if maps.boxes is not None and fit != "stretch":
        raise AirError("Weights on boxes lie where their boxes do. Leave out `fit=`.")
    return replace(maps, fit=fit)


def with_fit(source: Source, fit: Fit | None) -> Source:
    """The source as the user has declared it."""
    if fit is None or fit == "stretch":
        return replace(source, fit=fit or source.fit)
    if source.fit is not None:
        raise AirError(
            f"{source.origin}: where its maps lie on the photo is known already. Leave out `fit=`."
        )
    shards = (partial(_load, shard, fit) for shard in source.shards)
    return replace(source, shards=list(shards) if isinstance(source.shards, Sequence) else shards, fit=fit)


def _load(shard: Shard, fit: Fit) -> list[Maps]:
    return [fitted(maps, fit) for maps in shard()]
