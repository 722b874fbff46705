"""Keeping the work of a frozen vision tower from one epoch to the next."""

from dataclasses import replace
from typing import Any

from air_eval.errors import AirError
from air_eval.vlm.adapter import Adapter, Encoded
from air_eval.vlm.photos import Photo

CACHE_MB = 2048


def checked_megabytes(cache: float) -> float:
    if not cache >= 0:
        raise AirError(f"`cache=` is a number of megabytes, 0 or more, not {cache!r}.")
    return cache


class FeatureCache:
    """In main memory. A full one keeps what it has: in shuffled epochs, no other choice is met more often."""

    def __init__(self, adapter: Adapter, megabytes: float) -> None:
        self._adapter, self._most = adapter, checked_megabytes(megabytes) * 2**20
        self._kept: dict[str, Encoded[Any]] = {}
        self._bytes = 0

    def features(self, photo: Photo) -> Encoded[Any]:
        from accelerate.utils import recursively_apply, send_to_device

        if not (is_frozen := self._is_frozen()):
            self._kept, self._bytes = {}, 0
        if kept := self._kept.get(photo.image_id):
            return replace(kept, seen=send_to_device(kept.seen, self._adapter.device))
        features, sizes = self._adapter.features(photo.picture()), list[int]()
        recursively_apply(lambda tensor: sizes.append(tensor.nbytes) or tensor, features.seen)  # type: ignore[func-returns-value]
        if is_frozen and self._bytes + sum(sizes) <= self._most:
            # A copy, as a slice would keep all that it was cut from.
            seen = recursively_apply(lambda tensor: tensor.detach().to("cpu", copy=True), features.seen)
            self._kept[photo.image_id], self._bytes = replace(features, seen=seen), self._bytes + sum(sizes)
        return features

    def _is_frozen(self) -> bool:
        trained = {weight for weight in self._adapter.model.parameters() if weight.requires_grad}
        return not trained.difference(*(part.parameters() for part in self._adapter.language_parts))
