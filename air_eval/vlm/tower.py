"""Families that encode photos in three stages: on the CPU, in the vision tower, and in the language model.

The first can then run ahead in a thread, the second be kept on disk, and the last two take several photos.
"""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch
from PIL.Image import Image
from torch import Tensor

from air_eval.vlm.adapter import SMALLER_PHOTOS, Adapter, Asked, Encoded, Features, Keeper, Seen
from air_eval.vlm.geometry import Layout
from air_eval.vlm.packing import packed, when_padded
from air_eval.vlm.recorder import Extra, Parts, Recorder

PIXELS_AT_ONCE = 2**23
"""Of the tower's input on a GPU. On a CPU, one photo's patches are rows enough, and more only take memory."""
BYTES_A_QUESTION = 2**27
"""The photos of one pass may hold so much for each question that a batch may have."""


@dataclass(frozen=True)
class Staged:
    """A photo on its way into the model."""

    layout: Layout
    of_tower: Features
    """The tower's inputs, and later its outputs."""
    prompt: Any = None
    """What else the family needs."""


class TowerAdapter(Adapter[Seen, Asked]):
    tower_takes_several: ClassVar[bool] = True

    def encode_all(
        self,
        prepared: Iterable[Staged],
        batch_size: int = 1,
        extras: Collection[Extra] = (),
        keeper: Keeper | None = None,
    ) -> Iterator[list[Encoded[Seen]]]:
        pixels = PIXELS_AT_ONCE if self.tower_takes_several and self._tower_gains() else 0
        groups = packed(prepared, _pixels, pixels, lambda one: self._tower_kind(one.of_tower))
        features = (one for group in groups for one in self._through_tower(group, keeper))
        most = BYTES_A_QUESTION * batch_size if self._joins_photos(extras) else 0
        return map(self._see_all, packed(features, self._bytes_held, most, total=when_padded))

    def run_tower(self, inputs: Features) -> Features:
        with self._computing(SMALLER_PHOTOS), self._vision_precision():
            return self._tower(self._on_device(inputs))

    def _encode(self, photo: Image) -> Encoded[Seen]:
        return next(self.encode_all([self.prepare(photo)]))[0]

    def _ask(
        self, seen: Seen, questions: Sequence[str], extras: Collection[Extra], parts: Sequence[Parts]
    ) -> tuple[Asked, Recorder, Tensor]:
        return self._ask_together([seen], [0] * len(questions), questions, extras, parts)

    def _through_tower(self, photos: list[Staged], keeper: Keeper | None) -> list[Staged]:
        inputs = joined([one.of_tower for one in photos])
        outputs = keeper(inputs, partial(self.run_tower, inputs)) if keeper else self.run_tower(inputs)
        return [replace(one, of_tower=_share(outputs, n, len(photos))) for n, one in enumerate(photos)]

    def _see_all(self, photos: list[Staged]) -> list[Encoded[Seen]]:
        with self._computing(
            SMALLER_PHOTOS if len(photos) == 1 else f"a lower `batch_size=`, {SMALLER_PHOTOS}"
        ):
            return [Encoded(one.layout, seen) for one, seen in zip(photos, self._see(photos), strict=True)]

    def _on_device(self, inputs: Features) -> Features:
        return {
            name: one.to(self.device, self.model.dtype if one.is_floating_point() else one.dtype)
            for name, one in inputs.items()
        }

    def _tower_gains(self) -> bool:
        return self.device.type != "cpu"

    def _tower_kind(self, inputs: Features) -> object:
        """Photos of one kind go through the tower together, and each gets an equal part of every output."""
        return [one.shape for one in inputs.values()]

    def _joins_photos(self, extras: Collection[Extra]) -> bool:
        """Whether `_ask_together` takes several images."""
        return True

    @abstractmethod
    def _tower(self, inputs: Features) -> Features: ...

    @abstractmethod
    def _see(self, photos: list[Staged]) -> Sequence[Seen]:
        """From the tower's outputs, for one pass."""

    @abstractmethod
    def _bytes_held(self, photo: Staged) -> int:
        """What its `Seen` will take."""


def joined(parts: Sequence[Any]) -> Any:
    """Several photos' `Features` as those of one batch."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Tensor):
        return torch.cat(list(parts))
    if isinstance(parts[0], dict):
        return {name: joined([one[name] for one in parts]) for name in parts[0]}
    if _is_nested(parts[0]):
        return list(map(joined, zip(*parts)))
    return [image for one in parts for image in one]


def _share(batch: Any, number: int, count: int) -> Any:
    """One of the `count` parts that were `joined`."""
    if isinstance(batch, dict):
        return {name: _share(one, number, count) for name, one in batch.items()}
    if _is_nested(batch):
        return [_share(one, number, count) for one in batch]
    return batch[number * len(batch) // count : (number + 1) * len(batch) // count]


def _is_nested(part: Any) -> bool:
    return not isinstance(part, Tensor) and not all(isinstance(one, Tensor) for one in part)


def _pixels(photo: Staged) -> int:
    return max(one.numel() for one in photo.of_tower.values())
