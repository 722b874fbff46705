"""What `tune` records beside an adapter, and which of a study's photos that was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import torch
from PIL import Image

from air_eval.errors import AirError
from air_eval.vlm.repository import Repository

TUNING_CONFIG = "tuning_config.json"
UNFINISHED = "tuning.partial"
"""The journal of a run that has yet to write its adapter."""
_SIDE = 8
_TOLERANCE = 16
"""Of 255, in any value. Scaling and JPEG moved one by up to 11, and another photo by 36 or more."""
_CLEARLY_NEARER = 0.4
"""Rendered scenes and pages lie within the tolerance of each other. So a copy's distance must also be at
most this share of the third nearest photo's. The second nearest may be another copy."""
_AT_ONCE = 128


def thumbnail(picture: Image.Image) -> bytes:
    """Stands for a photo under any name, and at any size and compression."""
    return picture.convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR).tobytes()


class TrainingPhoto(msgspec.Struct, frozen=True):
    image_id: str
    thumbnail: bytes
    supervised: bool
    """Whether the model was trained on its regions, and not only on answers."""


@dataclass(frozen=True)
class Overlap:
    """How many of so many photos a model was trained on."""

    total: int
    trained: int = 0
    supervised: int = 0

    @property
    def settings(self) -> dict[str, str]:
        return {"training photos": f"{self.trained} of {self.total}"} if self.trained else {}

    @property
    def warnings(self) -> tuple[str, ...]:
        taught = "answers and regions" if self.supervised else "answers, though not on the regions,"
        warning = (
            f"The model was tuned on the {taught} of {self.trained:,} of these {self.total:,} photos. "
            "Its scores and answers on them do not show what it does on new photos."
        )
        return (warning,) * bool(self.trained)


class Tuning(msgspec.Struct, frozen=True):
    settings: dict[str, str] = {}
    resolution: int | None = None
    instruction: str | None = None
    photos: tuple[TrainingPhoto, ...] = ()

    def overlap(self, thumbnails: Sequence[bytes]) -> Overlap:
        known = list(dict.fromkeys(photo.thumbnail for photo in self.photos))
        found = _originals(thumbnails, known) if known else []
        supervised = {photo.thumbnail for photo in self.photos if photo.supervised}
        return Overlap(len(thumbnails), len(found), sum(one in supervised for one in found))


def read_tuning(source: Repository) -> Tuning:
    try:
        tuning = msgspec.convert(source.read(TUNING_CONFIG) or {}, Tuning)
        if any(len(photo.thumbnail) != 3 * _SIDE**2 for photo in tuning.photos):
            raise ValueError("a thumbnail is cut short")
    except ValueError as error:
        raise AirError(f"{source.name}: its {TUNING_CONFIG} is damaged ({error}). Restore it.") from error
    return tuning


def _originals(thumbnails: Sequence[bytes], known: Sequence[bytes]) -> list[bytes]:
    """For each of `thumbnails` that shows a `known` photo, that one."""
    asked, trained = (
        torch.tensor(np.frombuffer(b"".join(some), np.uint8)).view(len(some), -1).float()
        for some in (thumbnails, known)
    )
    found = []
    for some in asked.split(_AT_ONCE):
        nearest = torch.cdist(some, trained).topk(min(3, len(known)), largest=False).indices
        gaps = trained[nearest] - some[:, None]
        is_copy = gaps[:, 0].abs().amax(dim=1) <= _TOLERANCE
        if len(known) >= 3:
            is_copy &= gaps[:, 0].norm(dim=1) <= _CLEARLY_NEARER * gaps[:, 2].norm(dim=1)
        found += [known[row] for row in nearest[is_copy, 0].tolist()]
    return found
