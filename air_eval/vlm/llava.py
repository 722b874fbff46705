"""LLaVA, which crops the photo or pads it to a square, and LLaVA-NeXT and -OneVision, which add tiles."""

import math
from typing import Any

import numpy as np
from PIL.Image import Image

from air_eval.errors import AirError
from air_eval.vlm.decoder import Decoder
from air_eval.vlm.geometry import (
    WHOLE_PHOTO,
    Box,
    Layout,
    View,
    centred,
    padded,
    token_grid,
    within,
)


class Llava(Decoder):
    processor_class = "LlavaProcessor"

    def __init__(self, model: Any, processor: Any, **options: Any) -> None:
        _check_tower(model.config)
        super().__init__(model, processor, **options)

    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        vision = self.model.config.vision_config
        height, width = inputs["pixel_values"].shape[-2:]
        rows, columns = height // vision.patch_size, width // vision.patch_size
        # A side that is no multiple of the patch size loses its last pixels.
        patched = (0, 0, columns * vision.patch_size / width, rows * vision.patch_size / height)
        keeps_class = self.model.config.vision_feature_select_strategy == "full"
        first = int(keeps_class and vision.model_type == "clip_vision_model")
        view = View(token_grid(rows, columns, first), within(patched, self._shown(size, (width, height))))
        return Layout((view,), first + rows * columns)

    def _shown(self, size: tuple[int, int], crop: tuple[int, int]) -> Box:
        images = self.processor.image_processor
        box = WHOLE_PHOTO
        if images.do_pad and hasattr(images, "pad_to_square"):
            square = (max(size), max(size))
            box, size = padded(size, square), square
        if not images.do_center_crop:
            return box
        blank = np.zeros((3, size[1], size[0]), np.uint8)
        height, width = (images.resize(blank, images.size) if images.do_resize else blank).shape[1:]
        return within(centred(crop, (width, height)), box)


class LlavaNext(Decoder):
    processor_class = "LlavaNextProcessor"

    def __init__(self, model: Any, processor: Any, **options: Any) -> None:
        _check_tower(model.config)
        super().__init__(model, processor, **options)
        if not np.array_equal(
            model.config.image_grid_pinpoints, processor.image_processor.image_grid_pinpoints
        ):
            raise AirError(
                "The model and its processor have different image_grid_pinpoints, so they would not agree on "
                "where a tile lies. Give both the same."
            )

    def _resolution_options(self, resolution: int) -> dict[str, Any]:
        return {}

    def _processed(self, photo: Image, question: str) -> Any:
        # The model chooses its tiles by the photo's size, and takes no limit on them.
        if self.resolution:
            photo = photo.copy()
            photo.thumbnail((self.resolution, self.resolution), reducing_gap=None)
        return super()._processed(photo, question)

    def _layout(self, size: tuple[int, int], inputs: Any) -> Layout:
        from transformers.image_processing_utils import get_patch_output_size, select_best_resolution
        from transformers.image_utils import ChannelDimension
        from transformers.models.llava_next.modeling_llava_next import unpad_image

        config, shape = self.model.config, tuple(inputs["image_sizes"][0].tolist())
        tile = config.vision_config.image_size
        side, lost = divmod(tile, config.vision_config.patch_size)
        views = [View(token_grid(side, side), (0, 0, 1 - lost / tile, 1 - lost / tile))]
        height, width = select_best_resolution(shape, config.image_grid_pinpoints)
        fitted = get_patch_output_size(np.empty((0, *shape)), (height, width), ChannelDimension.FIRST)
        # The model drops the rows or columns that are all padding, and ends each row with a newline token.
        tiled = (width // tile * side, height // tile * side)
        rows, columns = unpad_image(np.empty((0, *tiled[::-1])), shape).shape[1:]
        # Each tile loses its last pixels. Spreading the inner ones moves a token by less than they are wide.
        patched = within((0, 0, 1 - lost / width, 1 - lost / height), padded(fitted[::-1], (width, height)))
        box = within(centred((columns, rows), tiled), patched)
        rows, columns = self._shrunk(rows, columns, side)
        if rows and columns:
            views.append(View(token_grid(rows, columns + 1, first=side**2)[:, :-1], box))
        return Layout(tuple(views), side**2 + rows * (columns + 1))

    def _shrunk(self, rows: int, columns: int, side: int) -> tuple[int, int]:
        return rows, columns


class LlavaOnevision(LlavaNext):
    processor_class = "LlavaOnevisionProcessor"

    def _shrunk(self, rows: int, columns: int, side: int) -> tuple[int, int]:
        """Well above the tokens of so many tiles, the model interpolates them to a coarser grid."""
        most = int(self.model.config.vision_aspect_ratio.removeprefix("anyres_max_"))
        ratio = math.sqrt(rows * columns / (most * side**2))
        return (int(rows // ratio), int(columns // ratio)) if ratio > 1.1 else (rows, columns)


def _check_tower(config: Any) -> None:
    if (tower := config.vision_config.model_type) not in ("clip_vision_model", "siglip_vision_model"):
        raise AirError(f"The vision tower is a {tower}. Supported are CLIP and SigLIP.")
