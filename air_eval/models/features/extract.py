"""Features of photos: a ResNet's grid, or its mean over each of a detector's proposals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from air_eval.errors import AirError, log
from air_eval.formats.features.store import ImageFeatures
from air_eval.formats.photos import has_turn, read_photo
from air_eval.models.features.detector import Detector, pool_boxes
from air_eval.models.features.resnet import load_resnet
from air_eval.models.features.settings import Extractor
from air_eval.ragged import slices
from air_eval.runtime.devices import computing, pick_device
from air_eval.runtime.spreading import listing, this_crew
from air_eval.study.study import Study

_PIXELS_PER_BATCH = {"cpu": 4 * 224**2, "accelerator": 64 * 224**2}
_ADVICE = 'Give a smaller `Extractor(size=)`, or `device="cpu"`.'


Sources = Mapping[str, tuple[Path, Study | None]]


@dataclass
class _Part:
    """What came of a batch of photos."""

    images: list[ImageFeatures] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Why each cannot be read."""
    unturned: list[Path] = field(default_factory=list)


def extract(
    photos: Sources, extractor: Extractor, device: str, left_out: Counter[str]
) -> Iterator[ImageFeatures]:
    """Each photo's features, in the crew's leader. Those that cannot be read are counted in `left_out`.

    A photo that comes with its study is turned as its regions there are.
    """
    target, ids, crew = pick_device(device), list(photos), this_crew()
    size = max(1, _PIXELS_PER_BATCH["cpu" if target.type == "cpu" else "accelerator"] // extractor.size**2)
    crew.agree(lambda: {"the device": target.type, "the photos": listing({i: photos[i][0] for i in ids})})
    batches = [ids[some] for some in slices(len(ids), size)]
    return _named(crew.share(batches, partial(_extracted, photos, extractor, target)), left_out)


@torch.inference_mode()
def _extracted(
    photos: Sources, extractor: Extractor, target: torch.device, batches: Sequence[list[str]]
) -> Iterator[_Part]:
    with computing(_ADVICE):
        trunk = load_resnet(extractor.resnet, extractor.layer).to(target)
        detector = Detector(extractor.detector, target) if extractor.proposals else None

    def load(part: _Part, image_id: str) -> tuple[str, Image.Image, Tensor] | None:
        path, study = photos[image_id]
        try:
            photo = (study and study.picture(image_id)) or read_photo(path)
        except AirError as error:
            part.unreadable.append(str(error))
            return None
        if study is None and has_turn(path):
            part.unturned.append(path)
        return image_id, photo, trunk.prepare(photo, extractor.size)

    @computing(_ADVICE)
    def describe(loaded: list[tuple[str, Image.Image, Tensor]]) -> list[ImageFeatures]:
        batch = torch.stack([pixels for _, _, pixels in loaded])
        grids = trunk(batch.to(target, memory_format=torch.channels_last)).permute(0, 2, 3, 1).cpu()
        images = []
        for (image_id, photo, _), grid in zip(loaded, grids):
            if detector and extractor.proposals:
                boxes = detector.propose(photo, extractor.proposals)
                images.append(ImageFeatures(image_id, pool_boxes(grid, boxes).numpy(), boxes.numpy()))
            else:
                images.append(ImageFeatures(image_id, grid.numpy()))
        return images

    with ThreadPoolExecutor() as pool:
        for ids in batches:
            if loaded := list(filter(None, pool.map(partial(load, part := _Part()), ids))):
                part.images = describe(loaded)
            yield part


def _named(parts: Iterable[_Part], left_out: Counter[str]) -> Iterator[ImageFeatures]:
    """The parts' features, with warnings that name the odd photos."""
    unturned = []
    for part in parts:
        for reason in part.unreadable:
            log.warning(f"Left out {reason}")
            left_out["unreadable photo"] += 1
        unturned += part.unturned
        yield from part.images
    if unturned:
        log.warning(
            f"{len(unturned):,} photos, such as {min(unturned).name}, were read as stored, despite their EXIF"
            " tags. That suits GQA, CLEVR and COCO. For steps of your own, give their study instead."
        )
