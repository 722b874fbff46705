"""Features of photos: a ResNet's grid, or its mean over each of a detector's proposals."""

from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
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
from air_eval.runtime.devices import computing, pick_device
from air_eval.study.study import Study

_PIXELS_PER_BATCH = {"cpu": 4 * 224**2, "accelerator": 64 * 224**2}
_ADVICE = 'Give a smaller `Extractor(size=)`, or `device="cpu"`.'


@torch.inference_mode()
def extract(
    photos: Mapping[str, tuple[Path, Study | None]], extractor: Extractor, device: str, left_out: Counter[str]
) -> Iterator[ImageFeatures]:
    """Yield each photo's features. Those that cannot be read are named, and counted in `left_out`.

    A photo that comes with its study is turned as its regions there are.
    """
    target = pick_device(device)
    with computing(_ADVICE):
        trunk = load_resnet(extractor.resnet, extractor.layer).to(target)
        detector = Detector(extractor.detector, target) if extractor.proposals else None

    unturned: list[Path] = []

    def load(image_id: str) -> tuple[str, Image.Image, Tensor] | None:
        path, study = photos[image_id]
        try:
            photo = (study and study.picture(image_id)) or read_photo(path)
        except AirError as error:
            log.warning(f"Left out {error}")
            return None
        if study is None and has_turn(path):
            unturned.append(path)
        return image_id, photo, trunk.prepare(photo, extractor.size)

    ids = list(photos)
    batch_size = max(
        1, _PIXELS_PER_BATCH["cpu" if target.type == "cpu" else "accelerator"] // extractor.size**2
    )
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(ids), batch_size):
            attempts = list(pool.map(load, ids[start : start + batch_size]))
            left_out.update("unreadable photo" for attempt in attempts if not attempt)
            if not (loaded := [attempt for attempt in attempts if attempt]):
                continue
            batch = torch.stack([pixels for _, _, pixels in loaded])
            with computing(_ADVICE):
                grids = trunk(batch.to(target, memory_format=torch.channels_last)).permute(0, 2, 3, 1).cpu()
            for (image_id, photo, _), grid in zip(loaded, grids):
                if detector and extractor.proposals:
                    with computing(_ADVICE):
                        boxes = detector.propose(photo, extractor.proposals)
                    yield ImageFeatures(image_id, pool_boxes(grid, boxes).numpy(), boxes.numpy())
                else:
                    yield ImageFeatures(image_id, grid.numpy())
    if unturned:
        log.warning(
            f"{len(unturned):,} photos, such as {min(unturned).name}, were read as stored, despite their EXIF"
            " tags. That suits GQA, CLEVR and COCO. For steps of your own, give their study instead."
        )
